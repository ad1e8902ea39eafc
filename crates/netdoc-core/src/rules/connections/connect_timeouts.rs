use std::net::{IpAddr, SocketAddr};

use crate::analysis::check::ConnectCause;
use crate::analysis::check::Side;
use crate::analysis::pcap::Kind;
use crate::evidence::check::Ending;
use crate::evidence::routing::{InterfaceKind, Route};
use crate::evidence::tcp_summary::{Service, Tally};
use crate::rules::failed_connect::FailedConnect;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;
use crate::rules::side_effects::{
    behind_that_neighbour, cause_is_critical, impairment_loses_packets, reaches_that_listener,
};
use crate::rules::stuck::same_peer;

pub(crate) static RULE: Rule = Rule {
    cause: "Outgoing connection attempts get no answer to their SYN.",
    fires_when: "Connection attempts to one peer have had to resend their SYN, or several were \
                 given up unanswered during the sample. It is also reported when a program's log shows \
                 a connect timeout. In `netdoc check`, it is reported when nothing answers and no \
                 cause is found on this host.",
    remedy: "Ping the peer. If it answers, look for a firewall that drops the SYN, or for a full \
             queue at the peer's listener.",
    detectors: &[
        Detector::Host(&[Command::Drops, Command::Conns], on_host),
        Detector::Pcap(in_pcap),
        Detector::Pasted(&[], in_program_log),
        Detector::Connect(in_connect),
    ],
    caused_by: &[
        (RuleId::FirewallDrop, same_peer),
        (RuleId::NatPortExhaustion, same_peer),
        (RuleId::AcceptQueueOverflow, reaches_that_listener),
        (RuleId::SynQueueOverflow, reaches_that_listener),
        (RuleId::NeighbourUnreachable, behind_that_neighbour),
        (RuleId::ConntrackFull, cause_is_critical),
        (RuleId::NetemActive, impairment_loses_packets),
    ],
    ..Rule::DEFAULT
};

/// Happy Eyeballs and cancelled requests abandon a few connects on any host.
const FEWEST_ABANDONED: u32 = 3;
/// Of the working connections. If fewer connects resend their SYN, that is ordinary packet loss.
const RETRYING_SHARE: f64 = 0.1;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let mut peers = window
        .now
        .tcp_showing(|unseen| unseen.timer)?
        .merged(|group, _| matches!(group.service, Service::Outbound(_)).then_some(group.service));
    for (service, _) in window
        .closed_connections
        .iter()
        .flat_map(|closed_connections| closed_connections.ranked(|closed| closed.unanswered))
    {
        peers.entry(service).or_default();
    }
    let judge_peer = |(service, tally): (Service, Tally)| {
        let closed = window.closed(service).unwrap_or_default();
        // TcpAttemptFails counts connects that ICMP ended, but not those that were abandoned.
        let abandoned = Some(closed.unanswered).filter(|&count| {
            count >= FEWEST_ABANDONED
                && count > closed.connections / 10
                && window.or_zero("TcpAttemptFails").rise() * 2 < count.into()
        });
        let working = tally.established + tally.recent_time_wait + closed.connections;
        let retrying = tally.syn_retrying > 0
            && (tally.most_syn_retries > 1
                || f64::from(tally.syn_retrying) >= RETRYING_SHARE * f64::from(working));
        (retrying || abandoned.is_some()).then(|| {
            let from =
                tally.owner.as_ref().map(|owner| format!(" from {owner}")).unwrap_or_default();
            let severity = if working == 0 { Severity::Critical } else { Severity::Warning };
            let peer = service.address();
            Finding::new(
                severity,
                window.ongoing(),
                format!("connection attempts{from} {service} get no answer"),
            )
            .evidence(retrying.then(|| {
                format!(
                    "the kernel has resent the SYN up to {} for {} in progress",
                    show::plural(tally.most_syn_retries, "time"),
                    show::plural(tally.syn_retrying, "attempt")
                )
            }))
            .evidence(abandoned.map(|count| {
                format!(
                    "{} were given up unanswered during the sample",
                    show::plural(count, "attempt")
                )
            }))
            .evidence((working > 0).then(|| {
                format!("{} to the same peer succeeded", show::plural(working, "connection"))
            }))
            .subject(Subject::service(service, tally.owner.as_ref()))
            .fix(text!("Run {}. If that gets no answer either, the peer is down, or packets are lost on the \
             way there or back", look!(Examined, "netdoc ping {}", peer.ip())))
            .fix(text!("If ping works, a firewall drops packets to port {}, or the listener's queue is full. \
             Run {} on the peer", peer.port().to_string(), look!(OtherHost, "netdoc doctor")))
            .fix(text!("Run {} to find the firewall rule or the hop where the SYN is lost",
                look!(Examined, "netdoc check {}", peer)
            ))
        })
    };
    Ok(peers.into_iter().filter_map(judge_peer).collect())
}

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::NeverAnswered = found.kind else { return None };
    let title =
        format!("{} to {} got no answer to several SYNs", found.connections(), found.server());
    Some(found.finding(true, title).fix(text!(
        "Capture at the server. If the SYNs arrive, {} there shows whether a firewall or a \
             full queue drops them",
        look!(OtherHost, "netdoc drops --trace")
    )))
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::ConnectTimeout])?;
    let (host, port) = logged.host_and_port();
    let title = format!("connection attempts{} have timed out", logged.addresses_after("to"));
    Some(vec![logged.finding(Severity::Warning, title, "a connect timeout").fix(text!(
        "Run {} to see whether they still time out. Either a firewall drops them, the server \
             is down, or its accept queue is full. {} on the server shows a full queue",
        look!(Examined, "netdoc ping --tcp {} {}", port, host),
        look!(OtherHost, "netdoc doctor")
    ))])
}

