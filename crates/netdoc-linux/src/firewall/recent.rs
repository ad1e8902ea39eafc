//! The lists of the `recent` match of iptables, which `ufw limit` uses.

use std::net::IpAddr;

use netdoc_core::evidence::firewall::Recent;

use crate::events::jiffy_ns;
use crate::procfs;

/// A line is `src=ADDRESS ttl: 64 last_seen: TIME oldest_pkt: 2 TIME, TIME`, with times in jiffies.
pub(super) fn hits(list: &Recent, address: IpAddr) -> Option<u32> {
    let entries = procfs::read_net(&format!("xt_recent/{}", list.name)).ok()?;
    let is_of_address = |line: &&str| {
        let listed = line.strip_prefix("src=").and_then(|rest| rest.split(' ').next());
        listed.and_then(|listed| listed.parse().ok()) == Some(address)
    };
    let Some(entry) = entries.lines().find(is_of_address) else { return Some(0) };
    let oldest = match list.within {
        Some(within) => {
            let span = within.as_nanos().checked_div(jiffy_ns().into())?;
            jiffies()?.saturating_sub(span.try_into().ok()?)
        }
        None => 0,
    };
    let mut times = entry
        .split_once("oldest_pkt: ")?
        .1
        .split([' ', ','])
        .skip(1)
        .filter(|word| !word.is_empty());
    times.try_fold(0, |hits, time| Some(hits + u32::from(time.parse::<u64>().ok()? >= oldest)))
}

fn jiffies() -> Option<u64> {
    let timers = procfs::read("/proc/timer_list").ok()?;
    timers.lines().find_map(|line| line.strip_prefix("jiffies: "))?.parse().ok()
}
