//! Limits that all the namespaces of a host share.

use super::judge::{Tolerance, counter_lines, judge, who};
use crate::Known;
use crate::evidence::tcp_summary::Tally;
use crate::evidence::window::{Reading, Window};
use crate::finding::{Finding, Severity, Subject};
use crate::util::units::show;

/// Leaves time to act, yet above where a well-sized table runs.
const NEAR: f64 = 0.9;

/// A table's level against its limit, with the events that a full one causes.
struct Table<'a> {
    name: &'a str,
    /// The level and the limit.
    fill: Known<(u64, u64)>,
    refusals: Reading,
}

impl Table<'_> {
    /// Skipped if the limit is hidden, unless the refusals speak for themselves.
    fn judge(&self, window: &Window) -> Known<Option<Finding>> {
        let name = self.name;
        let verdict = judge(self.refusals, Reading::default(), Tolerance::NONE);
        Ok(match (&self.fill, verdict) {
            (_, Some(verdict)) if verdict.active == Some(true) => {
                Some(Finding::new(Severity::Critical, Some(true), format!("{name} is full")))
            }
            (&Ok((level, limit)), _) if limit > 0 && level as f64 >= NEAR * limit as f64 => {
                Some(if level >= limit {
                    Finding::new(Severity::Critical, window.ongoing(), format!("{name} is full"))
                } else {
                    Finding::new(
                        Severity::Warning,
                        window.ongoing(),
                        format!("{name} is nearly full"),
                    )
                })
            }
            (_, Some(verdict)) => {
                Some(Finding::new(Severity::Info, verdict.active, format!("{name} has been full")))
            }
            (fill, None) => fill.clone().map(|_| None)?,
        })
    }

    fn line(&self, unit: &str, key: &str) -> Option<String> {
        self.fill.as_ref().ok().map(|&(level, limit)| {
            format!("{} {unit} against {key} of {}", show::count(level), show::count(limit))
        })
    }

    fn raised(&self, at_least: u64) -> u64 {
        self.fill
            .as_ref()
            .map_or(0, |&(level, limit)| level.max(limit))
            .saturating_mul(2)
            .max(at_least)
    }
}

/// Adds the services of this namespace that have the most of something.
fn with_largest(
    finding: Finding,
    window: &Window,
    amount: fn(&Tally) -> u64,
    show: fn(u64) -> String,
) -> Finding {
    let groups = window.now.tcp.iter().flat_map(|census| {
        census.merged(|group, tally| Some((group.service, tally.owner.clone())))
    });
    let mut largest: Vec<_> =
        groups.filter(|(_, tally)| amount(tally) > 0 && finding.active != Some(false)).collect();
    largest.sort_by_key(|(_, tally)| std::cmp::Reverse(amount(tally)));
    largest.into_iter().take(3).fold(finding, |finding, ((service, owner), tally)| {
        let line = format!("{} {service} has {}", who(owner.as_ref()), show(amount(&tally)));
        finding.evidence(line).subject(Subject::service(service, owner.as_ref()))
    })
}

fn both(level: Known<u64>, limit: Known<u64>) -> Known<(u64, u64)> {
    Ok((level?, limit?))
}

pub(super) fn conntrack(window: &Window) -> Known<Vec<Finding>> {
    let fill = both(
        window.now.sysctl("net.netfilter.nf_conntrack_count"),
        window.now.sysctl("net.netfilter.nf_conntrack_max"),
    );
    // Without the module there are no such settings, and nothing is tracked.
    if let (Err(missing), true) =
        (&fill, window.now.from_text && window.counter("ConntrackDrop").is_err())
    {
        return Err(missing.clone());
    }
    if fill.is_err() && window.counter("ConntrackDrop").is_err() {
        return Err(crate::Missing::new(
            "connection tracking is not loaded, or its files are hidden",
        ));
    }
    // A race between two inserts raises both `drop` and `insert_failed`.
    let refusals = window
        .or_zero("ConntrackDrop")
        .minus(window.or_zero("ConntrackInsertFailed"))
        .plus(window.or_zero("ConntrackEarlyDrop"));
    let table = Table { name: "the connection tracking table", fill, refusals };
    let describe = |finding: Finding| {
        finding
            .evidence(table.line("entries", "nf_conntrack_max"))
            .evidence_lines(counter_lines(window, &["ConntrackDrop", "ConntrackEarlyDrop"]))
            .fix(format!(
                "On the host: `sysctl -w net.netfilter.nf_conntrack_max={}`; an entry takes about \
                 300 bytes",
                table.raised(65_536)
            ))
            .fix(
                "Or exempt bulk traffic with a notrack rule, and shorten the nf_conntrack timeouts",
            )
    };
    Ok(table.judge(window)?.map(describe).into_iter().collect())
}

fn tcp_memory_is_short(window: &Window) -> bool {
    both(window.now.level("TCP.mem"), window.now.sysctl_field("net.ipv4.tcp_mem", 1))
        .is_ok_and(|(pages, pressure)| pages >= pressure)
}

