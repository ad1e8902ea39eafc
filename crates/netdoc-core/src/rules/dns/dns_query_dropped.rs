use crate::detect::prelude::*;
use crate::evidence::dns::{Gap, Libc, Pairing};

pub(crate) static RULE: Rule = Rule {
    cause: "A DNS server answers, but one kind of query never gets an answer.",
    fires_when: "The server answers only one of the A and AAAA queries, or an answer that is too \
                 long for UDP cannot be fetched over TCP.",
    remedy: "Let A queries, AAAA queries and TCP port 53 through the firewall.",
    detectors: &[&on(given::<NameLookup>(), in_lookup), &on(CheckedLookup, in_lookup)],
    ..Rule::DEFAULT
};

struct Dropped<'a> {
    lookup: &'a NameLookup,
    server: IpAddr,
    name: &'a str,
    gap: Gap,
}

impl Fault for Dropped<'_> {
    fn harm(&self) -> Harm {
        self.lookup.harm()
    }

    fn title(&self) -> String {
        let Self { server, name, .. } = self;
        match self.gap {
            Gap::Unanswered(kind) => {
                format!(
                    "DNS server {server} answers other queries, but not the {kind} query for {name}"
                )
            }
            Gap::NoTcp => {
                format!(
                    "the answer for {name} is too long for UDP, and DNS over TCP to {server} fails"
                )
            }
        }
    }

    fn fixes(&self) -> Vec<Text> {
        let (conf, find) =
            (&self.lookup.resolv_conf, "Find the firewall or DNS forwarder that drops the query");
        lines![match self.gap {
            Gap::NoTcp => text!(
                "Allow TCP port 53 to that server. {} shows whether the port is reachable",
                look!(Examined, "netdoc ping --tcp 53 {}", self.server)
            ),
            _ if conf.libc == Libc::Glibc && conf.pairing != Pairing::InTurnFromNewPort => text!(
                "{find}. If only pairs of queries (A and AAAA together) fail, add {} to \
                 /etc/resolv.conf",
                Text::code("options single-request-reopen")
            ),
            Gap::Unanswered(_) => find.into(),
        }]
    }
}

fn in_lookup(lookup: &NameLookup) -> Vec<Finding> {
    let finding = |ServerLookup { server, queries }: &ServerLookup| {
        let (gap, name) = queries.iter().find_map(|query| Some((query.gap?, &query.name)))?;
        let finding = Dropped { lookup, server: server.ip(), name, gap }.seen(Some(true));
        Some(finding.evidence(lookup.programs_waited()).subject(Subject::peer(*server)))
    };
    lookup.servers.iter().filter_map(finding).collect()
}
