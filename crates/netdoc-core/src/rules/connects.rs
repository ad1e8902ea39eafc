//! Our own connects that fail.

use super::judge::{Tolerance, counter_lines, judge};
use crate::Known;
use crate::evidence::tcp_summary::{Service, Tally};
use crate::evidence::window::Window;
use crate::finding::{Finding, Severity, Subject};
use crate::util::units::show;

/// Racing IPv6 against IPv4, and cancelled requests, abandon a connect now and then.
const FEWEST_ABANDONED: u32 = 3;
/// Beside connections that work, a smaller share of resent SYNs is ordinary loss.
const RETRYING_SHARE: f64 = 0.1;

pub(super) fn timeouts(window: &Window) -> Known<Vec<Finding>> {
    let mut peers = window
        .now
        .tcp_showing(|unseen| unseen.timer)?
        .merged(|group, _| matches!(group.service, Service::Outbound(_)).then_some(group.service));
    for (service, _) in
        window.closures.iter().flat_map(|closures| closures.ranked(|closed| closed.unanswered))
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

pub(super) fn refused(window: &Window) -> Known<Vec<Finding>> {
    // AttemptFails also counts incoming handshakes that were reset, and connects that timed out.
    let fails = window.counter("TcpAttemptFails")?;
    let mut refusals = fails
        .minus(window.or_zero("TcpExtEmbryonicRsts"))
        .minus(window.or_zero("TcpExtTCPAbortOnTimeout"));
    let opens = window.counter("TcpActiveOpens")?;
    refusals.total = refusals.total.min(opens.total);
    let Some(verdict) =
        judge(refusals, opens, Tolerance { worst: Severity::Critical, ..Tolerance::OCCASIONAL })
    else {
        return Ok(Vec::new());
    };
    let by_icmp = window
        .sum(&["IcmpInDestUnreachs", "Icmp6InDestUnreachs"])
        .is_ok_and(|errors| verdict.count(errors) * 2 >= verdict.count(refusals));
    let mut peers = window.closures.as_ref().map_or_else(
        |_| Vec::new(),
        |closures| {
            closures.ranked(|closed| closed.failed + if by_icmp { closed.unanswered } else { 0 })
        },
    );
    peers.truncate(if verdict.active == Some(true) { 5 } else { 0 });
    let whereto = peers.first().map(|(service, _)| format!(" {service}")).unwrap_or_default();
    let finding = verdict
        .finding(
            format!("connects{whereto} are refused"),
            "connects from this host have been refused",
        )
        .evidence_lines(counter_lines(window, &["TcpAttemptFails"]))
        .evidence(verdict.share_of("our connects"))
        .evidence_lines(
            peers
                .iter()
                .map(|(service, count)| format!("{} failed {service}", show::count(*count))),
        )
        .evidence(by_icmp.then(|| {
            "ICMP errors come about as often, so a router or a firewall may be the one that refuses"
                .to_owned()
        }))
        .subjects(peers.iter().map(|(service, _)| Subject::service(*service, None)))
        .fix(
            "Check on the peer that the service runs and listens on that address: `netdoc conns \
             --state listen -p`",
        )
        .fix("If it does, look for a firewall rule that rejects");
    Ok(vec![finding])
}
