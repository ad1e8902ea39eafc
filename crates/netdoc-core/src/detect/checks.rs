//! Phrases and helpers that several rules of `netdoc check` share.

use std::time::Duration;

use super::prelude::*;
use super::{Evidence, diagnose};
use crate::advice::firewall;
use crate::analysis::check::Fault;
use crate::evidence::check::{Check, DnsBlocker, Exchange, Resolution, Retry};

/// A lookup that works is reported only if it takes this long.
const SLOW_LOOKUP: Duration = Duration::from_millis(500);
const DELAYS_LOOKUPS: [RuleId; 3] =
    [RuleId::DnsServerDown, RuleId::SlowSearchList, RuleId::DnsQueryDropped];

impl Check {
    pub(super) fn place(&self, is_outer: bool) -> &'static str {
        match (self.is_in_namespace, is_outer) {
            (false, _) => "this host",
            (true, true) => "the host",
            (true, false) => "the namespace",
        }
    }

    /// For a fault that showed after the connect.
    pub(super) fn finding(&self, title: impl Into<String>) -> Finding {
        Finding::new(Severity::Critical, Some(true), title)
            .subjects(self.visit.peer().map(Subject::peer))
    }
}

/// The finding of `netdoc dns` that says why the lookup failed or was slow.
pub(super) fn dns_cause(check: &Check, name: &Resolution) -> Option<Finding> {
    let lookup = name.lookup.as_ref()?;
    let is_cause = |finding: &Finding| match (&name.addresses, lookup.dns_answer()) {
        _ if finding.severity == Severity::Info => false,
        (Ok(_), _) => name.took >= SLOW_LOOKUP && DELAYS_LOOKUPS.contains(&finding.id),
        (Err(_), Some(_)) => true,
        // A second server that is down is not why the first one lacks the name.
        (Err(_), None) => finding.severity == Severity::Critical,
    };
    let evidence = Evidence { dns: Some(lookup), ..Evidence::default() };
    let finding = diagnose(evidence, Command::Dns).findings.into_iter().find(is_cause)?;
    let Some(DnsBlocker { blocker, is_outer }) =
        name.blocker.as_ref().filter(|_| finding.id == RuleId::DnsServerDown)
    else {
        return Some(finding);
    };
    let place = check.place(*is_outer);
    let fix = firewall::fixes(blocker, if *is_outer { ItsHost } else { Examined });
    Some(Finding { fix, ..finding }.evidence(format!(
        "the cause is on {place}: {} {}",
        blocker.rule,
        firewall::effect(blocker)
    )))
}

/// The detector that each DNS rule uses in a check. A check reports at most one DNS finding.
pub(super) fn in_lookup_of(check: &Check, id: RuleId) -> Known<Vec<Finding>> {
    let name = check
        .name
        .as_ref()
        .filter(|_| !matches!(check.fault(), Some(Fault::Proxy | Fault::HostsFile)));
    Ok(name
        .and_then(|name| dns_cause(check, name))
        .filter(|finding| finding.id == id)
        .into_iter()
        .collect())
}

/// The evidence lines for a connection that stalled.
pub(super) fn stall_lines(exchange: &Exchange, retry: Option<Retry>) -> Vec<String> {
    let acknowledged = if exchange.has_unacknowledged_data {
        "the connection was accepted, but the data that followed was not acknowledged"
    } else {
        "the server's kernel acknowledged all the data that netdoc sent"
    };
    let again = retry.and_then(|retry| match retry {
        Retry::StallsAgain => Some(
            "a new connection with small packets stalled too, so the MTU is probably not the \
             cause"
                .into(),
        ),
        Retry::Works(took) => Some(format!(
            "a new connection was answered in {}, so not every connection stalls",
            show::duration(took)
        )),
        Retry::NeedsSmallSegments { .. } => None,
    });
    [acknowledged.to_owned()].into_iter().chain(again).collect()
}
