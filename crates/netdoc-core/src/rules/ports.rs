//! Local ports, and the habits that use them up.

use std::net::IpAddr;

use super::judge::{Tolerance, counter_lines, judge, who};
use crate::Known;
use crate::analysis::ports::{Destination, Pool};
use crate::evidence::socket::TIME_WAIT;
use crate::evidence::tcp_summary::{PortUse, Service, Tally};
use crate::evidence::window::Window;
use crate::finding::{Finding, Severity, Subject};
use crate::util::units::show;

const NEARLY_OUT: f64 = 0.8;
/// Ports are freed and taken while we count, and the kernel's scan can miss one.
const OUT: f64 = 0.95;
/// Past half, `connect` scans a whole parity of ports in vain and gets slow.
const RUNNING_SHORT_PCT: f64 = 50.0;
/// Above health checks and metrics scrapes.
const RECONNECTS_PER_S: f64 = 5.0;
/// A handshake of TLS and one request take fewer.
const SEGMENTS_OF_ONE_REQUEST: u64 = 20;

fn severity(used: u32, ports: u32) -> Option<(Severity, &'static str)> {
    match f64::from(used) / f64::from(ports.max(1)) {
        share if share >= OUT || used > 1 && used + 1 >= ports => {
            Some((Severity::Critical, "have run out"))
        }
        share if share >= NEARLY_OUT => Some((Severity::Warning, "are running out")),
        _ => None,
    }
}

fn widen(pool: &Pool) -> Option<String> {
    (pool.range.size() < 50_000).then(|| {
        format!(
            "Widen the range, now {}: `sysctl -w net.ipv4.ip_local_port_range='10000 65535'`",
            pool.range
        )
    })
}

pub(super) fn exhaustion(window: &Window) -> Known<Vec<Finding>> {
    let (census, pool) = (window.now.tcp.as_ref()?, Pool::of(&window.now)?);
    let destinations = pool.destinations(&window.now)?;
    let mut sources: Vec<_> = census.sources.iter().collect();
    sources.sort_unstable_by_key(|&(source, _)| source);
    let mut findings: Vec<_> = sources
        .into_iter()
        .filter_map(|(source, ports)| shared_pool(window, &pool, *source, ports, &destinations))
        .collect();
    let all = pool.count(|_| true);
    let budget = pool.budget();
    if let Some((severity, how)) = severity(budget.bound, all) {
        let finding = Finding::new(
            severity,
            window.ongoing(),
            format!("local ports {how}, because sockets have bound them"),
        )
        .evidence(format!(
            "{} of {} ports are bound, and connect() passes over those",
            show::count(budget.bound),
            show::count(all)
        ))
        .subject(Subject::process(census.services.chief_binder()))
        .evidence(census.services.chief_binder().map(|owner| format!("{owner} has bound the most")))
        .fix("The program should close the sockets that it has bound and does not use");
        return Ok(vec![widen(&pool).into_iter().fold(finding, Finding::fix)]);
    }
    findings.extend(
        destinations
            .iter()
            .filter_map(|destination| toward(window, &pool, budget.ports(), destination)),
    );
    if let Ok(udp) = &window.now.udp {
        let used = pool.count(|port| udp.ports.contains(port));
        findings.extend(severity(used, all).map(|(severity, how)| {
            let finding =
                Finding::new(severity, window.ongoing(), format!("local UDP ports {how}"))
                    .evidence(format!(
                        "{} of {} are in use; each UDP socket takes one, whatever its peer",
                        show::count(used),
                        show::count(all)
                    ))
                    .fix("Find who holds them: `netdoc conns -u --group-by process`");
            widen(&pool).into_iter().fold(finding, Finding::fix)
        }));
    }
    Ok(findings)
}

fn toward(window: &Window, pool: &Pool, ports: u32, destination: &Destination) -> Option<Finding> {
    let Destination { source, peer, used, time_wait, time_wait_reusable, owner, .. } = destination;
    let (severity, how) =
        severity(if *time_wait_reusable { used - time_wait } else { *used }, ports)?;
    let mostly_time_wait = !time_wait_reusable && time_wait * 2 > *used;
    let ceiling = show::number(f64::from(ports) / TIME_WAIT.as_secs_f64());
    let finding =
        Finding::new(severity, window.ongoing(), format!("local ports toward {peer} {how}"))
            .evidence(format!(
                "{} of {} in use from {source}, {} of them in TIME_WAIT",
                show::count(*used),
                show::count(ports),
                show::count(*time_wait)
            ))
            .evidence(owner.as_ref().map(|owner| format!("{owner} has connections to it")))
            .evidence(mostly_time_wait.then(|| {
                format!(
                    "that caps new connections at {ceiling} a second; the rest fail with \
                     EADDRNOTAVAIL"
                )
            }))
            .subject(Subject::service(Service::Outbound(*peer), owner.as_ref()))
            .fix_if(
                mostly_time_wait,
                "Reuse connections: turn on keep-alive or a pool in the client",
            )
            .fix_if(
                mostly_time_wait,
                format!(
                    "Let new connections take over TIME_WAIT ports (tcp_tw_reuse is {}): `sysctl \
                     -w net.ipv4.tcp_tw_reuse=1`",
                    pool.reuse_mode
                ),
            );
    Some(
        widen(pool)
            .into_iter()
            .fold(finding, Finding::fix)
            .fix("Spread over more source addresses, or more addresses or ports of the server"),
    )
}

