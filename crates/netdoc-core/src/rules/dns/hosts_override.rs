use std::net::IpAddr;

use crate::analysis::check::{Fault, ending_words, later_failure};
use crate::evidence::check::Check;
use crate::evidence::dns::NameLookup;
use crate::rules::failed_connect::FailedConnect;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "/etc/hosts gives programs a different address for the name than DNS does.",
    fires_when: "Programs get the address from a line in /etc/hosts, and a DNS server answers \
                 with other addresses. In `netdoc check`, it is reported when the address from \
                 /etc/hosts fails.",
    remedy: "Remove or correct the line.",
    detectors: &[Detector::Dns(in_lookup), Detector::Check(in_check)],
    ..Rule::DEFAULT
};

fn in_lookup(lookup: &NameLookup) -> Known<Vec<Finding>> {
    let entries = lookup.hosts.as_ref()?;
    let Some((_, query)) = lookup.dns_answer() else { return Ok(Vec::new()) };
    if !entries.is_empty() {
        lookup.system.as_ref()?;
    }
    let overriding: Vec<_> = entries
        .iter()
        .filter(|entry| {
            lookup.system_addresses().contains(&entry.address)
                && !query.addresses().contains(&entry.address)
        })
        // Every host has these lines, and some servers answer for the name with one family only.
        .filter(|entry| {
            !(entry.address.is_loopback() && query.addresses().iter().all(IpAddr::is_loopback))
        })
        .collect();
    let Some(first) = overriding.first() else { return Ok(Vec::new()) };
    let title = format!(
        "/etc/hosts maps {} to {}, but DNS has a different address",
        lookup.name, first.address
    );
    let finding = Finding::new(Severity::Warning, Some(true), title)
        .evidence_lines(
            overriding
                .iter()
                .take(4)
                .map(|entry| format!("line {} of /etc/hosts has {}", entry.line, entry.address)),
        )
        .evidence(lookup.dns_says())
        .fix(format!(
            "Remove the name from line {} of /etc/hosts, unless that address is intended",
            first.line
        ));
    Ok(vec![finding])
}

fn in_check(check: &Check) -> Known<Vec<Finding>> {
    Ok(stale_line(check).into_iter().collect())
}

fn stale_line(check: &Check) -> Option<Finding> {
    let Fault::HostsFile = check.fault()? else { return None };
    let (name, by_dns) = (check.name.as_ref()?, check.visit_by_dns.as_ref()?);
    let (line, from_file) = (name.hosts_line?, check.visit.attempts.first()?);
    let cause = match check.visit.fault()? {
        Fault::Connect(attempt) => FailedConnect::new(check, attempt).explained(),
        _ => None,
    };
    let with_dns = match by_dns.connected() {
        _ if !by_dns.has_failed() => "the same check works with the address from DNS".to_owned(),
        Some(attempt) => {
            format!(
                "the address from DNS, {}, accepts the connection, but {}",
                attempt.to,
                later_failure(&by_dns.exchange)
            )
        }
        None => {
            format!("the address from DNS fails too: {}", ending_words(by_dns.attempts.first()?))
        }
    };
    let title = format!(
        "/etc/hosts maps {} to {}, where the check fails, and DNS has a different address",
        name.name,
        from_file.to.ip()
    );
    let finding = Finding::new(Severity::Critical, Some(true), title)
        .evidence(cause.as_ref().map_or(
            format!(
                "{} accepts the connection, but {}",
                from_file.to,
                later_failure(&check.visit.exchange)
            ),
            |cause| cause.title.clone(),
        ))
        .evidence(name.lookup.as_ref()?.dns_says())
        .evidence(with_dns)
        .subject(Subject::peer(from_file.to))
        .fix(format!(
            "Remove the name from line {line} of /etc/hosts, unless that address is intended"
        ));
    let if_meant =
        cause.filter(|_| by_dns.has_failed()).and_then(|cause| cause.fix.into_iter().next());
    Some(finding.fixes(if_meant.map(|fix| {
        text!("If the address in /etc/hosts is the right one, repair the connection to it. {}", fix)
    })))
}
