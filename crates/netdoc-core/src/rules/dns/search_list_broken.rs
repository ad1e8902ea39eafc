use crate::evidence::dns::{NameLookup, ServerLookup};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A failure for one domain of the search list ends the lookup before the name that \
            exists.",
    fires_when: "Programs fail, a later name on the list has an address, and an earlier one \
                 is refused or unanswered.",
    remedy: "Take that domain off the search line, or put it last.",
    detectors: &[Detector::Dns(in_lookup)],
    ..Rule::DEFAULT
};

fn in_lookup(lookup: &NameLookup) -> Known<Vec<Finding>> {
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