/// The kernel does not say whether a socket called `bind`. But `connect` alone would give some port
/// to two destinations long before the range was full.
fn shared_pool(
    window: &Window,
    pool: &Pool,
    source: IpAddr,
    ports: &PortUse,
    destinations: &[Destination],
) -> Option<Finding> {
    let own: Vec<_> =
        destinations.iter().filter(|destination| destination.source == source).collect();
    let distinct = pool.count(|port| ports.ports.contains(port));
    let unshared = ports.sockets <= distinct + distinct / 50;
    let spread = own
        .first()
        .is_some_and(|fullest| f64::from(fullest.used) < 0.75 * f64::from(ports.sockets));
    let available = pool.budget().ports();
    let (severity, how) = severity(distinct, available).filter(|_| unshared && spread)?;
    let owner = own.iter().find_map(|destination| destination.owner.as_ref());
    let finding = Finding::new(
        severity,
        window.ongoing(),
        format!("local ports of {source} {how}, because {} binds before it connects", who(owner)),
    )
    .evidence(format!(
        "{} of {} in use, {} of them in TIME_WAIT",
        show::count(distinct),
        show::count(available),
        show::count(ports.time_wait)
    ))
    .evidence(format!(
        "none serves two of its {}, so they all draw on one pool",
        show::plural(own.len() as u64, "destination")
    ))
    .subjects(
        own.iter().map(|destination| Subject::service(Service::Outbound(destination.peer), owner)),
    )
    .fix(
        "Set IP_BIND_ADDRESS_NO_PORT before bind(), or do not bind: each destination then has the \
         whole range",
    );
    Some(widen(pool).into_iter().fold(finding, Finding::fix))
}

pub(super) fn short_connections(window: &Window) -> Known<Vec<Finding>> {
    let outbound = |service: &Service| matches!(service, Service::Outbound(_));
    let mut peers =
        window.now.tcp.as_ref()?.merged(|group, _| Some(group.service).filter(outbound));
    let closing =
        window.closures.iter().flat_map(|closures| closures.ranked(|closed| closed.connections));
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
        let finding =
            Finding::new(if short { Severity::Warning } else { Severity::Info }, active, title)
                .evidence(now.then(|| format!("{} connections a second", show::number(per_s))))
                .evidence(usage.filter(|_| tally.time_wait > 0).map(|(ports, usage)| {
                    format!(
                        "{} in TIME_WAIT; {}% of the {} ports toward it are in use",
                        show::count(tally.time_wait),
                        show::number(usage.used_pct),
                        show::count(*ports)
                    )
                }))
                .subject(Subject::service(service, tally.owner.as_ref()))
                .fix(
                    "Reuse connections: turn on keep-alive or a pool in the client. `netdoc \
                     portcalc` shows the ceiling until then",
                );
        Some(finding)
    };
    Ok(peers.into_iter().filter_map(judge_peer).collect())
}

pub(super) fn time_wait_overflow(window: &Window) -> Known<Vec<Finding>> {
    const OVERFLOWS: &str = "TcpExtTCPTimeWaitOverflow";
    let opens = window.traffic(&["TcpActiveOpens", "TcpPassiveOpens"]);
    let tolerance = Tolerance { worst: Severity::Info, ..Tolerance::NONE };
    let Some(verdict) = judge(window.counter(OVERFLOWS)?, opens, tolerance) else {
        return Ok(Vec::new());
    };
    let limit = window.now.sysctl::<u64>("net.ipv4.tcp_max_tw_buckets").ok();
    let services = window.now.tcp.iter().flat_map(|census| {
        census.merged(|group, tally| (tally.time_wait > 0).then_some(group.service))
    });
    let fullest = services.max_by_key(|(_, tally)| tally.time_wait);
    let finding = verdict
        .finding(
            "the TIME_WAIT table is full, so closed connections skip that state",
            "the TIME_WAIT table has been full",
        )
        .evidence_lines(counter_lines(window, &[OVERFLOWS]))
        .evidence(limit.map(|limit| format!("tcp_max_tw_buckets is {limit}")))
        .evidence(
            fullest
                .as_ref()
                .map(|(service, tally)| format!("{} are {service}", show::count(tally.time_wait))),
        )
        .subjects(fullest.map(|(service, _)| Subject::service(service, window.owner_of(service))))
        .fix(format!(
            "No packet is lost, but a stray old segment could meet a new connection. Reuse \
             connections, or: `sysctl -w net.ipv4.tcp_max_tw_buckets={}`",
            limit.unwrap_or(0).saturating_mul(2).max(262_144)
        ));
    Ok(vec![finding])
}
