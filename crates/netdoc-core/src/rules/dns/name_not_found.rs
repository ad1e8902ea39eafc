use crate::analysis::check::Fault;
use crate::analysis::dns::explain;
use crate::evidence::check::Check;
use crate::rules::checked::dns_cause;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The name has no address.",
    fires_when: "The lookup of the name fails, and no fault of a DNS server or of the resolver \
                 explains that.",
    remedy: "Correct the name, add its record, or ask the DNS server that has its zone.",
    detectors: &[Detector::Check(in_check)],
    ..Rule::DEFAULT
};

fn in_check(check: &Check) -> Known<Vec<Finding>> {
    let (Some(Fault::Name), Some(name)) = (check.fault(), &check.name) else {
        return Ok(Vec::new());
    };
    if dns_cause(check, name).is_some() {
        return Ok(Vec::new());
    }
    let servers = name.lookup.iter().flat_map(|lookup| &lookup.servers);
    let answers: Vec<_> =
        servers.filter_map(|server| Some((server, server.decisive(&name.name)?))).collect();
    let exists = answers.iter().any(|(_, query)| query.outcome() == "no address");
    let title = if exists {
        format!("{} exists, but has no address to connect to", name.name)
    } else {
        format!("the name {} is not found", name.name)
    };
    let searched = name
        .lookup
        .as_ref()
        .zip(answers.first())
        .filter(|(_, (server, _))| server.queries.len() > 1);
    let finding = Finding::new(Severity::Critical, Some(true), title)
        .evidence(name.addresses.as_ref().err().map(|error| format!("the resolver says: {error}")))
        .evidence_lines(answers.iter().map(|(server, query)| {
            format!(
                "DNS server {} was asked for {}, and the result was '{}'",
                server.server.ip(),
                query.name,
                query.outcome()
            )
        }))
        .evidence(searched.map(|(lookup, _)| {
            format!(
                "the name was also tried with the search list: {}",
                show::list(&lookup.resolv_conf.search)
            )
        }))
        .evidence(
            name.lookup
                .as_ref()
                .filter(|lookup| lookup.dns_answer().is_some())
                .map(|lookup| explain(lookup).to_owned()),
        )
        .subjects(answers.iter().map(|(server, _)| Subject::peer(server.server)))
        .fix(if exists {
            "Add its A or AAAA record. If you gave -4 or -6, try without that flag"
        } else {
            "Check the spelling. If it is an internal name, check that /etc/resolv.conf names a \
             server that has its zone, and that the VPN is up"
        })
        .fix(text!("{} shows each server's answers", look!(Examined, "netdoc dns {}", &name.name)));
    Ok(vec![finding])
}
