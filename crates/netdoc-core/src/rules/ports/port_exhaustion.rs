use std::net::IpAddr;
use std::time::Duration;

use crate::analysis::ports::{Budget, Demand, Destination, Pool};
use crate::evidence::probes::LoadResult;
use crate::evidence::socket::TIME_WAIT;
use crate::evidence::tcp_summary::{PortUse, Service};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Local ports run out, toward one destination or in the pool that bound sockets \
            share.",
    fires_when: "80% of the usable range is taken. TIME_WAIT counts only on the side that \
                 connected, and not if tcp_tw_reuse frees it. No counter shows this.",
    remedy: "Reuse connections. Else tcp_tw_reuse=1, a wider range or more addresses; \
             IP_BIND_ADDRESS_NO_PORT if the program binds first.",
    detectors: &[
        Detector::PortDemand(in_demand),
        Detector::Host(&[Command::Conns, Command::Portcalc], on_host),
        Detector::Load(in_load),
    ],
    ..Rule::DEFAULT
};

const NEARLY_OUT: f64 = 0.8;
/// Ports are freed and taken while we count, and the kernel's scan can miss one.
const OUT: f64 = 0.95;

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
            "{} of {} ports are bound, and connect() passes over those",
            show::count(budget.bound),
            show::count(all)
        ))
        .subject(Subject::process(summary.services.top_binder()))
        .evidence(summary.services.top_binder().map(|owner| format!("{owner} has bound the most")))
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

fn in_load(load: &LoadResult) -> Option<Finding> {
    let (host, connected, is_short) = (load.out_of_ports.as_ref()?, load.connected, load.is_short);
    let title =
        format!("the load ran out of local ports after {}", show::plural(connected, "connection"));
    let budget = Pool::of(host).ok().map(|pool| pool.budget());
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
                "with TIME_WAIT, that sustains {} new connections a second",
                show::number(budget.per_destination_per_s())
            )
        }))
        .fix_if(is_short, "Reuse connections, or set `sysctl -w net.ipv4.tcp_tw_reuse=1`")
        .fix("Give more addresses with --source, or widen net.ipv4.ip_local_port_range");
    Some(finding)
}

/// A rate that does not fit is a fault that has yet to happen.
fn in_demand(budget: &Budget, demand: &Demand) -> Option<Finding> {
    let after = show::duration(Duration::try_from_secs_f64(demand.exhausted_after_s?).ok()?);
    let rate = show::number(demand.rate_per_s);
    let title = format!("{rate} a second does not fit: ports run out after {after}");
    let finding = Finding::new(Severity::Warning, None, title).evidence(format!(
        "it needs {} ports toward each destination, and there are {}",
        show::count(demand.ports_needed),
        show::count(budget.ports())
    ));
    Some(demand.remedies.iter().fold(finding, Finding::fix))
}
