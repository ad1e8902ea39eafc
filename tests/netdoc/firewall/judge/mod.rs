//! The kernel judges the model of the firewall, on random rule sets. The model may be in doubt, and
//! may never be certain and wrong.
//!
//! `FIREWALL_SEEDS=0..5000` runs more rule sets.

mod network;
mod rules;

use std::fs::{self, File};
use std::net::SocketAddr;
use std::ops::Range;

use fastrand::Rng;
use netdoc_core::analysis::firewall::{Journey, Start};
use netdoc_core::evidence::firewall::{Blocker, Packet, Ruleset, TCP, UDP};
use netdoc_linux::firewall::{self, network::Network, network::own_packet};
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

use crate::lab::{Host, Run, lab};
use network::{Fate, Flow, LOCAL, PORTS, Testbed, address};
use rules::Rules;

const USUAL_SEEDS: Range<u64> = 0..300;
const FLOWS_OF_A_RULE_SET: u16 = 5;

/// Returns the programs' complaints.
fn load(host: &Host, rules: &Rules, is_ipv6: bool) -> Vec<String> {
    let iptables = if is_ipv6 { "ip6tables" } else { "iptables" };
    let steps = [
        ("nft".into(), "-f -", "flush ruleset"),
        ("nft".into(), "-f -", &rules.nft),
        (format!("{iptables}-nft-restore"), "", &rules.iptables[0]),
        (format!("{iptables}-legacy-restore"), "", &rules.iptables[1]),
    ];
    let run = |(program, arguments, text): (String, &str, &str)| {
        fs::write("/run/rules", text).unwrap();
        let mut command = host.command(&program, arguments);
        command.stdin(File::open("/run/rules").unwrap());
        let complaint = Run::of(command).stderr;
        (!complaint.trim().is_empty()).then(|| format!("refused by {program}: {complaint}\n{text}"))
    };
    steps.into_iter().filter(|(.., text)| !text.is_empty()).filter_map(run).collect()
}

fn random_flow(rng: &mut Rng, is_ipv6: bool, source_port: u16) -> Flow {
    let is_from_client = rng.bool();
    let (net, number) = rng.choice([(2, 2), (2, 2), (2, 3), (2, 1), (9, 9)]).unwrap();
    let source = if is_from_client { address(is_ipv6, 1, 2) } else { address(is_ipv6, 2, 1) };
    Flow {
        is_tcp: rng.bool(),
        is_from_client,
        mark: if is_from_client { 0 } else { rng.choice([0, 0, 1, 2]).unwrap() },
        source: SocketAddr::new(source, source_port),
        to: SocketAddr::new(address(is_ipv6, net, number), rng.choice(PORTS).unwrap()),
    }
}

fn predict(ruleset: &Ruleset, flow: Flow) -> Journey {
    let (network, protocol) = (Network::read(), if flow.is_tcp { TCP } else { UDP });
    let (first, start) = if flow.is_from_client {
        let link = network.links.iter().find(|link| link.name == "c0").unwrap();
        let arrival = network.interface(link.index).unwrap();
        (Packet::first(protocol, flow.source, flow.to), Start::Arrives(arrival))
    } else {
        (
            Packet { mark: Some(flow.mark), ..own_packet(protocol, flow.source, flow.to) },
            Start::Here,
        )
    };
    network.follow(ruleset, (&first, &start), false)
}

struct Case<'a> {
    testbed: &'a Testbed,
    flow: Flow,
    journey: Journey,
    fate: Fate,
    /// With the packets that each rule counted during the flow.
    counted: Ruleset,
}

