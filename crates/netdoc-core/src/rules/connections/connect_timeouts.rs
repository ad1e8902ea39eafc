use crate::analysis::check::ConnectCause;
use crate::analysis::check::Side;
use crate::analysis::pcap::Kind;
use crate::evidence::check::Ending;
use crate::evidence::routing::InterfaceKind;
use crate::evidence::tcp_summary::{Service, Tally};
use crate::rules::failed_connect::FailedConnect;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;
use crate::rules::side_effects::{
    behind_that_neighbour, cause_is_critical, impairment_loses_packets, reaches_that_listener,
};
use crate::rules::stuck::same_peer;

pub(crate) static RULE: Rule = Rule {
    cause: "Our SYNs get no answer.",
    fires_when: "Connects to one peer have had to resend their SYN, or several were given up \
                 unanswered while sampling. \
                 Or a program logs it. \
                 In a check: nothing answers, and no cause is found on this host.",
    remedy: "Ping the peer. If it answers, look for a firewall that drops, or a full queue at \
             its listener.",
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

/// Racing IPv6 against IPv4, and cancelled requests, abandon a connect now and then.
const FEWEST_ABANDONED: u32 = 3;
/// Beside connections that work, a smaller share of resent SYNs is ordinary loss.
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
    let judge_peer =
        |(service, tally): (Service, Tally)| {
            let closed = window.closed(service).unwrap_or_default();
            // A connect that its program gave up on is not a failed attempt; one that ICMP ended is.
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
                    format!("connects{from} {service} get no answer"),
                )
                .evidence(retrying.then(|| {
                    format!(
                        "{} waiting, with the SYN resent up to {}",
                        show::plural(tally.syn_retrying, "connect"),
                        show::plural(tally.most_syn_retries, "time")
                    )
                }))
                .evidence(abandoned.map(|count| {
                    format!("{} given up while sampling", show::plural(count, "connect"))
                }))
                .evidence((working > 0).then(|| {
                    format!("{} to it did get through", show::plural(working, "connection"))
                }))
                .subject(Subject::service(service, tally.owner.as_ref()))
                .fix(format!(
                    "If `netdoc ping {}` gets no answer either, the host is down or cut off",
                    peer.ip()
                ))
                .fix(format!(
                    "If it does, a firewall drops port {}, or that listener's queue is full: run \
                     `netdoc doctor` there",
                    peer.port()
                ))
                .fix(format!(
                    "`netdoc check {peer}` finds the rule or the hop where the SYN is lost"
                ))
            })
        };
    Ok(peers.into_iter().filter_map(judge_peer).collect())
}

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::NeverAnswered = found.kind else { return None };
    let title =
        format!("{} to {} got no answer to several SYNs", found.connections(), found.server());
    Some(found.finding(true, title).fix(
        "capture at the server. If the SYNs arrive, `netdoc drops --trace` there tells a firewall \
         from a full queue",
    ))
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::ConnectTimeout])?;
    let (host, port) = logged.host_and_port();
    let title = format!("connects{} have timed out", logged.addresses_after("to"));
    Some(vec![logged.finding(Severity::Warning, title, "a timeout of a connect").fix(format!("A firewall drops them, the host is down, or its accept queue is full. `netdoc ping --tcp {port} {host}` shows whether it goes on, and `netdoc doctor` there shows a full queue"))])
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::NoAnswer = failed.cause else { return None };
    let (attempt, to) = (failed.attempt, failed.final_destination());
    if let Ending::Other(_) = attempt.ending {
        return Some(failed.finding(format!("the connect to {} fails", failed.to())).fix(format!(
            "{} looks for a limit of this host that explains it",
            failed.check.command("netdoc doctor")
        )));
    }
    let (found, port) = (&attempt.investigation, to.port());
    let last_hop =
        found.hops.iter().enumerate().rev().find_map(|(index, hop)| Some((index + 1, (*hop)?)));
    let route = attempt.usable_route();
    let is_local = attempt.sides().any(|side| side.view.local_destination.is_some());
    let path = match (last_hop, route.and_then(|route| route.gateway)) {
        _ if is_local => None,
        (Some((number, router)), _) => {
            Some(format!("the last hop that answered a SYN to this port is {router}, hop {number}"))
        }
        (None, Some(gateway)) => Some(format!(
            "no router answered a probe, not even the gateway {gateway}. Routers may also be set not to answer"
        )),
        (None, None) if route.is_some_and(|route| route.kind == InterfaceKind::Tunnel) => {
            Some("nothing answered through the tunnel".to_owned())
        }
        (None, None) => Some("no router lies between, and no hop answered".to_owned()),
    };
    let (accepted, tried) = found.later_connects;
    let lacks_nat = |side: &Side<'_>| {
        side.view.is_routed_through
            && side.view.firewall.source_nat.is_none()
            && side.view.firewall.unread.is_empty()
    };
    let without_nat = route.and_then(|route| route.source).filter(|_| {
        attempt.sides().any(|side| lacks_nat(&side)) && found.answers_ping != Some(true)
    });
    let is_all_silent = last_hop.is_none() && found.answers_ping != Some(true);
    let translated = attempt
        .sides()
        .find_map(|side| side.view.firewall.source_nat.as_ref())
        .filter(|_| is_all_silent);
    let tunnel = route
        .filter(|route| route.kind == InterfaceKind::Tunnel && is_all_silent)
        .map(|route| &route.interface);
    let finding = failed
        .finding(if accepted > 0 { format!("some connects to {} get no answer", failed.to()) } else { format!("{} does not answer", failed.to()) })
        .evidence((accepted > 0).then(|| format!("{accepted} of {tried} further connects were accepted")))
        .evidence(path)
        .evidence(found.answers_ping.filter(|_| !is_local).map(|answers| format!("{} {}", failed.to().ip(), if answers { "answers ping" } else { "does not answer ping either" })))
        .evidence(route.and_then(|route| Some(format!("it leaves by {}, in {}", route.interface, route.policy.as_ref()?))))
        .evidence(without_nat.map(|source| format!("the host forwards it without source NAT, so the server needs a route back to {source}")))
        .evidence(translated.map(|rule| format!("{rule} changes its source address, so the reply must find its way back to the new one")))
        .subjects(last_hop.map(|(_, router)| Subject::peer((router, 0).into())));
    let after = last_hop.map_or("on the way".into(), |(_, router)| format!("at or after {router}"));
    let there = format!("`netdoc check {to}` on the server names its own rule or queue");
    Some(match found.answers_ping {
        _ if accepted > 0 => finding.fix(format!("Packets are lost, one of several paths or servers is down, or the listener's queue is often full. {} measures how many fail", failed.check.command(&format!("netdoc ping --tcp {} {}", failed.to().port(), failed.to().ip())))),
        _ if is_local => finding.fix(format!("The address is on this machine, so the SYN or its reply is dropped here. {} shows where", failed.check.command("netdoc drops --trace"))),
        _ if tunnel.is_some() => finding.fix(format!("Check first that the VPN or tunnel on {} is connected. If it is, the host is down or a firewall drops the packets", tunnel?)),
        Some(true) => finding.fix(format!("The host is up, so a firewall {after} drops port {port}, or the listener's queue is full. Check security groups too. {there}")),
        _ => finding.fix(format!("The host is down, a firewall {after} drops the packets, or the reply has no route back. If the host is up, {there}")),
    })
}
