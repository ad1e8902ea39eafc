use crate::advice::firewall::one_way::OneWay;
use crate::analysis::invalid::{BE_LIBERAL, Cause, InvalidFlow, LOOSE, invalid_flows};
use crate::detect::prelude::*;
use crate::evidence::conntrack::forwards;
use crate::evidence::containers::FirewallDrops;
use crate::evidence::events::Drops;
use crate::evidence::firewall::{RuleName, TCP};
use crate::evidence::invalid::Entry;

pub(crate) static RULE: Rule = Rule {
    cause: "Connection tracking takes wanted TCP packets for invalid, because only one direction \
            of a connection passes this host, or because a segment lies outside the window. A \
            rule then drops them, or NAT does not translate them and the connection is reset.",
    fires_when: "This host forwards, and kernel events show that it drops SYN-ACKs whose SYN it \
                 did not see, or the packets of a client whose SYN-ACK it did not see. Or it \
                 answers a segment of a connection that it translates with a reset. From counters \
                 alone it is info: invalid rises by five per second or more, or a pasted count has \
                 reached 100,000.",
    remedy: "Route both directions through the same host, or accept that traffic whatever its \
             state. For segments outside the window, set nf_conntrack_tcp_be_liberal to 1.",
    detectors: &[&on(Host, on_host)],
    also_in: &[Command::Drops],
    explains: &[Claim::AtSubjects(&[SymptomKind::Dropped])],
    ..Rule::DEFAULT
};

const INVALID: &str = "ConntrackInvalid";
/// Any busy gateway gets one stray packet now and then.
const FEWEST_PACKETS: u64 = 2;
const FREQUENT_PER_S: f64 = 5.0;
/// Between two pastes whose times are not known, and since boot.
const LARGE_RISE: u64 = 1000;
const LARGE_TOTAL: u64 = 100_000;
const MOST_FLOWS: usize = 5;

enum Mistaken<'a> {
    /// The flows are not empty, and have one cause.
    Flows {
        flows: &'a [InvalidFlow<'a>],
        is_harmful: bool,
    },
    Counted {
        has_events: bool,
        is_liberal: bool,
    },
}

impl Fault for Mistaken<'_> {
    fn harm(&self) -> Harm {
        Harm::hurts_if(matches!(self, Self::Flows { is_harmful: true, .. }))
    }

    fn title(&self) -> String {
        let Self::Flows { flows, .. } = self else {
            return "connection tracking takes many packets for invalid".into();
        };
        let InvalidFlow { cause, server, .. } = flows[0];
        let more = if flows.iter().any(|it| it.server != server) { " and others" } else { "" };
        match cause {
            Cause::MissedSyn => format!(
                "this host drops the replies of {server}{more} as invalid, because it did not see the SYNs"
            ),
            Cause::MissedReply => format!(
                "this host drops packets to {server}{more} as invalid, because it did not see the replies"
            ),
            Cause::MissedHandshake => format!(
                "this host drops data of connections to {server}{more} as invalid, because it does not track them"
            ),
            Cause::WindowReset => format!(
                "NAT on this host does not translate segments outside the window, and so resets connections to {server}{more}"
            ),
            Cause::WindowDrop => format!(
                "this host drops segments of connections to {server}{more} as invalid, because they are outside the window"
            ),
        }
    }

    fn fixes(&self) -> Vec<Text> {
        match *self {
            Self::Flows { flows, .. } => match flows[0].cause {
                Cause::WindowReset | Cause::WindowDrop => lines![text!("Run {}", be_liberal())],
                Cause::MissedSyn | Cause::MissedReply => fixes_of_route(&flows[0]),
                // A rule that accepts these packets would forward them without their NAT.
                Cause::MissedHandshake => lines![
                    "If the table was flushed, or the route has changed once, have the clients reconnect",
                    text!(
                        "If routes change often, let connection tracking pick up open connections: \
                         {}. Their packets then count as new, so the rules for new connections \
                         judge them",
                        sysctl::set(LOOSE, 1)
                    )
                ],
            },
            Self::Counted { has_events, is_liberal } => lines![
                (!has_events).then(|| text!(
                    "If connections through this host fail, run {} on it. With kernel events it \
                     names the flows",
                    look!(Examined, "sudo netdoc doctor")
                )),
                text!(
                    "If connections through this host hang, check that both directions pass it. If \
                     only idle ones do, run {} where the program runs",
                    look!(Examined, "netdoc keepalive")
                ),
                (!is_liberal)
                    .then(|| text!("If connections through NAT are reset, run {}", be_liberal()))
            ],
        }
    }
}

