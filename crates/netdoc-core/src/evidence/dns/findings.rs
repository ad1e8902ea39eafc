//! The checks of `netdoc dns`.
#![expect(clippy::unnecessary_wraps, reason = "every check has one type")]

use std::net::IpAddr;
use std::time::Duration;

use super::{DESCRIPTIONS, Evidence, Gap, ServerLookup};
use crate::Known;
use crate::finding::{Description, Diagnosis, Finding, Severity, Skipped, Subject};
use crate::util::units::show;

/// Time lost to the search list that a user would notice on every connection.
const NOTICEABLE: Duration = Duration::from_millis(50);

type Check = fn(&Evidence) -> Known<Vec<Finding>>;

const CHECKS: [Check; DESCRIPTIONS.len()] = [
    not_consulted,
    hosts_override,
    server_down,
    slow_search_list,
    servers_disagree,
    lines_ignored,
    query_dropped,
    search_list_broken,
];

pub fn judge(evidence: &Evidence) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    for (check, &Description { id, .. }) in CHECKS.iter().zip(&DESCRIPTIONS) {
        match check(evidence) {
            Ok(findings) => {
                diagnosis.checks += 1;
                diagnosis
                    .findings
                    .extend(findings.into_iter().map(|finding| Finding { id, ..finding }));
            }
            Err(missing) => diagnosis.skipped.push(Skipped { id, reason: missing.to_string() }),
        }
    }
    diagnosis.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    diagnosis
}

fn about(server: &ServerLookup) -> Subject {
    Subject { peer: Some(server.server), ..Subject::default() }
}

fn not_consulted(evidence: &Evidence) -> Known<Vec<Finding>> {
    let (order, name) = (evidence.name_service.as_ref()?, &evidence.name);
    if order.gate(name).is_some() || !order.asks_dns() && evidence.is_in_hosts() {
        // Only a lookup shows whether the source before DNS has the name.
        evidence.system.as_ref()?;
    }
    let misses_the_answer = evidence.dns_answer().is_some() && !evidence.agrees();
    let (title, fix) = match order.gate(name) {
        _ if evidence.comes_from_hosts() && order.asks_dns() => return Ok(Vec::new()),
        None if !order.asks_dns() && (misses_the_answer || evidence.programs_fail()) => (
            "programs never ask DNS: nsswitch.conf does not list it".to_owned(),
            format!("in /etc/nsswitch.conf, make the line `hosts: {} dns`", order.line),
        ),
        Some(gate) if misses_the_answer => (
            if gate.starts_with("mdns") {
                format!("programs ask only mDNS for {name}, and never DNS")
            } else {
                format!("the lookup ends at '{gate}', before DNS is asked")
            },
            format!(
                "in /etc/nsswitch.conf, remove the action in brackets after {gate}, or put dns \
                 before it"
            ),
        ),
        _ => return Ok(Vec::new()),
    };
    let finding = Finding::new(evidence.severity(), Some(true), title)
        .evidence(format!("nsswitch.conf has hosts: {}", order.line))
        .evidence(evidence.dns_says());
    Ok(vec![finding.fix(fix)])
}

fn hosts_override(evidence: &Evidence) -> Known<Vec<Finding>> {
    let entries = evidence.hosts.as_ref()?;
    let Some((_, query)) = evidence.dns_answer() else { return Ok(Vec::new()) };
    if !entries.is_empty() {
        evidence.system.as_ref()?;
    }
    let overriding: Vec<_> = entries
        .iter()
        .filter(|entry| {
            evidence.system_addresses().contains(&entry.address)
                && !query.addresses().contains(&entry.address)
        })
        // Every host has these lines, and some servers answer for the name with one family only.
        .filter(|entry| {
            !(entry.address.is_loopback() && query.addresses().iter().all(IpAddr::is_loopback))
        })
        .collect();
    let Some(first) = overriding.first() else { return Ok(Vec::new()) };
    let title =
        format!("/etc/hosts sends {} to {}, and DNS does not", evidence.name, first.address);
    let finding = Finding::new(Severity::Warning, Some(true), title)
        .evidence_lines(
            overriding
                .iter()
                .take(4)
                .map(|entry| format!("line {} of /etc/hosts has {}", entry.line, entry.address)),
        )
        .evidence(evidence.dns_says())
        .fix(format!("remove the name from line {} of /etc/hosts, unless it is meant", first.line));
    Ok(vec![finding])
}

