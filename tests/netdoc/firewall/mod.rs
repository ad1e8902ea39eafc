//! The decoders of the firewall and the walk through its rules, on what a real kernel sent.

mod judge;
mod live;
mod proofs;
pub(crate) mod replay;
mod tools;

use std::net::SocketAddr;

use netdoc_core::analysis::firewall::Journey;
use netdoc_core::evidence::firewall::{Blocker, Family, Frontend, RuleName, Ruleset, TCP, UDP};
use netdoc_core::util::units::PortRange;
use netdoc_linux::firewall::legacy;
use netdoc_linux::{conntrack, netlink};

use crate::fixtures;

const FRONTENDS: [(Frontend, &str); 3] = [
    (Frontend::Nft, "nft"),
    (Frontend::IptablesNft, "iptables-nft"),
    (Frontend::IptablesLegacy, "iptables-legacy"),
];

/// Each flow, with the comment of the first rule of `rulesets/host.*` that blocks it.
const HOST_FLOWS: [(u8, &str, &str); 37] = [
    (UDP, "10.0.2.2:1000", "passes"),
    (UDP, "10.0.2.2:1001", "port"),
    (TCP, "10.0.2.2:1001", "passes"),
    (UDP, "[fd00:2::2]:1000", "passes"),
    (UDP, "[fd00:2::2]:1001", "port"),
    (UDP, "10.0.2.2:1002", "reject"),
    (UDP, "10.0.2.2:1003", "list"),
    (UDP, "10.0.2.2:1009", "passes"),
    (UDP, "10.0.2.2:1014", "list"),
    (UDP, "10.0.2.2:1015", "passes"),
    (TCP, "10.0.2.2:1004", "syn"),
    (UDP, "10.0.8.200:80", "network"),
    (UDP, "[fd00:8::9]:80", "network"),
    (UDP, "10.0.9.4:80", "passes"),
    (UDP, "10.0.9.5:80", "range"),
    (UDP, "10.0.9.9:80", "range"),
    (UDP, "10.0.9.10:80", "passes"),
    (UDP, "10.0.2.2:1005", "user"),
    (UDP, "10.0.2.2:1006", "passes"),
    (UDP, "10.0.2.2:1007", "interface"),
    (UDP, "10.0.1.2:1007", "passes"),
    (UDP, "10.0.2.2:1008", "passes"),
    (UDP, "10.0.2.2:1020", "passes"),
    (UDP, "10.0.2.2:1021", "jump"),
    (UDP, "10.0.2.2:1022", "passes"),
    (UDP, "10.0.2.2:1023", "new"),
    (UDP, "10.0.2.2:1024", "perhaps limit"),
    (UDP, "10.0.2.2:1025", "mark"),
    (UDP, "10.0.2.2:1026", "network"),
    (UDP, "10.0.2.2:1027", "the reply by reply"),
    (UDP, "10.0.2.2:1028", "the reply by the policy"),
    (UDP, "10.0.2.2:1029", "port"),
    (UDP, "10.0.2.2:1030", "passes"),
    (UDP, "10.0.1.2:1030", "local"),
    (UDP, "10.0.2.2:1031", "passes"),
    (UDP, "10.0.2.2:1032", "passes"),
    (UDP, "10.0.2.3:1032", "pair"),
];

/// A healthy Service, one without endpoints, one with several, and one for UDP.
const KUBE_FLOWS: [(u8, &str); 4] = [
    (TCP, "10.96.0.10:80"),
    (TCP, "10.96.0.11:80"),
    (TCP, "10.96.0.12:80"),
    (UDP, "10.96.0.53:53"),
];

pub(crate) fn recording(name: &str) -> Vec<u8> {
    fixtures::unpacked(&format!("rulesets/{name}.gz"))
}

fn recorded(rules: &str, program: &str) -> Ruleset {
    let decode = if program == "iptables-legacy" { replay::xtables } else { replay::nftables };
    decode(&recording(&format!("{rules}-{program}")))
}

fn outcome(journey: &Journey) -> String {
    journey.blockers.first().map_or("passes".into(), |blocker| {
        let perhaps = if blocker.depends_on.is_some() { "perhaps " } else { "" };
        let reply = if blocker.packet.is_reply { "the reply by " } else { "" };
        format!("{perhaps}{reply}{}", blocker.rule.comment.as_deref().unwrap_or("the policy"))
    })
}

fn assert_host_rules(ruleset: &Ruleset, (frontend, program): (Frontend, &str)) {
    assert!(ruleset.tables.iter().all(|table| table.frontend == frontend), "{program}");
    assert!(ruleset.source_nat_ranges().contains(&PortRange::new(5000, 5009).unwrap()));
    for (protocol, to, expected) in HOST_FLOWS {
        let journey = replay::journey(ruleset, protocol, to.parse().unwrap());
        assert_eq!(outcome(&journey), expected, "{program}, to {to}: {journey:#?}");
    }
}

