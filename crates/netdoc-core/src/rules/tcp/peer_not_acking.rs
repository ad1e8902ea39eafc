use crate::analysis::pcap::Kind;
use crate::evidence::socket::Socket;
use crate::rules::culprit::by_culprit;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;
use crate::rules::side_effects::{
    behind_that_neighbour, holds_those_orphans, impairment_loses_packets, reaches_that_listener,
    same_local,
};
use crate::rules::stalls::{small_packets_pass, stall_line, stalled, up_to};

pub(crate) static RULE: Rule = Rule {
    cause: "The peer does not acknowledge the data that is sent to it, so TCP waits longer and \
            longer between retransmissions.",
    fires_when: "A connection has had two retransmission timeouts in a row and has made no \
                 progress. It is not reported for under 1% of a service's connections, because \
                 some clients always disappear. In a packet capture, it is reported when one side \
                 answers none of several packets, including TCP keepalive probes.",
    remedy: "Check whether the peer is down, the path is broken, or a firewall, NAT or load \
             balancer has forgotten the flow.",
    detectors: &[
        Detector::Host(&[Command::Drops, Command::Conns], on_host),
        Detector::Pcap(in_pcap),
    ],
    caused_by: &[
        (RuleId::AcceptQueueOverflow, reaches_that_listener),
        (RuleId::SynQueueOverflow, reaches_that_listener),
        (RuleId::NeighbourUnreachable, behind_that_neighbour),
        (RuleId::TcpSendQueueStall, same_local),
        (RuleId::NetemActive, impairment_loses_packets),
    ],
    leads_to: &[(RuleId::TooManyOrphans, holds_those_orphans)],
    ..Rule::DEFAULT
};

/// A busy server always has some clients that have just lost their signal.
const VANISHED_CLIENTS_SHARE: f64 = 0.01;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let summary = window.now.tcp_showing(|unseen| unseen.timer)?;
    let silent = stalled(window, summary)
        .into_iter()
        .filter(|socket| small_packets_pass(summary, socket).is_none());
    let services = summary.merged(|group, _| Some(group.service));
    let findings = by_culprit(summary, silent.map(|socket| (socket, ()))).into_iter().filter_map(
        |((owner, service), found)| {
            let sockets: Vec<&Socket> = found.into_iter().map(|(socket, ())| socket).collect();
            let established = services.get(&service).map_or(0, |tally| tally.established);
            if (sockets.len() as f64) < VANISHED_CLIENTS_SHARE * f64::from(established) {
                return None;
            }
            let peer = sockets[0].peer.ip();
            let peers = if sockets.iter().all(|socket| socket.peer.ip() == peer) {
                format!("{peer} does")
            } else {
                "peers do".to_owned()
            };
            let silence = sockets
                .iter()
                .filter_map(|socket| Some(socket.info.as_ref()?.since_ack_received))
                .max()
                .unwrap_or_default();
            let alive = summary.heard_from(peer).is_some_and(|ago| ago < silence / 2);
            let severity = if sockets.len() * 2 >= established as usize {
                Severity::Critical
            } else {
                Severity::Warning
            };
            let finding = Finding::new(
                severity,
                window.ongoing(),
                format!("{peers} not acknowledge the data that {} sends {service}", who(owner)),
            )
            .evidence(stall_line(&sockets))
            .evidence((!silence.is_zero()).then(|| {
                format!("no ACK has arrived for {}{}", up_to(&sockets), show::duration(silence))
            }))
            .evidence(alive.then(|| format!("other connections still receive packets from {peer}")))
            .subjects(sockets.iter().map(|socket| Subject::socket(socket)))
            .fix(if alive {
                "The peer is up, so look for a firewall, NAT or load balancer that has dropped \
                 this flow, or for a path MTU that has become smaller"
                    .into()
            } else {
                text!(
                    "Run {}. If that gets no answer either, the peer is down or the path is broken",
                    look!(Examined, "netdoc ping {}", peer)
                )
            })
            .fix_if(
                !alive,
                text!(
                    "If ping works, a firewall, NAT or load balancer has probably forgotten this \
             connection. They do that when a connection is idle for too long. {} shows which \
             connections are at risk",
                    look!(Examined, "netdoc keepalive")
                ),
            )
            .fix(
                "Set TCP_USER_TIMEOUT in the program, so that such a connection fails sooner \
                 than the kernel's default of 15 minutes",
            );
            Some(finding)
        },
    );
    Ok(findings.collect())
}

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::NotAcking(side) = found.kind else { return None };
    let title = format!("{} stopped acknowledging packets {}", found.who(side), found.cost());
    Some(found.finding(true, title).fix(text!(
        "Capture at the other end to see whether the segment arrives. If only large segments \
             are lost, run {}",
        look!(Examined, "netdoc mtu <HOST>")
    )))
}