fn server_down(evidence: &Evidence) -> Known<Vec<Finding>> {
    let first_working = evidence.servers.iter().position(ServerLookup::works);
    let finding = |(place, server): (usize, &ServerLookup)| {
        let query = server.decisive(&evidence.name)?;
        // A server need not serve a name that the hosts file has.
        if server.works() || query.response.is_ok() && evidence.comes_from_hosts() {
            return too_slow(evidence, server, query.rtt?);
        }
        let address = server.server.ip();
        let is_asked =
            evidence.resolv_conf.rotate || first_working.is_none_or(|working| place < working);
        let title = match &query.response {
            Ok(response) => format!("DNS server {address} answers {}", response.rcode),
            Err(_) => format!("DNS server {address} does not answer"),
        };
        let effect = match first_working {
            None => "no configured server works".to_owned(),
            Some(_) if is_asked => {
                let waited = evidence.programs_waited().map(|waited| format!("; {waited}"));
                format!("it is asked before one that works{}", waited.unwrap_or_default())
            }
            Some(_) => {
                "it is only a spare now, so nothing would take over from the first".to_owned()
            }
        };
        let fix = match (first_working, query.outcome()) {
            (None, "SERVFAIL") => "try another name: if that works, the fault is in this name's \
                                   zone or its DNSSEC"
                .to_owned(),
            (None, _) if evidence.resolv_conf.servers.is_empty() => {
                "/etc/resolv.conf names no usable server: add a `nameserver` line".to_owned()
            }
            (None, _) => format!(
                "check the way with `netdoc udp {address} 53`, or name another server in \
                 /etc/resolv.conf"
            ),
            (Some(working), _) if is_asked => format!(
                "in /etc/resolv.conf, remove it or put {} first",
                evidence.servers[working].server.ip()
            ),
            (Some(_), _) => "repair it, or replace it in /etc/resolv.conf".to_owned(),
        };
        let severity =
            if first_working.is_none() { evidence.severity() } else { Severity::Warning };
        Some(
            Finding::new(severity, Some(true), title)
                .evidence(format!(
                    "{}: {} after {}",
                    query.name,
                    query.outcome(),
                    show::duration(query.took)
                ))
                .evidence(effect)
                .subject(about(server))
                .fix(fix),
        )
    };
    Ok(evidence.servers.iter().enumerate().filter_map(finding).collect())
}

fn slow_search_list(evidence: &Evidence) -> Known<Vec<Finding>> {
    let Some((server, hit)) = evidence.dns_answer().filter(|_| !evidence.comes_from_hosts()) else {
        return Ok(Vec::new());
    };
    let misses = &server.queries[..server.queries.len() - 1];
    if evidence.programs_fail() && misses.iter().any(|query| !query.is_served()) {
        return Ok(Vec::new());
    }
    let wasted: Duration = misses.iter().map(|query| query.took).sum();
    let was_complete = hit.name == evidence.name && evidence.name.contains('.');
    if misses.len() < if was_complete { 1 } else { 2 } && wasted < NOTICEABLE {
        return Ok(Vec::new());
    }
    let title = format!(
        "each lookup first spends {} on {}",
        show::duration(wasted),
        show::plural(misses.len() as u64, "wrong name")
    );
    let conf = &evidence.resolv_conf;
    let dots = evidence.name.matches('.').count();
    let severity = if wasted < NOTICEABLE { Severity::Info } else { evidence.severity() };
    let finding = Finding::new(severity, Some(true), title)
        .evidence_lines(misses.iter().take(8).map(|query| {
            format!("{}: {} after {}", query.name, query.outcome(), show::duration(query.took))
        }))
        .evidence(format!(
            "ndots is {}, and {} has {}",
            conf.ndots,
            evidence.name,
            show::plural(dots as u64, "dot")
        ))
        .subject(about(server))
        .fix(format!("use the full name with a dot at its end: {}.", hit.name))
        .fix(if was_complete {
            format!(
                "or set `options ndots:{dots}` in /etc/resolv.conf; in Kubernetes, in the pod's \
                 dnsConfig"
            )
        } else {
            "or move its domain to the front of the search line in /etc/resolv.conf".to_owned()
        });
    Ok(vec![finding])
}

