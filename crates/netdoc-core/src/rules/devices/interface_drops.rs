use crate::evidence::device::{DriverStat, Link};
use crate::rules::culprit::driver_counters;
use crate::rules::prelude::*;
use crate::rules::side_effects::enough_to_explain;

pub(crate) static RULE: Rule = Rule {
    cause: "A network interface or its receive ring drops packets, or counts errors.",
    fires_when: "The drop or error counters of the interface or of its driver rise. A low rate \
                 of frames for protocols that this host does not use is normal, so it is not \
                 reported.",
    remedy: "Depending on the counter, enlarge the receive ring, set the same MTU at both ends, \
             or check the cable.",
    detectors: &[
        Detector::Host(&[Command::Drops], on_host),
        Detector::Pasted(&[Command::Drops], in_rates),
    ],
    caused_by: &[(RuleId::SoftnetBacklog, enough_to_explain)],
    ..Rule::DEFAULT
};

/// Spanning tree and LLDP raise `rx_dropped` about once a second, as does a link that is starting.
const UNHANDLED_FRAMES: Tolerance =
    Tolerance { events: 3, per_s: 2.5, share: 0.001, past_share: 0.05, worst: Severity::Critical };

/// More drops than those frames cause in a day.
const MANY_DROPPED: u64 = 100_000;

/// Without a rate or an uptime, a high count may or may not be harmless, so it is `info`.
fn rx_dropped_tolerance_and_fix(window: &Window, link: &Link) -> (Tolerance, &'static str) {
    let [dropped, received] = ["rx_dropped", "rx_packets"]
        .map(|name| window.link_counter(link, name).unwrap_or_default());
    let may_be_harmless = window.now.uptime.is_none()
        && dropped.delta.is_none()
        && dropped.total >= MANY_DROPPED
        && (dropped.total as f64) < UNHANDLED_FRAMES.past_share * received.total as f64;
    if may_be_harmless {
        (
            Tolerance {
                past_share: UNHANDLED_FRAMES.share,
                worst: Severity::Info,
                ..UNHANDLED_FRAMES
            },
            "Run the command twice, a minute apart. About one drop per second is harmless: those \
             are spanning tree or LLDP frames, which this host does not use",
        )
    } else {
        (
            UNHANDLED_FRAMES,
            "Look for frames that are too long, frames for an unknown VLAN or protocol, or a \
             driver that is short of memory",
        )
    }
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    if window
        .now
        .links
        .as_ref()?
        .iter()
        .all(|link| link.counters.is_empty() && link.driver_counters.is_empty())
    {
        return Err(if window.now.from_text {
            crate::evidence::snapshot::not_captured("ip -s link")
        } else {
            crate::Missing::new("the kernel gives no statistics for its interfaces")
        });
    }
    Ok(window.now.links.as_ref()?.iter().filter_map(|link| judge_link(window, link)).collect())
}

fn dev(link: &Link) -> Words {
    Words::or_blank(Some(&link.name).filter(|name| *name != Link::UNNAMED), "DEV")
}

fn ring_fix(window: &Window, link: &Link) -> Text {
    match link.rx_ring {
        Some((size, most)) if size < most => text!(
            "Enlarge the receive ring from {size} entries to its maximum of {most}: {}. Most \
             drivers take the link down for a moment to do that",
            change!(Examined, "ethtool -G {} rx {}", dev(link), most)
        ),
        _ if window.now.has_one_cpu() => "The only CPU does not empty the receive ring in time. \
                                          Give the machine more CPUs, or send it less traffic"
            .into(),
        Some(_) => text!(
            "The CPUs do not empty the receive ring in time. Spread the work over more queues, \
             which {} lists",
            look!(Examined, "ethtool -l {}", dev(link))
        ),
        None => text!(
            "The CPUs do not empty the receive ring in time. Enlarge the ring if {} shows a \
             higher maximum, or spread the work over more queues, which {} lists",
            look!(Examined, "ethtool -g {}", dev(link)),
            look!(Examined, "ethtool -l {}", dev(link))
        ),
    }
}

fn error_fix(window: &Window, link: &Link) -> Text {
    let total = |name| window.link_counter(link, name).unwrap_or_default().total;
    if total("rx_length_errors") > total("rx_crc_errors") {
        text!(
            "Frames are too long for the interface's MTU of {}: make the MTU the same at both \
             ends",
            link.mtu.to_string()
        )
    } else {
        text!(
            "Check the cable, the optics and the duplex setting: {}",
            look!(Examined, "ethtool {}", dev(link))
        )
    }
}

fn drop_fix(link: &Link, otherwise: &str) -> Text {
    match link.kind.as_deref() {
        _ if !link.carrier => "The interface has no carrier: check the cable, or bring up the \
                               other end"
            .into(),
        Some("veth") => text!(
            "A veth usually drops a packet because it is too long for the receiving end. This \
             end's MTU is {}. Compare the MTU of the other end, and make both the same",
            link.mtu.to_string()
        ),
        _ => text!(
            "{otherwise}. The driver's counters may show more: {}",
            look!(Examined, "ethtool -S {}", dev(link))
        ),
    }
}

