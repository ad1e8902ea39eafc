use crate::evidence::conntrack::{NatPool, TrackedFlows};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Source NAT has no port left toward one destination, so new connections to it are \
            dropped.",
    fires_when: "90% of the ports of one NAT address are in use toward one destination, and \
                 insert_failed rises. It is also reported when open connections use all of the ports.",
    remedy: "Give the NAT rule more ports or more addresses, or have the clients reuse their \
             connections.",
    detectors: &[Detector::Live(&[Command::Drops, Command::Portcalc], on_host)],
    ..Rule::DEFAULT
};

/// The kernel gives up after 128 tries, so it fails before the last port is taken.
const FULL_SHARE: f64 = 0.9;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let Some(flows) = window.tracked_flows.as_ref()? else { return Ok(Vec::new()) };
    if flows.nat_pools.iter().all(|pool| pool.used_share() < FULL_SHARE) {
        return Ok(Vec::new());
    }
    let failed = window.counter("ConntrackInsertFailed")?;
    // A recent kernel reuses the port of a closed connection.
    let is_exhausted = |pool: &&NatPool| {
        pool.used_share() >= FULL_SHARE && failed.is_rising()
            || pool.used.saturating_sub(pool.time_wait) >= pool.ports() && failed.total > 0
    };
    Ok(flows
        .nat_pools
        .iter()
        .filter(is_exhausted)
        .map(|pool| describe(window, flows, pool, failed))
        .collect())
}

fn describe(window: &Window, flows: &TrackedFlows, pool: &NatPool, failed: Reading) -> Finding {
    let severity = if failed.is_rising() { Severity::Critical } else { Severity::Warning };
    let sources = pool.sources.iter().take(5);
    let sources: Vec<String> = sources
        .map(|(source, count)| {
            format!("{} uses {}", flows.source_words(*source), show::count(*count))
        })
        .collect();
    let range = pool
        .range
        .map(|range| format!("; the NAT rule allows only ports {}-{}", range.low(), range.high()));
    let subject = |(source, _): &(_, u64)| Subject {
        local: Some((*source, 0).into()),
        ..Subject::peer(pool.destination)
    };
    let mut finding = Finding::new(
        severity,
        window.ongoing(),
        format!("source NAT has run out of ports toward {}", pool.destination),
    )
    .evidence(format!(
        "{} of {} {} ports of {} are in use{}",
        show::count(pool.used),
        show::count(pool.ports()),
        if pool.is_tcp { "TCP" } else { "UDP" },
        pool.address,
        range.unwrap_or_default()
    ))
    .evidence(format!("of those ports, {}", show::list(&sources)))
    .evidence((pool.time_wait > 0).then(|| {
        format!(
            "{} of those ports belong to connections that have closed",
            show::count(pool.time_wait)
        )
    }))
    .evidence(failed.describe("insert_failed"))
    .subjects(pool.sources.iter().map(subject))
    .fix_if(
        pool.range.is_some(),
        text!(
            "Widen the port range of the NAT rule, or remove the range from the rule. {} or {} \
             shows the rule",
            look!(Examined, "iptables-save -t nat"),
            look!(Examined, "nft list ruleset")
        ),
    )
    .fix(
        "Have the clients keep their connections open and reuse them, or give the NAT rule more \
         source addresses",
    )
    .fix_if(
        pool.time_wait * 2 > pool.used,
        text!(
            "To free the ports of closed connections sooner: {}. A server that still has such a \
             port in TIME_WAIT may then ignore the first SYN",
            sysctl::set("net.netfilter.nf_conntrack_tcp_timeout_time_wait", 10)
        ),
    );
    finding
        .affected
        .extend(pool.sources.iter().filter_map(|(source, _)| flows.names.get(source).cloned()));
    finding
}