/// How far the probes got along the path.
fn path_line(last_hop: Option<(usize, IpAddr)>, route: Option<&Route>) -> String {
    match (last_hop, route.and_then(|route| route.gateway)) {
        (Some((number, router)), _) => {
            format!("the last hop that answered a SYN to this port is {router}, hop {number}")
        }
        (None, Some(gateway)) => {
            format!(
                "no router answered a probe, not even the gateway {gateway}. Routers may also be \
                 set not to answer"
            )
        }
        (None, None) if route.is_some_and(|route| route.kind == InterfaceKind::Tunnel) => {
            "nothing answered through the tunnel".to_owned()
        }
        (None, None) => "the route has no gateway, and no hop answered".to_owned(),
    }
}

/// The interface on which that side forwards the flow, if it leaves the source address as it is.
fn forwarded_without_nat(side: Side<'_>) -> Option<&str> {
    let firewall = &side.view.firewall;
    let lacks_nat = firewall.source_nat.is_none() && firewall.unread.is_empty();
    side.view.forwarded_on.as_deref().filter(|_| lacks_nat)
}

/// The rule covers only this pair of addresses, since many container networks need no NAT.
fn add_source_nat(source: IpAddr, interface: &str, to: SocketAddr) -> [Text; 2] {
    let program = if to.is_ipv6() { "ip6tables" } else { "iptables" };
    [
        text!(
            "Run {} on the host, without --netns. If that works, the server \
             probably has no route back to {source}",
            look!(ItsHost, "netdoc check {}", to)
        ),
        text!(
            "In that case, add that route, or add source NAT on the host: {}. If the host already \
             has such a rule for its containers, correct that rule's interface or subnet instead",
            change!(
                ItsHost,
                "{} -t nat -I POSTROUTING -s {} -d {} -o {} -j MASQUERADE",
                program,
                source,
                to.ip(),
                interface
            )
        ),
    ]
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::NoAnswer = failed.cause else { return None };
    let (attempt, to) = (failed.attempt, failed.final_destination());
    if let Ending::Other(_) = attempt.ending {
        return Some(failed.finding(format!("the connection to {} fails", failed.to())).fix(
            text!(
                "Run {} to look for a limit on this host that explains the error",
                look!(Examined, "netdoc doctor")
            ),
        ));
    }
    let found = &attempt.investigation;
    let last_hop =
        found.hops.iter().enumerate().rev().find_map(|(index, hop)| Some((index + 1, (*hop)?)));
    let route = attempt.usable_route();
    let is_local = attempt.sides().any(|side| side.view.local_destination.is_some());
    let path = (!is_local).then(|| path_line(last_hop, route));
    let (accepted, tried) = found.later_connects;
    let without_nat = route
        .and_then(|route| route.source)
        .zip(attempt.sides().find_map(forwarded_without_nat))
        .filter(|_| found.answers_ping != Some(true));
    let is_all_silent = last_hop.is_none() && found.answers_ping != Some(true);
    let translated = attempt
        .sides()
        .find_map(|side| side.view.firewall.source_nat.as_ref())
        .filter(|_| is_all_silent);
    let tunnel = route
        .filter(|route| route.kind == InterfaceKind::Tunnel && is_all_silent)
        .map(|route| &route.interface);
    let finding = failed
        .finding(if accepted > 0 {
            format!("some connection attempts to {} get no answer", failed.to())
        } else {
            format!("{} does not answer", failed.to())
        })
        .evidence(
            (accepted > 0).then(|| format!("{accepted} of {tried} further attempts succeeded")),
        )
        .evidence(path)
        .evidence(found.answers_ping.filter(|_| !is_local).map(|answers| {
            let result = if answers { "answers ping" } else { "does not answer ping either" };
            format!("{} {result}", failed.to().ip())
        }))
        .evidence(route.and_then(|route| {
            Some(format!(
                "the SYN leaves through {}, by a route in {}",
                route.interface,
                route.policy.as_ref()?
            ))
        }))
        .evidence(without_nat.map(|(source, interface)| {
            format!(
                "the host forwards the SYN on {interface} without source NAT, so the server needs \
                 a route back to {source}"
            )
        }))
        .evidence(translated.map(|rule| {
            format!(
                "{rule} changes the source address, so the server needs a route back to the new \
                 address"
            )
        }))
        .subjects(last_hop.map(|(_, router)| Subject::peer((router, 0).into())))
        .fixes(
            without_nat
                .filter(|_| accepted == 0)
                .into_iter()
                .flat_map(|(source, interface)| add_source_nat(source, interface, to)),
        );
    Some(finding.fix(next_step(failed, last_hop.map(|(_, router)| router), is_local, tunnel)))
}

