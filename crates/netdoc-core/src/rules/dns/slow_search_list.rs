use std::time::Duration;

use crate::evidence::dns::NameLookup;
use crate::rules::checked::in_lookup_of;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The resolver tries names that do not exist before the one that does.",
    fires_when: "Two or more names from the search list fail before the right one is tried. One \
                 is enough if the name was already complete as typed. It is a warning if the \
                 failed queries take 50 ms or more.",
    remedy: "End the name with a dot, lower ndots, or shorten the search list.",
    detectors: &[
        Detector::Dns(in_lookup),
        Detector::Check(|check| in_lookup_of(check, RuleId::SlowSearchList)),
    ],
    ..Rule::DEFAULT
};

/// Time lost to the search list that a user would notice on every connection.
const NOTICEABLE: Duration = Duration::from_millis(50);

fn in_lookup(lookup: &NameLookup) -> Known<Vec<Finding>> {
    let Some((server, hit)) = lookup.dns_answer().filter(|_| !lookup.comes_from_hosts()) else {
        return Ok(Vec::new());
    };
    let misses = &server.queries[..server.queries.len() - 1];
    if lookup.programs_fail() && misses.iter().any(|query| !query.is_served())
        || lookup.musl_miss().is_some()
    {
        return Ok(Vec::new());
    }
    let wasted: Duration = misses.iter().map(|query| query.took).sum();
    let was_complete = hit.name == lookup.name && lookup.name.contains('.');
    if misses.len() < if was_complete { 1 } else { 2 } && wasted < NOTICEABLE {
        return Ok(Vec::new());
    }
    let title = format!(
        "each lookup spends {} on {} before it tries the right one",
        show::duration(wasted),
        show::plural(misses.len() as u64, "wrong name")
    );
    let conf = &lookup.resolv_conf;
    let dots = lookup.name.matches('.').count();
    let severity = if wasted < NOTICEABLE { Severity::Info } else { lookup.severity() };
    let finding = Finding::new(severity, Some(true), title)
        .evidence_lines(misses.iter().take(8).map(|query| {
            format!(
                "the query for {} ended with '{}' after {}",
                query.name,
                query.outcome(),
                show::duration(query.took)
            )
        }))
        .evidence(lookup.servers.first().filter(|first| !first.works()).map(|dead| {
            format!("each wrong name can also cost a timeout at {}, which is asked first and does not work", dead.server.ip())
        }))
        .evidence(format!(
            "ndots is {}, and {} has {}; a name with fewer dots than ndots is tried with the \
             search list first",
            conf.ndots,
            lookup.name,
            show::plural(dots as u64, "dot")
        ))
        .subject(Subject::peer(server.server))
        .fix(format!("Use the full name with a trailing dot: {}.", hit.name))
        .fix(if was_complete {
            text!("Or set {} in /etc/resolv.conf. In Kubernetes, set it in the pod's dnsConfig", Text::code(format!("options ndots:{dots}")))
        } else {
            "Or move the name's domain to the front of the search line in /etc/resolv.conf".into()
        });
    Ok(vec![finding])
}
