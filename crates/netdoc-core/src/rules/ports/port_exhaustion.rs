use std::net::IpAddr;
use std::time::Duration;

use crate::analysis::check::ConnectCause;
use crate::analysis::ports::{Budget, Demand, Destination, Pool, USUAL_LOWEST_PORT};
use crate::evidence::probes::LoadResult;
use crate::evidence::socket::TIME_WAIT;
use crate::evidence::tcp_summary::{PortUse, Service};
use crate::rules::failed_connect::FailedConnect;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Local ports run out, either toward one destination or in the pool that all bound \
            sockets share.",
    fires_when: "80% of the usable port range is in use. Sockets in TIME_WAIT count only on the \
                 side that connected, and not if tcp_tw_reuse is freeing their ports (TWRecycled \
                 rises). No kernel counter shows the failed connections. In pasted text, it \
                 is reported when a program logs EADDRNOTAVAIL, or when the number of sockets in \
                 TIME_WAIT is about the size of the port range.",
    remedy: "Reuse connections. If you cannot, set tcp_tw_reuse=1, widen the port range or add \
             addresses. If the program binds before it connects, set IP_BIND_ADDRESS_NO_PORT.",
    detectors: &[
        Detector::PortDemand(in_demand),
        Detector::Host(&[Command::Conns, Command::Portcalc], on_host),
        Detector::Load(in_load),
        Detector::Pasted(&[Command::Portcalc], in_state_counts),
        Detector::Pasted(&[Command::Portcalc], in_program_log),
        Detector::Connect(in_connect),
    ],
    ..Rule::DEFAULT
};

const NEARLY_OUT: f64 = 0.8;
/// Ports are freed and taken while we count, and the kernel's scan can miss one.
const OUT: f64 = 0.95;

fn severity(used: impl Into<f64>, ports: u32) -> Option<(Severity, &'static str)> {
    let (used, ports) = (used.into(), f64::from(ports));
    match used / ports.max(1.0) {
        share if share >= OUT || used > 1.0 && used + 1.0 >= ports => {
            Some((Severity::Critical, "have run out"))
        }
        share if share >= NEARLY_OUT => Some((Severity::Warning, "are running out")),
        _ => None,
    }
}

fn widen(pool: &Pool) -> Option<Text> {
    pool.kept.widen(pool.range, USUAL_LOWEST_PORT).map(|wider| wider.advice())
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let (summary, pool) = (window.now.tcp.as_ref()?, Pool::of(&window.now)?);
    let destinations = pool.destinations(&window.now)?;
    let mut sources: Vec<_> = summary.sources.iter().collect();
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
            "{} of {} ports are bound, and connect() cannot use a bound port",
            show::count(budget.bound),
            show::count(all)
        ))
        .subject(Subject::process(summary.services.top_binder()))
        .evidence(
            summary.services.top_binder().map(|owner| format!("{owner} has bound the most ports")),
        )
        .fix("Change the program to close the sockets that it has bound and does not use");
        return Ok(vec![finding.fixes(widen(&pool))]);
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
                        "{} of {} ports are in use; each UDP socket needs a port of its own, \
                         whatever its peer is",
                        show::count(used),
                        show::count(all)
                    ))
                    .fix(text!(
                        "Find the process that holds the ports: {}",
                        look!(Examined, "netdoc conns -u --group-by process")
                    ));
            finding.fixes(widen(&pool))
        }));
    }
    Ok(findings)
}