pub(super) fn tcp_memory(window: &Window) -> Known<Vec<Finding>> {
    const PRESSURES: &str = "TcpExtTCPMemoryPressures";
    let marks = [0, 1, 2].map(|index| window.now.sysctl_field("net.ipv4.tcp_mem", index));
    let table = Table {
        name: "the memory for all TCP sockets",
        fill: both(window.now.level("TCP.mem"), marks[1].clone()),
        refusals: window.or_zero(PRESSURES),
    };
    let describe = |finding: Finding| {
        let pressure = table.raised(0);
        let finding = finding
            .evidence(table.line("pages", "tcp_mem's pressure mark"))
            .evidence(marks[2].as_ref().ok().map(|most| {
                format!(
                    "past that mark buffers shrink, and at {} pages segments are dropped",
                    show::count(*most)
                )
            }))
            .evidence_lines(counter_lines(window, &[PRESSURES]));
        with_largest(finding, window, |tally| tally.buffered_bytes, show::bytes)
            .fix("Find the sockets that hold it: `netdoc conns -p --top 10`")
            .fix(match pressure {
                0 => "If the load is real and there is RAM, raise net.ipv4.tcp_mem on the host"
                    .to_owned(),
                _ => format!(
                    "If the load is real and there is RAM: `sysctl -w net.ipv4.tcp_mem='{} \
                     {pressure} {}'`",
                    pressure * 3 / 4,
                    (pressure * 3 / 2).max(marks[2].clone().unwrap_or(0))
                ),
            })
    };
    Ok(table.judge(window)?.map(describe).into_iter().collect())
}

pub(super) fn orphans(window: &Window) -> Known<Vec<Finding>> {
    const KILLED: &str = "TcpExtTCPAbortOnMemory";
    let fill = both(window.now.level("TCP.orphan"), window.now.sysctl("net.ipv4.tcp_max_orphans"));
    // The same counter rises when TCP is out of memory.
    let refusals =
        if tcp_memory_is_short(window) { Reading::default() } else { window.or_zero(KILLED) };
    let table = Table {
        name: "the room for orphans (closed sockets with data still to send)",
        fill,
        refusals,
    };
    let describe = |finding: Finding| {
        let finding = finding
            .evidence(table.line("orphans", "tcp_max_orphans"))
            .evidence_lines(counter_lines(window, &[KILLED]));
        with_largest(
            finding,
            window,
            |tally| tally.orphans.into(),
            |count| show::plural(count, "orphan"),
        )
        .fix(
            "Find the peers that do not take their data: `netdoc conns --state \
             fin-wait-1,last-ack --group-by peer`",
        )
        .fix(format!(
            "If the load is real, on the host: `sysctl -w net.ipv4.tcp_max_orphans={}`",
            table.raised(65_536)
        ))
    };
    Ok(table.judge(window)?.map(describe).into_iter().collect())
}

pub(super) fn neighbour_table(window: &Window) -> Known<Vec<Finding>> {
    window.now.level("Arp.entries")?;
    let mut findings = Vec::new();
    for (prefix, family, name) in
        [("Arp", "ipv4", "the IPv4 neighbour table"), ("Ndisc", "ipv6", "the IPv6 neighbour table")]
    {
        let refused = format!("{prefix}TableFulls");
        let fill = both(
            window.now.level(&format!("{prefix}.entries")),
            window.now.level(&format!("{prefix}.limit")),
        );
        let table = Table { name, fill, refusals: window.or_zero(&refused) };
        let Ok(Some(finding)) = table.judge(window) else { continue };
        let (key, limit) = (format!("net.{family}.neigh.default.gc_thresh"), table.raised(8192));
        findings.push(
            finding
                .evidence(table.line("entries in all namespaces", "gc_thresh3"))
                .evidence_lines(counter_lines(window, &[&refused]))
                .fix(format!("On the host: `sysctl -w {key}3={limit} {key}2={}`", limit / 2)),
        );
    }
    Ok(findings)
}

pub(super) fn softnet_backlog(window: &Window) -> Known<Vec<Finding>> {
    const DROPPED: &str = "SoftnetDropped";
    let dropped = window.counter(DROPPED)?;
    let Some(verdict) =
        judge(dropped, window.or_zero("SoftnetProcessed").plus(dropped), Tolerance::NONE)
    else {
        return Ok(Vec::new());
    };
    // The counter is the whole host's, but each drop is also counted on the receiving interface.
    let hit = |link: &&crate::evidence::device::Link| {
        window.link_counter(link, "rx_dropped").is_some_and(|drops| verdict.count(drops) > 0)
    };
    let links: Vec<_> = window.now.links.iter().flatten().filter(hit).collect();
    let limit = window.now.sysctl::<u64>("net.core.netdev_max_backlog").ok();
    if limit.is_none() && links.is_empty() && window.now.links.is_ok() {
        return Ok(Vec::new());
    }
    let finding = verdict
        .finding("a CPU's packet backlog overflows", "a CPU's packet backlog has overflowed")
        .evidence(dropped.describe(DROPPED))
        .evidence(limit.map(|limit| format!("netdev_max_backlog is {limit}")))
        .subjects(links.iter().map(|link| Subject::interface(&link.name)))
        .fix(format!(
            "On the host: `sysctl -w net.core.netdev_max_backlog={}`",
            limit.unwrap_or(1000).saturating_mul(4).max(4000)
        ))
        .fix("If it goes on, one CPU has too much of the work: spread it with more queues or RPS");
    Ok(vec![finding])
}
