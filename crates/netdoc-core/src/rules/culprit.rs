//! Finds and names the process, socket or counter that a finding is about.

use std::collections::BTreeMap;

use crate::evidence::device::{DriverStat, Link, driver_stat};
use crate::evidence::socket::{Owner, Socket};
use crate::evidence::tcp_summary::{Service, TcpSummary};
use crate::rules::prelude::*;

/// A line of evidence for each of these counters that is not zero.
pub(super) fn counter_lines(window: &Window, names: &[&str]) -> Vec<String> {
    let line = |name: &&str| {
        window
            .counter(name)
            .ok()
            .filter(|reading| reading.total > 0)
            .map(|reading| reading.describe(name))
    };
    names.iter().filter_map(line).collect()
}

/// `nginx[812]`, or what can be said without the name.
pub(super) fn who(owner: Option<&Owner>) -> String {
    owner.map_or_else(|| "a process".to_owned(), ToString::to_string)
}

type Culprit<'a> = (Option<&'a Owner>, Service);

/// Sockets, each with what a rule found out about it, by process and service.
pub(super) fn by_culprit<'a, T>(
    summary: &TcpSummary,
    found: impl IntoIterator<Item = (&'a Socket, T)>,
) -> BTreeMap<Culprit<'a>, Vec<(&'a Socket, T)>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (socket, detail) in found {
        groups
            .entry((socket.owner.as_ref(), summary.services.of(socket)))
            .or_default()
            .push((socket, detail));
    }
    groups
}

/// The socket's own drop counter, given where the earlier sample keeps that socket.
pub(super) fn socket_drops(window: &Window, socket: &Socket, before: Option<&Socket>) -> Reading {
    let drops =
        |socket: &Socket| socket.memory.and_then(|memory| memory.drops).map_or(0, u64::from);
    // A socket that was not kept had dropped nothing, or did not exist.
    window.reading(drops(socket), |earlier| {
        (earlier.tcp.is_ok() || earlier.udp.is_ok()).then(|| before.map_or(0, drops))
    })
}

pub(super) fn driver_counters<'a>(
    window: &'a Window,
    link: &'a Link,
    kind: DriverStat,
) -> impl Iterator<Item = (&'a str, Reading)> {
    let names = link.driver_counters.keys().filter(move |name| driver_stat(name) == Some(kind));
    names.filter_map(|name| Some((name.as_str(), window.driver_counter(link, name)?)))
}