fn assert_kube_rules(ruleset: &Ruleset, program: &str) {
    for (protocol, to) in KUBE_FLOWS {
        let journey = replay::journey(ruleset, protocol, to.parse().unwrap());
        let is_rejected = journey.blockers.iter().any(|blocker| blocker.rejects);
        let is_empty = to == "10.96.0.11:80";
        let found = (is_rejected, journey.translation.is_some());
        assert_eq!(found, (is_empty, !is_empty), "{program}, to {to}: {journey:#?}");
    }
}

#[test]
fn the_same_rules_block_the_same_flows_in_each_kind_of_firewall() {
    for (frontend, program) in FRONTENDS {
        assert_host_rules(&recorded("host", program), (frontend, program));
    }
}

#[test]
fn the_rules_of_kube_proxy_translate_a_service_or_reject_one_without_endpoints() {
    for (_, program) in FRONTENDS {
        assert_kube_rules(&recorded("kube-proxy", program), program);
    }
}

#[test]
fn a_legacy_table_that_lacks_its_end_is_refused() {
    const END_ENTRY_BYTES: usize = 176;
    let recording = recording("kube-proxy-iptables-legacy");
    let is_read = |table: &[u8]| legacy::decode(Family::Ip, table).is_some();
    let outcomes = netlink::messages(&recording)
        .map(|table| table.payload)
        .map(|table| (is_read(table), is_read(&table[..table.len() - END_ENTRY_BYTES])));
    assert_eq!(outcomes.collect::<Vec<_>>(), [(true, false); 3]);
}

fn journey_lines(journey: &Journey) -> Vec<String> {
    // The name of the program depends on which ones are installed.
    let name = |rule: &RuleName| {
        let rule = RuleName { program: "iptables".into(), ..rule.clone() };
        format!("{rule} [{}]", rule.conditions)
    };
    let blocker = |Blocker { rule, hook, rejects, packet, depends_on, .. }: &Blocker| {
        let verb = if *rejects { "rejected" } else { "dropped" };
        let doubt = depends_on.as_ref().map(|doubt| format!(", depending on {doubt}"));
        let (to, doubt) = (packet.destination, doubt.unwrap_or_default());
        format!("{verb} toward {to} at {hook:?} by {}{doubt}", name(rule))
    };
    let Journey { blockers, translation, source_nat, mark, .. } = journey;
    (mark.iter().map(|(mark, rule)| format!("marked {mark:#x} by {}", name(rule))))
        .chain(translation.iter().map(|nat| format!("sent to {:?} by {}", nat.to, name(&nat.rule))))
        .chain(source_nat.iter().map(|rule| format!("source NAT by {}", name(rule))))
        .chain(blockers.iter().map(blocker))
        .collect()
}

#[test]
fn the_whole_journey_of_each_flow_is_pinned() {
    let (host_flows, mut lines) = (HOST_FLOWS.map(|(protocol, to, _)| (protocol, to)), Vec::new());
    for (rules, flows) in [("host", &host_flows[..]), ("kube-proxy", &KUBE_FLOWS)] {
        for (_, program) in FRONTENDS {
            lines.push(format!("== {rules}, {program}"));
            let ruleset = recorded(rules, program);
            for &(protocol, to) in flows {
                let events =
                    journey_lines(&replay::journey(&ruleset, protocol, to.parse().unwrap()));
                lines.extend(events.iter().map(|event| format!("{to}: {event}")));
            }
        }
    }
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!("journeys", lines.join("\n"));
    });
}

/// The flows that `live.rs` makes.
fn assert_tracked_flows(dump: &[u8]) {
    let flows = netlink::messages(dump).filter_map(|reply| conntrack::decode_flow(reply.payload));
    let mut flows: Vec<_> = flows
        .map(|flow| (flow.destination.to_string(), flow.state, flow.translated.map(|nat| nat.0)))
        .collect();
    flows.sort();
    let masqueraded = Some(SocketAddr::from(([10, 0, 1, 2], 5000)));
    assert_eq!(
        flows,
        [
            ("10.0.2.2:53".into(), "UDP without a reply", masqueraded),
            ("10.0.2.2:80".into(), "ESTABLISHED", None),
            ("[fd00:2::2]:80".into(), "ESTABLISHED", None),
        ]
    );
}

#[test]
fn tracked_flows_have_their_state_and_their_nat() {
    assert_tracked_flows(&recording("conntrack"));
}