fn be_liberal() -> Text {
    text!(
        "{}, and add that setting to /etc/sysctl.d. Connection tracking then leaves the check of \
         the window to the two ends, which make it anyway",
        sysctl::set(BE_LIBERAL, 1)
    )
}

fn fixes_of_route(flow: &InvalidFlow<'_>) -> Vec<Text> {
    let &InvalidFlow { client, server, is_from_server, .. } = flow;
    let one_way = OneWay { client: client.ip(), server, is_from_server };
    let mut accepts = flow.found.rules.iter().map(|rule| one_way.accept(rule));
    lines![
        text!(
            "Route both directions through this host, or neither. Compare {} on {} with {} on {}, \
             and then on their gateways",
            look!(OtherHost, "ip route get {}", server.ip()),
            client.ip().to_string(),
            look!(OtherHost, "ip route get {}", client.ip()),
            server.ip().to_string()
        ),
        accepts.next().map(|accept| text!("If the two paths are meant to differ, {}", accept)),
        accepts.map(|accept| text!("Also {}", accept)).collect::<Vec<_>>()
    ]
}

/// Whether a finding of this rule accounts for the drops of that firewall rule.
pub(super) fn blames(window: &Window) -> impl Fn(&RuleName) -> bool {
    let flows = reported(window).into_iter().flatten();
    let rules: Vec<_> = flows.flat_map(|flow| &flow.found.rules).collect();
    move |name| rules.iter().any(|it| it.rule.is_same(name))
}

/// The flows of each cause that has enough packets.
fn reported(window: &Window) -> Vec<Vec<InvalidFlow<'_>>> {
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for flow in invalid_flows(window) {
        by_cause.entry(flow.cause).or_default().push(flow);
    }
    // One segment is enough to end a connection.
    by_cause.retain(|cause, flows| {
        *cause == Cause::WindowReset || packets(flows.iter()) >= FEWEST_PACKETS
    });
    by_cause.into_values().collect()
}

fn packets<'a>(flows: impl Iterator<Item = &'a InvalidFlow<'a>>) -> u64 {
    flows.fold(0, |sum, it| it.drops.times.count.saturating_add(sum))
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let invalid = window.counter(INVALID)?;
    let groups = reported(window);
    if groups.is_empty() {
        return Ok(Vec::from_iter(by_counters(window, invalid)));
    }
    Ok(groups.iter().map(|flows| by_flows(window, flows, invalid)).collect())
}

