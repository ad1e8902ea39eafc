use crate::evidence::dns::{Gap, Libc, NameLookup, Pairing, ServerLookup};
use crate::rules::checked::in_lookup_of;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A server answers, but one kind of question never gets through.",
    fires_when: "It answers only one of A and AAAA, or an answer too long for UDP cannot be \
                 fetched over TCP.",
    remedy: "Let both kinds, and TCP port 53, through the firewall.",
    detectors: &[
        Detector::Dns(in_lookup),
        Detector::Check(|check| in_lookup_of(check, RuleId::DnsQueryDropped)),
    ],
    ..Rule::DEFAULT
};

fn in_lookup(lookup: &NameLookup) -> Known<Vec<Finding>> {
    let finding = |server: &ServerLookup| {
        let (gap, query) = server.queries.iter().find_map(|query| Some((query.gap?, query)))?;
        let address = server.server.ip();
        let (title, fix) = match gap {
            Gap::Unanswered(kind) => (
                format!("{address} answers, but not the {kind} question for {}", query.name),
                if lookup.resolv_conf.libc == Libc::Glibc && lookup.resolv_conf.pairing != Pairing::InTurnFromNewPort {
                    "find the firewall or forwarder that drops it. If only pairs of questions fail, \
                     `options single-request-reopen` helps"
                } else {
                    "find the firewall or forwarder that drops it"
                }
                .into(),
            ),
            Gap::NoTcp => (
                format!(
                    "the answer for {} needs TCP, which does not get through to {address}",
                    query.name
                ),
                format!("allow TCP port 53; `netdoc ping --tcp 53 {address}` shows whether it is"),
            ),
        };

        Some(
            Finding::new(lookup.severity(), Some(true), title)
                .evidence(lookup.programs_waited())
                .subject(Subject::peer(server.server))
                .fix(fix),
        )
    };
    Ok(lookup.servers.iter().filter_map(finding).collect())
}
