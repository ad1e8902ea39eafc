use crate::evidence::dns::{Gap, Libc, NameLookup, Pairing, ServerLookup};
use crate::rules::checked::in_lookup_of;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A DNS server answers, but one kind of query never gets an answer.",
    fires_when: "The server answers only one of the A and AAAA queries, or an answer that is too \
                 long for UDP cannot be fetched over TCP.",
    remedy: "Let A queries, AAAA queries and TCP port 53 through the firewall.",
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
                format!(
                    "DNS server {address} answers other queries, but not the {kind} query for {}",
                    query.name
                ),
                if lookup.resolv_conf.libc == Libc::Glibc
                    && lookup.resolv_conf.pairing != Pairing::InTurnFromNewPort
                {
                    text!(
                        "Find the firewall or DNS forwarder that drops the query. If only pairs of queries (A \
             and AAAA together) fail, add {} to /etc/resolv.conf",
                        Text::code("options single-request-reopen")
                    )
                } else {
                    "Find the firewall or DNS forwarder that drops the query".into()
                },
            ),
            Gap::NoTcp => (
                format!(
                    "the answer for {} is too long for UDP, and DNS over TCP to {address} fails",
                    query.name
                ),
                text!(
                    "Allow TCP port 53 to that server. {} shows whether the port is reachable",
                    look!(Examined, "netdoc ping --tcp 53 {}", address)
                ),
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