fn toward(window: &Window, pool: &Pool, ports: u32, destination: &Destination) -> Option<Finding> {
    let Destination { source, peer, used, time_wait, time_wait_reusable, owner, .. } = destination;
    let despite_reuse = destination.used_despite_reuse(window, pool.reuse);
    let (mut severity, how) = severity(despite_reuse.unwrap_or(f64::from(*used)), ports)?;
    let mostly_time_wait = time_wait * 2 > *used;
    let reuse_is_unproven = mostly_time_wait && *time_wait_reusable && despite_reuse.is_none();
    let title = if reuse_is_unproven {
        // The load may have ended a moment ago.
        severity = Severity::Warning;
        format!(
            "local ports toward {peer} are in TIME_WAIT, and netdoc did not see them being reused"
        )
    } else {
        format!("local ports toward {peer} {how}")
    };
    let ceiling = show::number(f64::from(ports) / TIME_WAIT.as_secs_f64());
    let mut finding = Finding::new(severity, window.ongoing(), title)
        .evidence(format!(
            "{} of {} ports on {source} are in use, and {} of them are in TIME_WAIT",
            show::count(*used),
            show::count(ports),
            show::count(*time_wait)
        ))
        .evidence(
            owner.as_ref().map(|owner| format!("{owner} has connections to this destination")),
        )
        .subject(Subject::service(Service::Outbound(*peer), owner.as_ref()));
    if mostly_time_wait {
        let limit = match despite_reuse {
            Some(_) => "tcp_tw_reuse works, but connections are opened faster than it frees ports"
                .to_owned(),
            None => format!(
                "unless ports in TIME_WAIT are reused, the range allows {ceiling} new \
                 connections per second, and further ones fail with EADDRNOTAVAIL"
            ),
        };
        finding = finding
            .evidence(limit)
            .evidence(reuse_settings(pool))
            .fix(REUSE_CONNECTIONS)
            .fixes(own_setting(owner.as_ref(), Setting::ReuseConnections, 0))
            .fixes(enable_reuse(pool, source.is_loopback()));
    }
    let finding = finding
        .fix_if(
            reuse_is_unproven,
            "Check that net.ipv4.tcp_timestamps is 1 on the peer, because tcp_tw_reuse needs the \
             peer's TCP timestamps",
        )
        .fix_if(
            reuse_is_unproven,
            "If the program binds before it connects, set IP_BIND_ADDRESS_NO_PORT before bind(). \
             Without that, tcp_tw_reuse does not apply to it",
        )
        .fixes(widen(pool));
    Some(finding.fix(
        "Spread the connections over more source addresses, or over more addresses or ports of \
         the server",
    ))
}

fn reuse_settings(pool: &Pool) -> Option<String> {
    let hindrance = match (pool.reuse.mode?, pool.reuse.lacks_timestamps) {
        (1 | 2, true) => ", but tcp_timestamps is 0, and reuse needs timestamps",
        (2, false) => ", which reuses ports on loopback only",
        _ => "",
    };
    Some(format!("tcp_tw_reuse is {}{hindrance}", pool.reuse.mode?))
}

fn enable_reuse(pool: &Pool, is_loopback: bool) -> Option<Text> {
    let delay = if pool.reuse.lacks_timestamps {
        " Ports that are already in TIME_WAIT stay in use for up to a minute."
    } else {
        ""
    };
    Some(text!(
        "Let new connections take over ports in TIME_WAIT: {}.{delay} This does not help if the \
         peer sends no TCP timestamps, or if the program binds before it connects",
        pool.reuse.command(is_loopback)?
    ))
}

/// Finds a program that binds before it connects. The kernel does not say whether a socket called
/// `bind`, but `connect` alone would use some port for two destinations long before the range fills.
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
        "{} of {} ports are in use, and {} of them are in TIME_WAIT",
        show::count(distinct),
        show::count(available),
        show::count(ports.time_wait)
    ))
    .evidence(format!(
        "almost no port is used for more than one of the {}, so all destinations share one pool \
         of ports",
        show::plural(own.len() as u64, "destination")
    ))
    .subjects(
        own.iter().map(|destination| Subject::service(Service::Outbound(destination.peer), owner)),
    )
    .fix(
        "Set IP_BIND_ADDRESS_NO_PORT before bind(), or do not bind. Each destination can then \
         use the whole port range",
    );
    Some(finding.fixes(widen(pool)))
}

fn in_load(load: &LoadResult) -> Option<Finding> {
    let (host, connected, is_short) = (load.out_of_ports.as_ref()?, load.connected, load.is_short);
    let title =
        format!("the load ran out of local ports after {}", show::plural(connected, "connection"));
    let pool = Pool::of(host).ok();
    let budget = pool.as_ref().map(Pool::budget);
    let finding = Finding::new(Severity::Critical, Some(true), title)
        .evidence("connect failed with EADDRNOTAVAIL".to_owned())
        .evidence(budget.as_ref().map(|budget| {
            format!(
                "each source address has {} ports toward one destination",
                show::count(budget.ports())
            )
        }))
        .evidence(budget.filter(|_| is_short).map(|budget| {
            format!(
                "because closed connections keep their port in TIME_WAIT, that allows {} new \
                 connections per second",
                show::number(budget.per_destination_per_s())
            )
        }))
        .fix_if(is_short, "Reuse connections: leave out --short")
        .fixes(pool.as_ref().filter(|_| is_short).and_then(|pool| enable_reuse(pool, false)))
        .fix("Add more source addresses with --source")
        .fixes(pool.as_ref().and_then(widen));
    Some(finding)
}

