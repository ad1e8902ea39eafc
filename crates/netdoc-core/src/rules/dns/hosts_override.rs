use crate::analysis::check::{ending_words, later_failure};
use crate::detect::prelude::*;
use crate::evidence::dns::HostsEntry;

pub(crate) static RULE: Rule = Rule {
    cause: "/etc/hosts gives programs a different address for the name than DNS does.",
    fires_when: "Programs get the address from a line in /etc/hosts, and a DNS server answers \
                 with other addresses. In `netdoc check`, it is reported when the address from \
                 /etc/hosts fails.",
    remedy: "Remove or correct the line.",
    detectors: &[&on(given::<NameLookup>(), in_lookup), &on(WithCauses, in_check)],
    ..Rule::DEFAULT
};

struct Override<'a> {
    name: &'a str,
    entry: HostsEntry,
    fails_check: bool,
    /// Why the address fails, if the one from DNS fails too.
    if_intended: Option<&'a Finding>,
}

impl Fault for Override<'_> {
    fn harm(&self) -> Harm {
        Harm::blocks_if(self.fails_check)
    }

    fn title(&self) -> String {
        let link = if self.fails_check { "where the check fails, and" } else { "but" };
        let (name, address) = (self.name, self.entry.address);
        format!("/etc/hosts maps {name} to {address}, {link} DNS has a different address")
    }

    fn fixes(&self) -> Vec<Text> {
        let line = self.entry.line;
        lines![
            format!(
                "Remove the name from line {line} of /etc/hosts, unless that address is intended"
            ),
            self.if_intended.and_then(|cause| cause.fix.first().cloned()).map(|fix| text!(
                "If the address in /etc/hosts is the right one, repair the connection to it. {}",
                fix
            ))
        ]
    }
}

fn in_lookup(lookup: &NameLookup) -> Known<Option<Finding>> {
    let entries = lookup.hosts.as_ref()?;
    let Some((_, query)) = lookup.dns_answer() else { return Ok(None) };
    if !entries.is_empty() {
        lookup.system.as_ref()?;
    }
    // Every host has lines for loopback, and some servers answer for those with one family only.
    let overrides = |HostsEntry { address, .. }: &&HostsEntry| {
        lookup.system_addresses().contains(address)
            && !query.addresses().contains(address)
            && !(address.is_loopback() && query.addresses().iter().all(IpAddr::is_loopback))
    };
    let Some(entry) = entries.iter().find(overrides).copied() else { return Ok(None) };
    let line =
        |entry: &HostsEntry| format!("line {} of /etc/hosts has {}", entry.line, entry.address);
    let finding = Override { name: &lookup.name, entry, fails_check: false, if_intended: None }
        .seen(Some(true))
        .evidence_lines(entries.iter().filter(overrides).take(4).map(line));
    Ok(Some(finding.evidence(lookup.dns_says())))
}

fn in_check(&Causes { check, of_connect, .. }: &Causes<'_>) -> Option<Finding> {
    let Failure::HostsFile = check.fault()? else { return None };
    let (name, by_dns) = (check.name.as_ref()?, check.visit_by_dns.as_ref()?);
    let (to, cause) = (
        check.visit.attempts.first()?.to,
        of_connect.filter(|_| check.visit.connected().is_none()),
    );
    let with_dns = match by_dns.connected().map(|attempt| attempt.to) {
        _ if !by_dns.has_failed() => "the same check works with the address from DNS".to_owned(),
        Some(to) => format!(
            "the address from DNS, {to}, accepts the connection, but {}",
            later_failure(&by_dns.exchange)
        ),
        None => {
            format!("the address from DNS fails too: {}", ending_words(by_dns.attempts.first()?))
        }
    };
    let later =
        format!("{to} accepts the connection, but {}", later_failure(&check.visit.exchange));
    let entry = HostsEntry { line: name.hosts_line?, address: to.ip() };
    let if_intended = cause.filter(|_| by_dns.has_failed());
    let finding = Override { name: &name.name, entry, fails_check: true, if_intended }
        .seen(Some(true))
        .evidence(cause.map_or(&later, |cause| &cause.title))
        .evidence(name.lookup.as_ref()?.dns_says());
    Some(finding.evidence(with_dns).subject(Subject::peer(to)))
}
