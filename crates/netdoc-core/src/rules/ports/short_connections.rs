use crate::analysis::ports::Pool;
use crate::evidence::socket::TIME_WAIT;
use crate::evidence::tcp_summary::{Service, Tally};
use crate::rules::prelude::*;
use crate::rules::side_effects::covers;

pub(crate) static RULE: Rule = Rule {
    cause: "A client opens a new connection for each request.",
    fires_when: "Five or more connections per second to one peer close after only a few \
                 segments. The severity is info until half of the local ports are in use.",
    remedy: "Turn on connection reuse (HTTP keep-alive) or a connection pool in the client.",
    detectors: &[Detector::Host(&[Command::Keepalive, Command::Portcalc], on_host)],
    leads_to: &[(RuleId::PortExhaustion, same_peer)],
    ..Rule::DEFAULT
};

/// `connect` tries every second port first, so it gets slow once half the ports are in use.
const RUNNING_SHORT_PCT: f64 = 50.0;
/// Health checks and metrics scrapes connect less often than this.
const RECONNECTS_PER_S: f64 = 5.0;
/// A TLS handshake and one request take fewer segments than this.
const SEGMENTS_OF_ONE_REQUEST: u64 = 20;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let outbound = |service: &Service| matches!(service, Service::Outbound(_));
    let mut peers =
        window.now.tcp.as_ref()?.merged(|group, _| Some(group.service).filter(outbound));
    let closing = window
        .closed_connections
        .iter()
        .flat_map(|closed_connections| closed_connections.ranked(|closed| closed.connections));
    for service in closing.map(|(service, _)| service).filter(outbound) {
        peers.entry(service).or_default();
    }
    let ports = Pool::of(&window.now)
        .map(|pool| (pool.budget().ports(), pool.destinations(&window.now).unwrap_or_default()));
    let judge_peer = |(service, tally): (Service, Tally)| {
        let closed = window.closed(service).zip(window.interval());
        if closed.is_some_and(|(closed, _)| {
            closed.data_segments_out > u64::from(closed.connections) * SEGMENTS_OF_ONE_REQUEST
        }) {
            return None;
        }
        let per_s = closed.map_or(
            f64::from(tally.recent_time_wait) / Tally::RECENT.as_secs_f64(),
            |(closed, interval)| f64::from(closed.connections) / interval.as_secs_f64(),
        );
        let now = per_s >= RECONNECTS_PER_S;
        if !now && f64::from(tally.time_wait) < RECONNECTS_PER_S * TIME_WAIT.as_secs_f64() / 6.0 {
            return None;
        }
        let usage = ports.as_ref().ok().and_then(|(ports, all)| {
            Some((ports, all.iter().find(|usage| usage.peer == service.address())?))
        });
        let short = usage.is_some_and(|(_, usage)| {
            usage.used_pct >= RUNNING_SHORT_PCT && !usage.time_wait_reusable
        });
        let active = if now || window.now.tcp_showing(|unseen| unseen.timer).is_err() {
            window.ongoing()
        } else {
            Some(false)
        };
        let verb = if now { "opens" } else { "has opened" };
        let title = format!(
            "{} {verb} a new connection {service} for each request",
            who(tally.owner.as_ref())
        );
        let finding = Finding::new(
            if short { Severity::Warning } else { Severity::Info },
            active,
            title,
        )
        .evidence(now.then(|| format!("it opens {} connections per second", show::number(per_s))))
        .evidence(usage.filter(|_| tally.time_wait > 0).map(|(ports, usage)| {
            format!(
                "this host has {} in TIME_WAIT, and {}% of the {} local ports toward \
                         that peer are in use",
                show::plural(tally.time_wait, "socket"),
                show::number(usage.used_pct),
                show::count(*ports)
            )
        }))
        .subject(Subject::service(service, tally.owner.as_ref()))
        .fix(text!(
            "Reuse connections: turn on HTTP keep-alive or a connection pool in the client. Until \
             then, {} shows the highest rate that the local ports allow",
            look!(Examined, "netdoc portcalc")
        ))
        .fixes(own_setting(tally.owner.as_ref(), Setting::ReuseConnections, 0));
        Some(finding)
    };
    Ok(peers.into_iter().filter_map(judge_peer).collect())
}

fn same_peer(_: &Window, cause: &Finding, effect: &Finding) -> bool {
    covers(cause, effect, |source, hit| source.peer.is_some() && source.peer == hit.peer)
}
