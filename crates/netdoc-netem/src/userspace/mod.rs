//! The user-space engine, for kernels without netem.
//!
//! An nftables rule queues the device's packets to a helper process, which lets each go when it is
//! due. The table belongs to the helper's socket, so the kernel removes it if the helper dies.

mod control;
mod helper;
mod line;
mod nftables;
mod queue;
mod resend;

use netdoc_core::device::Link;
use netdoc_core::impairment::{Effects, Engine, Impairment};
use netdoc_core::text::shell_word;
use netdoc_linux::rtnetlink;

use crate::{Error, Id, Result, queue_limit};
use control::Command;
use helper::Helper;

pub(crate) fn list(links: &[Link]) -> Result<Vec<Impairment>> {
    let mut impairments = Vec::new();
    for id in Id::all() {
        let Some(status) = control::ask(id, &Command::Status)? else { continue };
        let dev = rtnetlink::link_name(links, status.link_index);
        impairments.push(Impairment {
            id: id.to_string(),
            undo: format!("netdoc netem del --dev {}", shell_word(&dev)),
            dev,
            engine: Engine::Userspace,
            effects: status.effects,
            limit_packets: queue_limit(&status.effects),
            managed: true,
            sent_packets: status.sent_packets,
            dropped_packets: status.dropped_packets,
            helper_pid: Some(status.pid),
        });
    }
    Ok(impairments)
}

/// Everything is set up here, where errors reach the user, and then handed to the helper.
pub(crate) fn add(link: &Link, id: Id, effects: &Effects) -> Result<()> {
    let helper = Helper::set_up(link, id, *effects).map_err(|error| match error.into() {
        Error::System(error) => Error::UserspaceEngine(error),
        other => other,
    })?;
    Ok(netdoc_linux::daemon::detach(c"netdoc-netem", &helper.descriptors(), move || helper.run())?)
}

pub(crate) fn change(id: Id, effects: &Effects) -> Result<()> {
    control::ask(id, &Command::Change(*effects)).map(drop)
}

pub(crate) fn delete(id: Id) -> Result<()> {
    control::ask(id, &Command::Stop).map(drop)
}
