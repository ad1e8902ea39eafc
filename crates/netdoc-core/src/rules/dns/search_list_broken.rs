use crate::analysis::dns::MuslMiss;
use crate::detect::prelude::*;
use crate::evidence::dns::Libc;

pub(crate) static RULE: Rule = Rule {
    cause: "A failure for one domain of the search list ends the lookup before the resolver \
            tries the name that exists.",
    fires_when: "Programs cannot resolve the name. A later name from the search list has an \
                 address, but the query for an earlier one is refused or gets no answer. With \
                 musl, it is also reported if an earlier name exists without an address, or if the name \
                 has so many dots that musl does not use the search list.",
    remedy: "Remove that domain from the search line, or put it last.",
    detectors: &[&on(given::<NameLookup>(), in_lookup), &on(CheckedLookup, in_lookup)],
    ..Rule::DEFAULT
};

struct Broken<'a> {
    lookup: &'a NameLookup,
    /// The name that has an address.
    full_name: &'a str,
    /// None if the search list is not used.
    ends_at: Option<&'a Query>,
}

impl Fault for Broken<'_> {
    fn harm(&self) -> Harm {
        Harm::Blocks
    }

    fn title(&self) -> String {
        let (typed, full) = (&self.lookup.name, self.full_name);
        let start = match self.lookup.resolv_conf.libc {
            Libc::Musl => "musl ends the search",
            Libc::Glibc => "the resolver's search ends",
        };
        match self.ends_at {
            Some(query) => format!("{start} at {}, before {full} is tried", query.name),
            None => {
                format!("musl does not use the search list for {typed}, so {full} is not tried")
            }
        }
    }

    fn fixes(&self) -> Vec<Text> {
        let ndots =
            Text::code(format!("options ndots:{}", self.lookup.name.matches('.').count() + 1));
        let in_file = match self.ends_at {
            Some(_) => "remove the failing domain from the search line, or put it last".into(),
            None => text!("set {}", ndots),
        };
        lines![
            text!("In /etc/resolv.conf, {}", in_file),
            format!("Or use the full name with a trailing dot: {}.", self.full_name)
        ]
    }
}

fn in_lookup(lookup: &NameLookup) -> Known<Option<Finding>> {
    let Some((server, hit)) = lookup.dns_answer() else { return Ok(None) };
    let (address, conf) = (server.server.ip(), &lookup.resolv_conf);
    let failed = server.queries.iter().find(|it| conf.libc == Libc::Glibc && !it.is_served());
    let (ends_at, reason) = match (lookup.musl_miss(), failed) {
        (Some(MuslMiss::NotSearched), _) => (
            None,
            format!(
                "musl uses the search list only for names with fewer dots than ndots, which is {}",
                conf.ndots
            ),
        ),
        (Some(MuslMiss::EndsAt(query)), _) => (
            Some(query),
            format!(
                "DNS server {address} answers '{}' for that name, and musl continues the search only \
             after NXDOMAIN",
                query.outcome()
            ),
        ),
        (None, Some(query)) if lookup.system.as_ref()?.addresses.is_err() => {
            let (name, outcome) = (&query.name, query.outcome());
            (
                Some(query),
                format!("the query for {name} ended with '{outcome}' at DNS server {address}"),
            )
        }
        _ => return Ok(None),
    };
    let finding =
        Broken { lookup, full_name: &hit.name, ends_at }.seen(Some(true)).evidence(reason);
    Ok(Some(finding.evidence(lookup.dns_says()).subject(Subject::peer(server.server))))
}
