use crate::analysis::pcap::Kind;
use crate::evidence::tcp_summary::{Service, Tally};
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;
use crate::rules::side_effects::{
    behind_that_neighbour, cause_is_critical, impairment_loses_packets, reaches_that_listener,
};

pub(crate) static RULE: Rule = Rule {
    cause: "Our SYNs get no answer.",
    fires_when: "Connects to one peer have had to resend their SYN, or several were given up \
                 unanswered while sampling. \
                 Or a program logs it.",
    remedy: "Ping the peer. If it answers, look for a firewall that drops, or a full queue at \
             its listener.",
    detectors: &[
        Detector::Host(&[Command::Drops, Command::Conns], on_host),
        Detector::Pcap(in_pcap),
        Detector::Pasted(&[], in_program_log),
    ],
    caused_by: &[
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
