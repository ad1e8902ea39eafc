//! Finds and names the process, socket or counter that a finding is about.

use super::prelude::*;
use crate::evidence::device::{DriverStat, driver_stat};
use crate::evidence::tcp_summary::TcpSummary;

/// A line of evidence for each of these counters that is not zero.
pub(crate) fn counter_lines(window: &Window, names: &[&str]) -> Vec<String> {
    let line = |name: &&str| {
        window
            .counter(name)
            .ok()
            .filter(|reading| reading.total > 0)
            .map(|reading| reading.describe(name))
    };
    names.iter().filter_map(line).collect()
}

/// `nginx[812]`, or "a process" if the owner is unknown.
pub(crate) fn who(owner: Option<&Owner>) -> String {
    owner.map_or_else(|| "a process".to_owned(), ToString::to_string)
}

/// How to see what a process is doing, in brackets. Empty if the process is unknown.
pub(crate) fn how_to_inspect(owner: Option<&Owner>) -> Text {
    owner
        .map(|owner| text!(" (use {} or a thread dump)", look!(ItsHost, "top -H -p {}", owner.pid)))
        .unwrap_or_default()
}

type Culprit<'a> = (Option<&'a Owner>, Service);

/// Sockets, each with what a rule found out about it, by process and service.
pub(crate) fn by_culprit<'a, T>(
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

/// The socket's own drop counter. `before` is the same socket in the earlier sample.
pub(crate) fn socket_drops(window: &Window, socket: &Socket, before: Option<&Socket>) -> Reading {
    let drops =
        |socket: &Socket| socket.memory.and_then(|memory| memory.drops).map_or(0, u64::from);
    // A socket that was not kept had dropped nothing, or did not exist.
    window.reading(drops(socket), |earlier| {
        (earlier.tcp.is_ok() || earlier.udp.is_ok()).then(|| before.map_or(0, drops))
    })
}

pub(crate) fn total_drops_line(total: u64, noun: &str) -> String {
    format!("the socket has dropped {} since it was opened", show::plural(total, noun))
}

/// Evidence from a socket's own drop counter. `noun` is what the socket drops.
pub(crate) fn drops_line(drops: Reading, noun: &str) -> String {
    let now = match (drops.per_s(), drops.delta) {
        (_, None) => String::new(),
        (_, Some(0)) => ", but none during the sample".into(),
        (Some(rate), _) => {
            format!("; the rate during the sample was {} per second", show::number(rate))
        }
        (None, Some(rise)) => format!(", {} of them between the two samples", show::count(rise)),
    };
    total_drops_line(drops.total, noun) + &now
}

pub(crate) fn driver_counters<'a>(
    window: &'a Window,
    link: &'a Link,
    kind: DriverStat,
) -> impl Iterator<Item = (&'a str, Reading)> {
    let names = link.driver_counters.keys().filter(move |name| driver_stat(name) == Some(kind));
    names.filter_map(|name| Some((name.as_str(), window.driver_counter(link, name)?)))
}

/// For `not_checked`: a level was judged, but it may have been at its limit a moment before.
pub(crate) fn refusals_unknown(window: &Window, counter: &str) -> Option<Missing> {
    let missing = window.counter(counter).err()?;
    Some(missing.after("only the current usage was checked, and not earlier failures:"))
}

/// For `not_checked`.
pub(crate) fn mptcp_unknown(window: &Window) -> Option<Missing> {
    window.now.tcp.as_ref().ok()?.mptcp_error.clone()
}
