use crate::analysis::dns::MuslMiss;
use crate::evidence::dns::{Libc, NameLookup, ServerLookup};
use crate::rules::checked::in_lookup_of;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A failure for one domain of the search list ends the lookup before the resolver \
            tries the name that exists.",
    fires_when: "Programs cannot resolve the name. A later name from the search list has an \
                 address, but the query for an earlier one is refused or gets no answer. With \
                 musl, it is also reported if an earlier name exists without an address, or if the name \
                 has so many dots that musl does not use the search list.",
    remedy: "Remove that domain from the search line, or put it last.",
    detectors: &[
        Detector::Dns(in_lookup),
        Detector::Check(|check| in_lookup_of(check, RuleId::SearchListBroken)),
    ],
    ..Rule::DEFAULT
};

fn in_lookup(lookup: &NameLookup) -> Known<Vec<Finding>> {
    if lookup.resolv_conf.libc == Libc::Musl {
        return Ok(with_musl(lookup).into_iter().collect());
    }
    let has_failure = |server: &ServerLookup| server.queries.iter().any(|query| !query.is_served());
    if lookup.dns_answer().is_some_and(|(server, _)| has_failure(server)) {
        lookup.system.as_ref()?;
    }
    let finding =
        lookup.dns_answer().filter(|_| lookup.programs_fail()).and_then(|(server, hit)| {
            let failed = server.queries.iter().find(|query| !query.is_served())?;
            let title = format!(
                "the resolver's search ends at {}, before {} is tried",
                failed.name, hit.name
            );
            let finding = Finding::new(Severity::Critical, Some(true), title)
                .evidence(format!(
                    "the query for {} ended with '{}' at DNS server {}",
                    failed.name,
                    failed.outcome(),
                    server.server.ip()
                ))
                .evidence(lookup.dns_says())
                .subject(Subject::peer(server.server))
                .fix(
                    "In /etc/resolv.conf, remove the failing domain from the search line, or put \
                     it last",
                );
            Some(finding.fix(format!("Or use the full name with a trailing dot: {}.", hit.name)))
        });
    Ok(finding.into_iter().collect())
}

fn with_musl(lookup: &NameLookup) -> Option<Finding> {
    let ((server, hit), dots) = (lookup.dns_answer()?, lookup.name.matches('.').count());
    let (title, reason, fix) = match lookup.musl_miss()? {
        MuslMiss::NotSearched => (
            format!(
                "musl does not use the search list for {}, so {} is not tried",
                lookup.name, hit.name
            ),
            format!(
                "musl uses the search list only for names with fewer dots than ndots, which is {}",
                lookup.resolv_conf.ndots
            ),
            text!("set {} in /etc/resolv.conf", Text::code(format!("options ndots:{}", dots + 1))),
        ),
        MuslMiss::EndsAt(query) => (
            format!("musl ends the search at {}, before {} is tried", query.name, hit.name),
            format!(
                "DNS server {} answers '{}' for that name, and musl continues the search only \
                 after NXDOMAIN",
                server.server.ip(),
                query.outcome()
            ),
            "remove the failing domain from the search line in /etc/resolv.conf".into(),
        ),
    };
    let finding = Finding::new(Severity::Critical, Some(true), title)
        .evidence(reason)
        .evidence(lookup.dns_says());
    Some(
        finding
            .subject(Subject::peer(server.server))
            .fix(format!("Use the full name with a trailing dot: {}.", hit.name))
            .fix(text!("Or {}", fix)),
    )
}