fn servers_disagree(evidence: &Evidence) -> Known<Vec<Finding>> {
    let Some((knows, hit)) = evidence.dns_answer() else { return Ok(Vec::new()) };
    let denies = |server: &&ServerLookup| {
        server.hit().is_none()
            && server.queries.iter().any(|query| query.name == hit.name && query.is_served())
    };
    let finding = evidence.servers.iter().find(denies).map(|denies| {
        let title = format!(
            "{} denies {}, which {} knows",
            denies.server.ip(),
            hit.name,
            knows.server.ip()
        );
        let has_router = evidence.name_service.as_ref().is_ok_and(|order| order.has("resolve"));
        Finding::new(evidence.severity(), Some(true), title)
            .evidence(evidence.dns_says())
            .evidence(
                "the resolver goes on to the next server after a failure, but not after a denial"
                    .to_owned(),
            )
            .subject(about(denies))
            .fix(format!(
                "remove {} from /etc/resolv.conf, or have it forward this zone",
                denies.server.ip()
            ))
            .fix_if(has_router, "or give each interface its domains with `resolvectl domain`")
    });
    Ok(finding.into_iter().collect())
}

fn lines_ignored(evidence: &Evidence) -> Known<Vec<Finding>> {
    let ignored = &evidence.resolv_conf.ignored;
    let severity = if evidence.programs_fail() { Severity::Warning } else { Severity::Info };
    let finding = Finding::new(severity, Some(true), "programs ignore part of /etc/resolv.conf")
        .evidence_lines(ignored.iter().take(8).cloned())
        .fix("correct or remove those lines, and save the file as plain ASCII with Unix line ends");
    Ok((!ignored.is_empty()).then_some(finding).into_iter().collect())
}

fn too_slow(evidence: &Evidence, server: &ServerLookup, rtt: Duration) -> Option<Finding> {
    let timeout = evidence.resolv_conf.timeout;
    let title =
        format!("DNS server {} answers only after {}", server.server.ip(), show::duration(rtt));
    let finding = Finding::new(evidence.severity(), Some(true), title)
        .evidence(format!("the resolver's timeout is {}", show::duration(timeout)))
        .subject(about(server))
        .fix(format!("`netdoc ping {}` tells a slow path from a slow server", server.server.ip()));
    (rtt >= timeout).then_some(finding)
}

fn query_dropped(evidence: &Evidence) -> Known<Vec<Finding>> {
    let finding = |server: &ServerLookup| {
        let (gap, query) = server.queries.iter().find_map(|query| Some((query.gap?, query)))?;
        let address = server.server.ip();
        let (title, fix) = match gap {
            Gap::Unanswered(kind) => (
                format!("{address} answers, but not the {kind} question for {}", query.name),
                "find the firewall or forwarder that drops it. If only pairs of questions fail, \
                 `options single-request-reopen` helps"
                    .into(),
            ),
            Gap::NoTcp => (
                format!(
                    "the answer for {} needs TCP, which does not get through to {address}",
                    query.name
                ),
                format!("allow TCP port 53; `netdoc ping --tcp 53 {address}` shows whether it is"),
            ),
        };

        Some(
            Finding::new(evidence.severity(), Some(true), title)
                .evidence(evidence.programs_waited())
                .subject(about(server))
                .fix(fix),
        )
    };
    Ok(evidence.servers.iter().filter_map(finding).collect())
}

fn search_list_broken(evidence: &Evidence) -> Known<Vec<Finding>> {
    let has_failure = |server: &ServerLookup| server.queries.iter().any(|query| !query.is_served());
    if evidence.dns_answer().is_some_and(|(server, _)| has_failure(server)) {
        evidence.system.as_ref()?;
    }
    let finding =
        evidence.dns_answer().filter(|_| evidence.programs_fail()).and_then(|(server, hit)| {
            let failed = server.queries.iter().find(|query| !query.is_served())?;
            let title = format!("the search ends at {}, before {} is tried", failed.name, hit.name);
            let finding = Finding::new(Severity::Critical, Some(true), title)
                .evidence(format!(
                    "{}: {} from {}",
                    failed.name,
                    failed.outcome(),
                    server.server.ip()
                ))
                .evidence(evidence.dns_says())
                .subject(about(server))
                .fix("in /etc/resolv.conf, take its domain off the search line or put it last");
            Some(finding.fix(format!("or use the full name with a dot at its end: {}.", hit.name)))
        });
    Ok(finding.into_iter().collect())
}