fn is_harmful(window: &Window, flows: &[InvalidFlow<'_>]) -> bool {
    let with_data = || flows.iter().filter(|it| it.drops.phase == Phase::InUse);
    match flows[0].cause {
        Cause::MissedSyn | Cause::MissedReply => true,
        // A connection that is already reset may have ended before the segment came.
        Cause::WindowReset => {
            with_data().any(|it| it.found.entry == Entry::Established)
                || packets(with_data()) >= FEWEST_PACKETS
        }
        // These may be duplicates, or the last data of a connection that has closed.
        Cause::MissedHandshake | Cause::WindowDrop => symptoms(window).iter().any(|symptom| {
            let is_ours = |drops: &Drops| flows.iter().any(|it| std::ptr::eq(it.drops, drops));
            symptom.is_harmful() && symptom.drops_in(window).any(is_ours)
        }),
    }
}

fn by_flows(window: &Window, flows: &[InvalidFlow<'_>], invalid: Reading) -> Finding {
    let (first, is_harmful) = (&flows[0], is_harmful(window, flows));
    let line = |flow: &InvalidFlow<'_>| {
        let (source, destination) = flow.drops.end_words()?;
        let count = flow.drops.times.count;
        let packets = match flow.drops.phase {
            Phase::HandshakeReply => show::plural(count, "SYN-ACK"),
            Phase::InUse => show::plural(count, "packet") + " with data",
            _ => show::plural(count, "packet") + " without data",
        };
        let on = flow.drops.interface.as_ref().map(|it| format!(" on {it}")).unwrap_or_default();
        Some(format!("{packets} from {source} to {destination} arrived{on}"))
    };
    let meaning = match first.cause {
        Cause::MissedSyn => {
            "the table has no entry for that connection, so the SYN took another path or is \
             exempt from tracking"
        }
        Cause::MissedReply => {
            "the table has the SYN and no reply, so the SYN-ACK took another path or is exempt \
             from tracking"
        }
        Cause::MissedHandshake => {
            "the table has no entry for that connection, and nf_conntrack_tcp_loose is 0. A change \
             of route has that effect, and so has a flush of the table or a late packet"
        }
        Cause::WindowReset => {
            "that connection is in the table with NAT, but the packet was not translated. It found \
             no socket here, and the kernel answers that with a reset"
        }
        Cause::WindowDrop => "that connection is established in the table",
    };
    let rule = first.found.rules.first().map(|it| match it.depends_on {
        None => format!("they are dropped by {}", it.rule),
        Some(_) => format!("they may be dropped by {}", it.rule),
    });
    let subject = |it: &InvalidFlow<'_>| Subject {
        local: Some((it.client.ip(), 0).into()),
        interface: it.drops.interface.clone(),
        ..Subject::peer(it.server)
    };
    let finding = Mistaken::Flows { flows, is_harmful }
        .seen(Some(true))
        .evidence_lines(flows.iter().filter_map(line).take(MOST_FLOWS))
        .evidence(meaning)
        .evidence(rule)
        .evidence(invalid.describe("invalid packets"))
        .evidence_if(
            first.cause == Cause::WindowReset,
            window.or_zero("TcpOutRsts").describe("TcpOutRsts"),
        )
        .evidence_if(!is_harmful, "netdoc cannot tell whether these connections were still in use")
        .subjects(flows.iter().map(subject));
    Finding {
        affected: flows.iter().filter_map(|it| it.drops.container.clone()).collect(),
        comes_in_bursts: true,
        ..finding
    }
}

/// The part of the counter's rise that kernel events show as dropped. The reset that answers such
/// a packet is invalid too.
fn seen_in_events(window: &Window) -> u64 {
    let all = window.events.iter().flat_map(|events| &events.drops);
    let untracked = all.filter(|it| it.protocol == TCP && !it.is_tracked);
    untracked.fold(0, |sum, it| it.times.count.saturating_mul(2).saturating_add(sum))
}

fn by_counters(window: &Window, invalid: Reading) -> Option<Finding> {
    let (is_paste, has_events) = (window.now.from_text, window.events.is_ok());
    let rise = invalid.rise().saturating_sub(seen_in_events(window));
    let is_rising = match window.interval() {
        Some(interval) => {
            rise >= FEWEST_PACKETS && rise as f64 >= FREQUENT_PER_S * interval.as_secs_f64()
        }
        None => rise >= LARGE_RISE,
    };
    let is_large = is_paste && invalid.delta.is_none() && invalid.total >= LARGE_TOTAL;
    (forwards(&window.now).unwrap_or(is_paste) && (is_rising || is_large)).then_some(())?;
    let is_liberal = window.now.sysctl::<u8>(BE_LIBERAL) == Ok(1);
    let resets = window.or_zero("TcpOutRsts");
    let limit = if has_events {
        "kernel events do not show these packets as dropped. If they are forwarded, that harms \
         only connections through NAT, which does not translate them"
    } else {
        "the counter does not say whose packets these are. An asymmetric route and segments \
         outside the window raise it, and so do scans and late packets, which do no harm"
    };
    let finding = Mistaken::Counted { has_events, is_liberal }
        .seen(is_rising.then_some(true))
        .evidence(invalid.describe("invalid packets"))
        .evidence_if(
            is_rising && !is_liberal && resets.rise().saturating_mul(4) >= rise,
            format!(
                "{}. A host with NAT answers a segment outside the window with a reset",
                resets.describe("TcpOutRsts")
            ),
        )
        .evidence(limit);
    Some(finding)
}

/// Without kernel events, a rising rule for invalid packets cannot be called normal.
pub(super) fn raises_that_rule(window: &Window, _: &Finding, effect: &Finding) -> bool {
    let is_only_one = |it: &FirewallDrops| it.has_rule_for_invalid && it.rising.len() == 1;
    window.events.is_err()
        && effect.severity == Severity::Info
        && window.firewall_drops.as_ref().is_ok_and(is_only_one)
}
