//! Packets that a qdisc, an interface or the cloud drops.

use super::judge::{Tolerance, judge};
use crate::Known;
use crate::evidence::device::{DriverStat, Handle, Link, Qdisc, driver_stat};
use crate::evidence::window::{Reading, Window};
use crate::finding::{Finding, Severity, Subject};
use crate::util::text::shell_word;
use crate::util::units::show;

/// These drop on purpose, to tell senders to slow down.
const EARLY_DROPPERS: [&str; 9] =
    ["fq_codel", "codel", "cake", "fq_pie", "pie", "red", "choke", "ingress", "clsact"];
/// Spanning tree and LLDP raise `rx_dropped` about once a second, as does a link that is starting.
const UNCLAIMED_FRAMES: Tolerance =
    Tolerance { events: 3, per_s: 2.5, share: 0.001, past_share: 0.05, worst: Severity::Critical };

pub(super) fn qdisc_drops(window: &Window) -> Known<Vec<Finding>> {
    let qdiscs = window.now.qdiscs.as_ref()?;
    let drops_of = |qdisc: &Qdisc| window.qdisc_counter(qdisc, |qdisc| qdisc.drops);
    let judge_tree = |top: &Qdisc| {
        let inbound = top.parent == Handle::INGRESS;
        let tree: Vec<&Qdisc> = qdiscs
            .iter()
            .filter(|qdisc| {
                qdisc.link_index == top.link_index && (qdisc.parent == Handle::INGRESS) == inbound
            })
            .collect();
        // What netem drops is its own finding.
        let drops = tree
            .iter()
            .filter(|qdisc| qdisc.kind == "netem")
            .fold(drops_of(top), |drops, netem| drops.minus(drops_of(netem)));
        // A child counts the same drops as its parent, and is the one that makes them.
        let dropper = tree
            .iter()
            .filter(|qdisc| qdisc.kind != "netem")
            .max_by_key(|qdisc| (drops_of(qdisc).rise(), qdisc.drops, !qdisc.is_top()))?;
        let by_design = EARLY_DROPPERS.contains(&dropper.kind.as_str());
        let tolerance = if by_design {
            Tolerance { events: 5, share: 0.01, past_share: 0.01, ..Tolerance::NONE }
        } else {
            Tolerance::NONE
        };
        let verdict = judge(
            drops,
            window.qdisc_counter(top, |qdisc| qdisc.sent_packets).plus(drops),
            tolerance,
        )?;
        let (kind, dev) = (&dropper.kind, shell_word(&top.dev));
        let rate = tree
            .iter()
            .find_map(|qdisc| qdisc.rate_bytes_per_s)
            .map(|rate| format!("{} Mbit/s", show::number(rate as f64 / 125e3)));
        let on_senders = window
            .sum(&["UdpSndbufErrors", "Udp6SndbufErrors"])
            .is_ok_and(|errors| verdict.count(errors) > 0);
        let finding = verdict
            .finding(
                format!("the {kind} qdisc on {} drops packets", top.dev),
                format!("the {kind} qdisc on {} has dropped packets", top.dev),
            )
            .evidence(drops.describe("drops"))
            .evidence(verdict.share_of("its packets"))
            .evidence(
                (top.backlog_bytes > 0)
                    .then(|| format!("{} wait in it", show::bytes(top.backlog_bytes))),
            )
            .evidence((on_senders && !inbound).then(|| {
                "UdpSndbufErrors counts these same drops; a larger socket buffer does not help"
                    .to_owned()
            }))
            .subject(Subject::interface(&top.dev))
            .fix(match rate {
                _ if inbound => format!(
                    "A filter or policer drops them on arrival: `tc -s filter show dev {dev} \
                     ingress`"
                ),
                Some(rate) => format!(
                    "It shapes to {rate} and more is being sent. Send less, or raise the rate: \
                     `tc -s qdisc show dev {dev}`"
                ),
                None => format!(
                    "More is sent than the link or its shaper carries. Send less, pace bursts, or \
                     raise the rate or the queue's limit: `tc -s qdisc show dev {dev}`"
                ),
            });
        Some(finding)
    };
    Ok(qdiscs
        .iter()
        .filter(|qdisc| qdisc.is_top() && qdisc.drops > 0)
        .filter_map(judge_tree)
        .collect())
}

fn driver_counters<'a>(
    window: &'a Window,
    link: &'a Link,
    kind: DriverStat,
) -> impl Iterator<Item = (&'a str, Reading)> {
    let names = link.driver_counters.keys().filter(move |name| driver_stat(name) == Some(kind));
    names.filter_map(|name| Some((name.as_str(), window.driver_counter(link, name)?)))
}

pub(super) fn interface_drops(window: &Window) -> Known<Vec<Finding>> {
    if window
        .now
        .links
        .as_ref()?
        .iter()
        .all(|link| link.counters.is_empty() && link.driver_counters.is_empty())
    {
        return Err(crate::evidence::snapshot::not_captured("cat /proc/net/dev"));
    }
    Ok(window.now.links.as_ref()?.iter().filter_map(|link| judge_link(window, link)).collect())
}

