//! The user-space engine, for kernels without netem.
//!
//! An nftables rule queues the device's packets to a helper process, which lets each go when it is
//! due. The table belongs to the helper's socket, so the kernel removes it if the helper dies.

mod expression;
mod helper;
mod inject;
mod line;
mod nftables;
pub(crate) mod queue;
mod resend;

use netdoc_core::evidence::device::Link;
use netdoc_core::evidence::impairment::{Engine, Impairment};
use netdoc_linux::rtnetlink;

use crate::control::{self, Command, Role, Status};
use crate::spec::Spec;
use crate::{Entry, Error, Id, Ours, Result};
use helper::Helper;

pub(crate) fn list(netdoc: &str) -> Result<Vec<Entry>> {
    let (links, mut entries) = (rtnetlink::links()?, Vec::new());
    for id in Id::all() {
        let Some(Status { pid, link_index, spec, sent_packets, dropped_packets, .. }) =
            control::ask(Role::Helper, id, &Command::Status)?
        else {
            continue;
        };
        let fresh = crate::describe(
            id,
            rtnetlink::link_name(&links, link_index),
            Engine::Userspace,
            &spec,
            netdoc,
        );
        let impairment =
            Impairment { sent_packets, dropped_packets, helper_pid: Some(pid), ..fresh };
        entries.push(Entry { impairment, ours: Some(Ours { id, link_index, spec }) });
    }
    Ok(entries)
}

/// Without copies of inbound packets, duplicates cannot be made, and a delay gets a caveat.
fn limits(spec: &Spec, no_inbound_copies: Option<String>) -> Result<Option<String>> {
    let Some(reason) = no_inbound_copies else { return Ok(None) };
    if !spec.effects.duplicate.is_zero() {
        return Err(Error::CannotDuplicateInbound(reason));
    }
    Ok((!spec.effects.longest_delay().is_zero()).then(|| {
        format!(
            "Inbound packets are delayed but keep their kernel timestamps, so ping shows it only \
             with -U. netdoc {reason}."
        )
    }))
}

/// Everything is set up here, where errors reach the user, and then handed to the helper. Returns any caveat.
pub(crate) fn add(link: &Link, id: Id, spec: &Spec) -> Result<Option<String>> {
    let helper = Helper::set_up(link, id, spec.clone()).map_err(|error| match error.into() {
        Error::System(error) => Error::UserspaceEngine(error),
        other => other,
    })?;
    let caveat = limits(spec, helper.no_inbound_copies())?;
    netdoc_linux::daemon::detach(c"netdoc-netem", &helper.descriptors(), move || helper.run())?;
    Ok(caveat)
}

pub(crate) fn alter(id: Id, spec: &Spec) -> Result<Option<String>> {
    let status = control::ask(Role::Helper, id, &Command::Status)?;
    let caveat = limits(spec, status.and_then(|status| status.no_inbound_copies))?;
    control::ask(Role::Helper, id, &Command::Change(spec.clone())).map(|_| caveat)
}

pub(crate) fn remove(id: Id) -> Result<()> {
    control::ask(Role::Helper, id, &Command::Stop).map(drop)
}
