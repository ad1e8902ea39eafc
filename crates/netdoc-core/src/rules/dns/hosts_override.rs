use std::net::IpAddr;

use crate::evidence::dns::NameLookup;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The hosts file gives programs another address than DNS has.",
    fires_when: "Programs get the address of a line in /etc/hosts, and a server answers with \
                 others.",
    remedy: "Remove or correct the line.",
    detectors: &[Detector::Dns(in_lookup)],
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
    let title = format!("/etc/hosts sends {} to {}, and DNS does not", lookup.name, first.address);
    let finding = Finding::new(Severity::Warning, Some(true), title)
        .evidence_lines(
            overriding
                .iter()
                .take(4)
                .map(|entry| format!("line {} of /etc/hosts has {}", entry.line, entry.address)),
        )
        .evidence(lookup.dns_says())
        .fix(format!("remove the name from line {} of /etc/hosts, unless it is meant", first.line));
    Ok(vec![finding])
}
