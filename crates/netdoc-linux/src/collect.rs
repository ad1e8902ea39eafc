//! Takes snapshots of the running kernel.

use std::thread;
use std::time::{Duration, Instant};

use netdoc_core::snapshot::{Counters, Snapshot};
use netdoc_core::window::Window;
use netdoc_core::{Known, Missing, read};

use crate::{procfs, rtnetlink};

type Reader = fn(&str) -> Known<Counters>;

const COUNTER_FILES: [(&str, &str, Reader); 5] = [
    ("snmp", "snmp", read::snmp),
    ("snmp6", "snmp6", read::snmp6),
    ("netstat", "netstat", read::snmp),
    ("softnet", "softnet_stat", read::softnet_stat),
    ("conntrack", "stat/nf_conntrack", read::conntrack_stat),
];

pub const PORT_SYSCTLS: [&str; 3] =
    ["net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports", "net.ipv4.tcp_tw_reuse"];

/// Two snapshots an interval apart, or one if the interval is zero.
pub fn window(interval: Duration) -> Window {
    let start = Instant::now();
    let first = snapshot(start);
    if interval.is_zero() {
        return Window { earlier: None, now: first };
    }
    thread::sleep(interval.saturating_sub(start.elapsed()));
    Window { earlier: Some(first), now: snapshot(start) }
}

fn snapshot(start: Instant) -> Snapshot {
    let mut snapshot = Snapshot { taken_at: start.elapsed(), ..Snapshot::default() };
    for (source, file, reader) in COUNTER_FILES {
        let outcome = procfs::net(file, reader).map(|counters| snapshot.counters.extend(counters));
        snapshot.sources.push((source, outcome));
    }
    snapshot.links = rtnetlink::links().map_err(Missing::from);
    snapshot.qdiscs =
        rtnetlink::qdiscs(snapshot.links.as_deref().unwrap_or_default()).map_err(Missing::from);
    snapshot
}
