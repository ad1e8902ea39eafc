use crate::analysis::pcap::Kind;
use crate::evidence::socket::Socket;
use crate::rules::culprit::by_culprit;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;
use crate::rules::side_effects::{
    behind_that_neighbour, holds_those_orphans, impairment_loses_packets, reaches_that_listener,
    same_local,
};
use crate::rules::stalls::{small_packets_pass, stall_line, stalled};

pub(crate) static RULE: Rule = Rule {
    cause: "Data that we sent goes unanswered, and the timer backs off.",
    fires_when: "A connection has timed out twice in a row and made no progress. Under 1% of \
                 a service's connections is taken for clients that went away. In a capture: a side answers none of several packets, keepalive probes included.",
    remedy: "The peer is down, the path is cut, or a middlebox has forgotten the flow.",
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
                format!("{peers} not acknowledge what {} sends {service}", who(owner)),
            )
            .evidence(stall_line(&sockets))
            .evidence(
                (!silence.is_zero())
                    .then(|| format!("nothing heard for up to {}", show::duration(silence))),
            )
            .evidence(alive.then(|| format!("other connections still hear from {peer}")))
            .subjects(sockets.iter().map(|socket| Subject::socket(socket)))
            .fix(if alive {
                "The host is up, so a firewall, NAT or balancer has dropped this flow, or the \
                 path's MTU has shrunk"
                    .to_owned()
            } else {
                format!(
                    "The data left this process; the peer is down or the path is cut. Check with \
                     `netdoc ping {peer}`"
                )
            })
            .fix("TCP_USER_TIMEOUT lets the program give up sooner than the kernel's 15 minutes");
            Some(finding)
        },
    );
    Ok(findings.collect())
}

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::NotAcking(side) = found.kind else { return None };
    let title = format!("{} stopped acknowledging packets {}", found.who(side), found.cost());
    Some(found.finding(true, title).fix("capture at the other end, to see whether the segment arrives. If only large ones fail, run \
         `netdoc mtu`"))
}
