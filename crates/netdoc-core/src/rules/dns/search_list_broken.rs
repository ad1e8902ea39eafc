use crate::analysis::dns::MuslMiss;
use crate::evidence::dns::{Libc, NameLookup, ServerLookup};
use crate::rules::checked::in_lookup_of;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A failure for one domain of the search list ends the lookup before the name that \
            exists.",
    fires_when: "Programs fail, a later name on the list has an address, and an earlier one \
                 is refused or unanswered. With musl, also if an earlier one exists without an address, or if the name has too many dots to be searched.",
    remedy: "Take that domain off the search line, or put it last.",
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
            let title = format!("the search ends at {}, before {} is tried", failed.name, hit.name);
            let finding = Finding::new(Severity::Critical, Some(true), title)
                .evidence(format!(
                    "{}: {} from {}",
                    failed.name,
                    failed.outcome(),
                    server.server.ip()
                ))
                .evidence(lookup.dns_says())
                .subject(Subject::peer(server.server))
                .fix("in /etc/resolv.conf, take its domain off the search line or put it last");
            Some(finding.fix(format!("or use the full name with a dot at its end: {}.", hit.name)))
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
                "it searches only for names with fewer dots than ndots, which is {}",
                lookup.resolv_conf.ndots
            ),
            format!("set `options ndots:{}` in /etc/resolv.conf", dots + 1),
        ),
        MuslMiss::EndsAt(query) => (
            format!("musl ends the search at {}, before {} is tried", query.name, hit.name),
            format!(
                "{} answers '{}' for it, and musl goes on only after NXDOMAIN",
                server.server.ip(),
                query.outcome()
            ),
            "in /etc/resolv.conf, take its domain off the search line".to_owned(),
        ),
    };
    let finding = Finding::new(Severity::Critical, Some(true), title)
        .evidence(reason)
        .evidence(lookup.dns_says());
    Some(
        finding
            .subject(Subject::peer(server.server))
            .fix(format!("use the full name with a dot at its end: {}.", hit.name))
            .fix(format!("or {fix}")),
    )
}