impl Case<'_> {
    fn certain_blockers(&self) -> impl Iterator<Item = &Blocker> {
        self.journey.blockers.iter().filter(|blocker| blocker.depends_on.is_none())
    }

    fn request_would_be_served(&self) -> bool {
        let request = self.journey.request.as_ref();
        request.is_some_and(|it| self.testbed.serves(&it.output.name, it.destination))
    }

    fn should_be_answered(&self) -> bool {
        let Flow { source, to, is_from_client, .. } = self.flow;
        let way_back = (to, source, if is_from_client { "c0" } else { LOCAL });
        let reply = self.journey.reply.as_ref();
        self.journey.blockers.is_empty()
            && self.journey.doubt.is_none()
            && self.request_would_be_served()
            && reply.is_some_and(|it| (it.source, it.destination, &*it.output.name) == way_back)
    }

    fn mistake(&self) -> Option<&'static str> {
        let Self { journey, fate, .. } = self;
        if fate.is_answered && self.certain_blockers().next().is_some() {
            return Some("it blames a rule, but the flow was answered");
        } else if !fate.is_answered && self.should_be_answered() {
            return Some("it expects an answer, and none came");
        }
        // Of chains with the same priority, any may be the first to drop the packet.
        let is_tied =
            |first: &Blocker| journey.blockers[1..].iter().any(|it| it.hook == first.hook);
        if let Some(first) = journey.blockers.first().filter(|it| it.depends_on.is_none())
            && (!first.packet.is_reply || self.request_would_be_served())
            && self.counted.packets_at(first.place) == Some(0)
            && !is_tied(first)
        {
            return Some("it blames a rule that counted nothing");
        }
        let (place, source, destination) = fate.request?;
        let agrees = |it: &Packet| {
            let is_known = |end: SocketAddr| !end.ip().is_unspecified();
            (&*it.output.name, it.destination) == (place, destination)
                && (!is_known(it.source) || it.source.ip() == source.ip())
                && [0, source.port()].contains(&it.source.port())
        };
        let translated_to = journey.translation.as_ref().and_then(|it| it.to);
        if self.certain_blockers().any(|blocker| !blocker.packet.is_reply) {
            Some("it blames a rule, but the request arrived")
        } else if journey.doubt.is_some() {
            None
        } else if !journey.request.as_ref().is_some_and(agrees) {
            Some("the request arrived in another place or form")
        } else if translated_to.is_some_and(|to| to != destination) {
            Some("it names a wrong translation")
        } else {
            let is_marked = journey.mark.as_ref().is_some_and(|(mark, _)| *mark == 1);
            (is_marked && place == "s0").then_some("it names a mark that did not choose the route")
        }
    }
}

#[test]
#[ignore = "needs nft, iptables and ipset"]
fn the_model_is_never_certain_and_wrong() {
    lab(|_| {
        let seeds = std::env::var("FIREWALL_SEEDS").map_or(USUAL_SEEDS, |seeds| {
            let (first, end) = seeds.split_once("..").unwrap();
            first.parse().unwrap()..end.parse().unwrap()
        });
        let (testbed, mut cpu) = (Testbed::build(), CpuSet::new());
        cpu.set(sched_getcpu().unwrap())
            .and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpu))
            .unwrap();
        let (mut mistakes, [mut blocked, mut passed, mut flows]) = (Vec::new(), [0; 3]);
        for seed in seeds {
            let mut rng = Rng::with_seed(seed);
            let is_ipv6 = rng.u8(..3) == 0;
            let rules = rules::random(&mut rng, is_ipv6);
            mistakes.extend(load(&testbed.host, &rules, is_ipv6));
            let mut before = testbed.host.enter(firewall::read);
            assert_eq!(before.unread, []);
            for _ in 0..FLOWS_OF_A_RULE_SET {
                let flow =
                    random_flow(&mut rng, is_ipv6, 30_000 + u16::try_from(flows % 30_000).unwrap());
                let journey = testbed.host.enter(|| predict(&before, flow));
                let (fate, after) = (testbed.send(flow), testbed.host.enter(firewall::read));
                let case =
                    Case { testbed: &testbed, flow, journey, fate, counted: after.since(&before) };
                blocked += u32::from(case.certain_blockers().next().is_some());
                (passed, flows, before) =
                    (passed + u32::from(case.should_be_answered()), flows + 1, after);
                mistakes.extend(case.mistake().map(|mistake| {
                    let Rules { nft, iptables: [of_nft, legacy] } = &rules;
                    format!("seed {seed}: {mistake}\n{flow:?}\n{:?}\n{:?}\n{nft}{of_nft}# legacy\n{legacy}", case.fate, case.journey)
                }));
            }
        }
        println!("{flows} flows: {blocked} certainly blocked, {passed} certainly answered");
        assert!(mistakes.is_empty(), "{} mistakes:\n{}", mistakes.len(), mistakes.join("\n"));
        assert!(blocked > flows / 10 && blocked + passed > flows / 2);
    });
}
