//! Reads the descriptors of all processes from the kernel's BPF iterator.

use std::collections::{BTreeMap, HashMap};

use netdoc_core::evidence::socket::OwnKeepalive;
use netdoc_core::{Known, Missing};

use super::scan::{Found, owner};
use super::{Held, NO_SETTINGS};
use crate::events::open_files;

/// Also returns the distinct settings, to which the sockets refer.
pub(super) fn run(wants_keepalive: bool) -> Known<(Found, Vec<OwnKeepalive>)> {
    // The iterator gives the pids of netdoc's own PID namespace, and the names come from /proc.
    let own_pid = std::process::id().to_string();
    if !std::fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == own_pid.as_str()) {
        return Err(Missing::new("/proc belongs to another PID namespace"));
    }
    let (mut found, mut distinct) = (Found::default(), Vec::new());
    let mut places = HashMap::new();
    // For each pid: its number of open files, and whether one of them is a socket.
    let mut processes = BTreeMap::<u32, (u64, bool)>::new();
    open_files::visit(wants_keepalive, |file| {
        let (files, has_socket) = processes.entry(file.pid).or_default();
        *files += u64::from(!file.is_of_thread);
        let Some(inode) = file.inode else { return };
        *has_socket = true;
        let settings = file.keepalive.map_or(NO_SETTINGS, |settings| {
            *places.entry(settings).or_insert_with(|| {
                distinct.push(settings);
                u32::try_from(distinct.len() - 1).unwrap_or(NO_SETTINGS)
            })
        });
        found.sockets.push(Held { inode, pid: file.pid, settings });
    })?;
    for (pid, (files, _)) in processes.into_iter().filter(|(_, (_, has_socket))| *has_socket) {
        found.processes.extend(owner(pid).map(|owner| (owner, files)));
    }
    Ok((found, distinct))
}