fn next_step(
    failed: &FailedConnect<'_>,
    last_router: Option<IpAddr>,
    is_local: bool,
    tunnel: Option<&String>,
) -> Text {
    let (found, to) = (&failed.attempt.investigation, failed.final_destination());
    let ((accepted, _), port) = (found.later_connects, to.port());
    let after = last_router.map_or("on the path".into(), |router| format!("at or after {router}"));
    let on_server = text!(
        "{} on the server shows whether its own firewall or queue is the cause. If that finds \
             nothing, run {} there while the client retries",
        look!(OtherHost, "netdoc check {}", to),
        look!(OtherHost, "netdoc doctor")
    );
    match (found.answers_ping, tunnel) {
        _ if accepted > 0 => text!(
            "Run {} to measure how many attempts fail. Either packets are lost, one of several \
             paths or servers is down, or the listener's queue is often full",
            look!(Examined, "netdoc ping --tcp {} {}", failed.to().port(), failed.to().ip())
        ),
        _ if is_local => text!(
            "Run {} to see where the SYN or its reply is dropped. The address is on this \
             machine, so the drop happens here",
            look!(Examined, "netdoc drops --trace")
        ),
        (_, Some(tunnel)) => text!(
            "Check first that the VPN or tunnel on {tunnel} is connected. If it is, the server is down \
             or a firewall drops the packets"
        ),
        (Some(true), _) => text!(
            "The server is up, so look for a firewall {after} that drops port {port}, or for a \
             full queue at the listener. Check security groups too. {}",
            on_server
        ),
        _ => text!(
            "Check whether the server is down, a firewall {after} drops the packets, or the reply \
             has no route back. If the server is up, {}",
            on_server
        ),
    }
}