/// Warns about a planned rate of connections that would use up the ports.
fn in_demand(budget: &Budget, demand: &Demand) -> Option<Finding> {
    let after = show::duration(Duration::try_from_secs_f64(demand.exhausted_after_s?).ok()?);
    let rate = show::number(demand.rate_per_s);
    let title = format!(
        "a rate of {rate} connections per second does not fit: local ports run out after {after}"
    );
    let finding = Finding::new(Severity::Warning, None, title).evidence(format!(
        "that rate needs {} ports toward each destination, and {} are available",
        show::count(demand.ports_needed),
        show::count(budget.ports())
    ));
    let assumption = (budget.time_wait_share >= 1.0).then(|| {
        "this assumes that the client closes first; if the server closes first, the client's \
         port is free at once"
            .to_owned()
    });
    Some(finding.evidence(assumption).fixes(demand.remedies.clone()))
}

const REUSE_CONNECTIONS: &str = "Reuse connections: turn on HTTP keep-alive or a connection pool \
                                 in the client";

fn confirm_on_host() -> Text {
    text!(
        "Run {} on that host to confirm this, and to see what else would help",
        look!(Examined, "netdoc portcalc")
    )
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::NoFreePort])?;
    let is_ipv6 = logged.details().address.as_ref().is_some_and(|address| address.starts_with('['));
    let title = format!("local ports{} have probably run out", logged.addresses_after("toward"));
    let finding = logged
        .finding(Severity::Warning, title, "that it could not get a local address")
        .fix_if(
            is_ipv6,
            text!("First check that the host has a global IPv6 address, with {}. Without one, connect() \
             fails with the same error", look!(Examined, "ip -6 addr")),
        )
        .fix(confirm_on_host())
        .fix(REUSE_CONNECTIONS)
        .fixes(own_setting(logged.details().owner.as_ref(), Setting::ReuseConnections, 0));
    Some(vec![finding])
}

/// A count of sockets does not show their destinations. But if it equals the size of the port
/// range, the range is probably what limits it.
fn in_state_counts(window: &Window) -> Option<Vec<Finding>> {
    const USUAL_PORTS: u32 = 28_232;
    let waiting = window.now.excerpts.sockets_in(crate::evidence::socket::State::TimeWait)?;
    let known = Pool::of(&window.now).ok().map(|pool| pool.budget().ports());
    let ports = known.unwrap_or(USUAL_PORTS);
    let severity = match waiting as f64 / f64::from(ports.max(1)) {
        share if share < NEARLY_OUT => return Some(Vec::new()),
        share if (OUT..=1.03).contains(&share) => Severity::Warning,
        _ => Severity::Info,
    };
    let title = if severity == Severity::Warning {
        "local ports have probably run out"
    } else {
        "local ports may be running out"
    };
    let finding = Finding::new(severity, None, title)
        .evidence(format!(
            "the host has {} in TIME_WAIT, and {} has {} ports",
            show::plural(waiting, "socket"),
            if known.is_some() { "the port range" } else { "the usual port range" },
            show::count(ports)
        ))
        .evidence(
            "this matters only if this host opened those connections, all toward one \
             destination; on a server it is harmless"
                .to_owned(),
        );
    Some(vec![finding.fix(confirm_on_host()).fix(REUSE_CONNECTIONS)])
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::NoLocalPort = failed.cause else { return None };
    let finding = failed
        .finding(format!("local ports toward {} have run out", failed.to()))
        .evidence(
            "connect() fails with EADDRNOTAVAIL, though there is a route and a source address"
                .to_owned(),
        )
        .fix(text!(
            "Run {} to see which process holds the ports, and which change would give more",
            look!(Examined, "netdoc portcalc")
        ));
    Some(finding)
}
