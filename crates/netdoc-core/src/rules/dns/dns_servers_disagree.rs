use crate::evidence::dns::{NameLookup, ServerLookup};
use crate::rules::behind_resolved;
use crate::rules::checked::in_lookup_of;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "One configured DNS server has an address for the name, and another says that there \
            is none.",
    fires_when: "One server answers with addresses, and another with NXDOMAIN or an empty \
                 answer. The resolver takes such a negative answer as final. It is also reported when \
                 systemd-resolved does not find a name that one of its servers has.",
    remedy: "List only servers that give the same answers, or use a local forwarder that sends \
             each domain to the right server.",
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
            "DNS server {} has no address for {}, but {} has one",
            denies.server.ip(),
            hit.name,
            knows.server.ip()
        );
        let uses_resolved = lookup.name_service.as_ref().is_ok_and(|order| order.has("resolve"));
        Finding::new(lookup.severity(), Some(true), title)
            .evidence(lookup.dns_says())
            .evidence(
                "the resolver tries the next server when one fails, but not when one answers \
                 that the name has no address"
                    .to_owned(),
            )
            .subject(Subject::peer(denies.server))
            .fix(format!(
                "Remove {} from /etc/resolv.conf, or have it forward this zone",
                denies.server.ip()
            ))
            .fix_if(
                uses_resolved,
                text!(
                    "Or give each interface its own DNS domains with {}",
                    change!(ItsHost, "resolvectl domain <INTERFACE> <DOMAIN>")
                ),
            )
    });
    Ok(finding.into_iter().collect())
}