fn judge_link(window: &Window, link: &Link) -> Option<Finding> {
    let counter = |name: &'static str| (name, window.link_counter(link, name).unwrap_or_default());
    let dev = shell_word(&link.name);
    // Drivers count a full ring under several names at once, so take the largest.
    let ring = ["rx_missed_errors", "rx_fifo_errors", "rx_over_errors"].map(counter).into_iter();
    let ring = ring
        .chain(driver_counters(window, link, DriverStat::RingFull))
        .max_by_key(|(_, reading)| (reading.rise(), reading.total))?;
    let ring_fix = match link.rx_ring {
        Some((size, most)) if size < most => format!(
            "Its receive ring holds {size} of a possible {most}: `ethtool -G {dev} rx {most}`"
        ),
        _ => format!(
            "The CPUs do not empty its ring in time. Spread the work over more queues: `ethtool \
             -l {dev}`"
        ),
    };
    let error_fix = if counter("rx_length_errors").1.total > counter("rx_crc_errors").1.total {
        format!(
            "Frames are too long for its MTU of {}: make the MTU the same at both ends",
            link.mtu
        )
    } else {
        format!("Check the cable, the optics and the duplex setting: `ethtool {dev}`")
    };
    let drop_fix = |otherwise: &str| match link.kind.as_deref() {
        _ if !link.carrier => {
            "It has no carrier: check the cable, or bring up the other end".to_owned()
        }
        Some("veth") => format!(
            "On a veth this is mostly a packet too long for the receiving end. This end's MTU is \
             {}: make both the same",
            link.mtu
        ),
        _ => format!("{otherwise}. The driver may say more: `ethtool -S {dev}`"),
    };
    let kinds = [
        (ring, "rx_packets", Tolerance::NONE, ring_fix),
        (counter("rx_errors"), "rx_packets", Tolerance::NONE, error_fix.clone()),
        (counter("tx_errors"), "tx_packets", Tolerance::NONE, error_fix),
        (
            counter("tx_dropped"),
            "tx_packets",
            Tolerance { past_share: 0.01, ..Tolerance::OCCASIONAL },
            drop_fix("Its transmit queue is full, or nothing reads the other side"),
        ),
        (
            counter("rx_dropped"),
            "rx_packets",
            UNCLAIMED_FRAMES,
            drop_fix(
                "Frames are too long, for an unknown VLAN or protocol, or the driver is short of \
                 memory",
            ),
        ),
    ];
    let mut judged: Vec<_> = kinds
        .into_iter()
        .filter_map(|((name, events), traffic, tolerance, fix)| {
            Some((
                judge(events, counter(traffic).1.plus(events), tolerance)?,
                events.describe(name),
                fix,
            ))
        })
        .collect();
    judged.sort_by_key(|(verdict, ..)| std::cmp::Reverse(verdict.severity));
    let (verdict, _, fix) = judged.first()?;
    let finding = verdict
        .finding(
            format!("{} drops packets", link.name),
            format!("{} has dropped packets", link.name),
        )
        .evidence_lines(judged.iter().map(|(verdict, line, _)| {
            format!("{line}, {} of its packets", show::share(verdict.share))
        }))
        .subject(Subject::interface(&link.name))
        .fix(fix);
    Some(finding)
}

pub(super) fn throttled(window: &Window) -> Known<Vec<Finding>> {
    let links = window.now.links.as_ref()?;
    window.now.driver_statistics.clone()?;
    let mut findings = Vec::new();
    for link in links {
        let packets = ["rx_packets", "tx_packets"]
            .iter()
            .filter_map(|name| window.link_counter(link, name))
            .reduce(Reading::plus);
        for (name, exceeded) in driver_counters(window, link, DriverStat::AllowanceExceeded) {
            let Some(verdict) = judge(exceeded, packets.unwrap_or_default(), Tolerance::NONE)
            else {
                continue;
            };
            let (limit, fix) = match name.trim_end_matches("_allowance_exceeded") {
                "bw_in" => (
                    "inbound bandwidth",
                    "Spread the traffic, or take a larger instance; 'up to' bandwidth lasts only \
                     while its credits do",
                ),
                "bw_out" => (
                    "outbound bandwidth",
                    "Pace the senders, or take a larger instance; 'up to' bandwidth lasts only \
                     while its credits do",
                ),
                "pps" => {
                    ("packets a second", "Send fewer, larger packets, or take a larger instance")
                }
                "conntrack" => (
                    "tracked connections",
                    "Reuse connections, open the security group so that they go untracked, or \
                     take a larger instance",
                ),
                "linklocal" => (
                    "packets to DNS, NTP and metadata",
                    "Cache DNS and metadata answers on this host",
                ),
                other => (other, "See the provider's limits for this size of machine"),
            };
            let finding = verdict.finding(
                format!("the cloud provider throttles {} at its allowance of {limit}", link.name),
                format!(
                    "the cloud provider has throttled {} at its allowance of {limit}",
                    link.name
                ),
            );
            findings.push(
                finding
                    .evidence(exceeded.describe(name))
                    .subject(Subject::interface(&link.name))
                    .fix(format!("{fix}. No sysctl helps")),
            );
        }
    }
    Ok(findings)
}
