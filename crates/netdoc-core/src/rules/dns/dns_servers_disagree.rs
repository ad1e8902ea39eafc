use crate::evidence::dns::{NameLookup, ServerLookup};
use crate::rules::behind_resolved;
use crate::rules::checked::in_lookup_of;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "One configured server knows the name and another denies it.",
    fires_when: "One answers with addresses and another with NXDOMAIN or none. The resolver \
                 takes a denial as final. Or systemd-resolved denies a name that one of its servers has.",
    remedy: "List only servers that give the same answers, or route by domain with a local \
             forwarder.",
    detectors: &[
        Detector::Dns(in_lookup),
        Detector::Check(|check| in_lookup_of(check, RuleId::DnsServersDisagree)),
    ],
    ..Rule::DEFAULT
};

fn in_lookup(lookup: &NameLookup) -> Known<Vec<Finding>> {
    let Some((knows, hit)) = lookup.dns_answer() else {
        return Ok(behind_resolved::name_not_forwarded(lookup).into_iter().collect());
    };
    let denies = |server: &&ServerLookup| {
        server.hit().is_none()
            && server.queries.iter().any(|query| query.name == hit.name && query.is_served())
    };
    let finding = lookup.servers.iter().find(denies).map(|denies| {
        let title = format!(
            "{} denies {}, which {} knows",
            denies.server.ip(),
            hit.name,
            knows.server.ip()
        );
        let has_router = lookup.name_service.as_ref().is_ok_and(|order| order.has("resolve"));
        Finding::new(lookup.severity(), Some(true), title)
            .evidence(lookup.dns_says())
            .evidence(
                "the resolver goes on to the next server after a failure, but not after a denial"
                    .to_owned(),
            )
            .subject(Subject::peer(denies.server))
            .fix(format!(
                "remove {} from /etc/resolv.conf, or have it forward this zone",
                denies.server.ip()
            ))
            .fix_if(has_router, "or give each interface its domains with `resolvectl domain`")
    });
    Ok(finding.into_iter().collect())
}