fn judge_link<'a>(window: &'a Window, link: &'a Link) -> Option<Finding> {
    let counter = |name: &'static str| (name, window.link_counter(link, name).unwrap_or_default());
    let is_named = link.name != Link::UNNAMED;

    let largest = |readings: &mut dyn Iterator<Item = (&'a str, Reading)>| {
        readings.max_by_key(|(_, reading)| (reading.rise(), reading.total))
    };
    // Drivers count a full ring under several names at once, so take the largest.
    let ring = ["rx_missed_errors", "rx_fifo_errors", "rx_over_errors"].map(counter).into_iter();
    let is_ring_full_dropped = link.counts_full_ring_as_dropped();
    let ring = largest(
        &mut ring
            .chain(is_ring_full_dropped.then(|| counter("rx_dropped")))
            .chain(driver_counters(window, link, DriverStat::RingFull)),
    )?;
    let damaged = largest(
        &mut driver_counters(window, link, DriverStat::Damaged).chain([counter("rx_errors")]),
    )?;
    let others = largest(
        &mut driver_counters(window, link, DriverStat::Dropped)
            .filter(|(_, reading)| reading.total > ring.1.total),
    );
    let others = others.unwrap_or(("", Reading::default()));
    let error_fix = error_fix(window, link);
    let tx_error_fix = if counter("tx_carrier_errors").1.total > 0 {
        text!(
            "{}. If the interface is a tunnel, check the route to its far end instead: \
             carrier errors on a tunnel count packets that had no route",
            error_fix.clone()
        )
    } else {
        error_fix.clone()
    };
    let (rx_dropped_tolerance, rx_dropped_fix) = rx_dropped_tolerance_and_fix(window, link);
    let kinds = [
        (ring, "rx_packets", Tolerance::NONE, ring_fix(window, link)),
        (damaged, "rx_packets", Tolerance::NONE, error_fix),
        (counter("tx_errors"), "tx_packets", Tolerance::NONE, tx_error_fix),
        (
            others,
            if others.0.contains("tx") { "tx_packets" } else { "rx_packets" },
            Tolerance { past_share: 0.001, ..Tolerance::NONE },
            "Look up this counter in the driver's documentation. Run the command twice, to see \
             whether the counter is still rising"
                .into(),
        ),
        (
            counter("tx_dropped"),
            "tx_packets",
            Tolerance { past_share: 0.01, ..Tolerance::OCCASIONAL },
            drop_fix(
                link,
                "Check whether the transmit queue is full, or whether nothing reads from the \
                 other side of the interface",
            ),
        ),
        (
            if is_ring_full_dropped {
                ("rx_dropped", Reading::default())
            } else {
                counter("rx_dropped")
            },
            "rx_packets",
            rx_dropped_tolerance,
            drop_fix(link, rx_dropped_fix),
        ),
    ];
    let mut judged: Vec<_> = kinds
        .into_iter()
        .filter_map(|((name, events), traffic, tolerance, fix)| {
            Some((
                judge(
                    events,
                    window.link_counter(link, traffic).unwrap_or(Reading::UNKNOWN).plus(events),
                    tolerance,
                )?,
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
            format!("{line}; {}", verdict.share_of("the interface's packets"))
        }))
        .subjects(is_named.then(|| Subject::interface(&link.name)))
        .fix(fix.clone());
    Some(finding)
}

fn in_rates(window: &Window) -> Option<Vec<Finding>> {
    let columns = |dev: &str| -> [(&str, &str, Text); 5] {
        [
        (
            "rxfifo/s",
            "rxpck/s",
            text!("The receive ring overflows. Enlarge it if {} shows a higher maximum, or spread the \
             work over more queues", look!(Examined, "ethtool -g {}", dev)),
        ),
        ("rxerr/s", "rxpck/s", "Check the cable, the optics, the duplex setting and the MTU".into()),
        ("txerr/s", "txpck/s", "Check the cable, the optics and the duplex setting".into()),
        (
            "rxdrop/s",
            "rxpck/s",
            text!("{} shows whether the cause is a full receive ring, or frames for an unknown VLAN or \
             protocol", look!(Examined, "ethtool -S {}", dev)),
        ),
        (
            "txdrop/s",
            "txpck/s",
            "Check whether the transmit queue is full, or whether nothing reads from the other \
             side of the interface".into(),),]
    };
    let excerpts = &window.now.excerpts;
    let finding = |interface: &str| {
        let high: Vec<_> = columns(interface)
            .into_iter()
            .filter_map(|(column, traffic, fix)| {
                let rate = excerpts.rate(interface, column)?;
                let share = excerpts
                    .rate(interface, traffic)
                    .map(|packets| rate.mean() / (packets.mean() + rate.mean()));
                let is_high = rate.highest >= UNHANDLED_FRAMES.per_s
                    && share.is_none_or(|share| share >= Tolerance::NONE.past_share);
                let share = share
                    .map(|share| {
                        format!("; that is {} of the interface's packets", show::share(share))
                    })
                    .unwrap_or_default();
                is_high.then(|| {
                    (
                        format!(
                            "{column} is {} on average, and {} at its highest{share}",
                            show::number(rate.mean()),
                            show::number(rate.highest)
                        ),
                        fix,
                    )
                })
            })
            .collect();
        let finding = Finding::new(Severity::Warning, None, format!("{interface} drops packets"))
            .fix(high.first()?.1.clone());
        Some(
            finding
                .evidence_lines(high.into_iter().map(|(line, _)| line))
                .subject(Subject::interface(interface)),
        )
    };
    let mut interfaces =
        excerpts.rates.keys().filter(|(_, column)| column == "rxdrop/s").peekable();
    interfaces.peek()?;
    Some(interfaces.filter_map(|(interface, _)| finding(interface)).collect())
}
