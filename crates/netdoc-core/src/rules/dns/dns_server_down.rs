use std::time::Duration;

use crate::evidence::dns::{Libc, NameLookup, ServerLookup};
use crate::rules::behind_resolved;
use crate::rules::checked::in_lookup_of;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A DNS server does not work. It is listed in resolv.conf, or systemd-resolved \
            forwards queries to it.",
    fires_when: "The server does not answer, is unreachable, has its port closed, answers only \
                 REFUSED or SERVFAIL, or answers after the resolver's timeout. It is also reported when \
                 a program logs a lookup that timed out or was refused.",
    remedy: "Repair the server, or remove it from resolv.conf. If the first server does not \
             answer, every lookup waits for the timeout.",
    detectors: &[
        Detector::Dns(in_lookup),
        Detector::Pasted(&[], in_program_log),
        Detector::Check(|check| in_lookup_of(check, RuleId::DnsServerDown)),
    ],
    ..Rule::DEFAULT
};

fn in_lookup(lookup: &NameLookup) -> Known<Vec<Finding>> {
    let first_working = lookup.servers.iter().position(ServerLookup::works);
    let finding = |(place, server): (usize, &ServerLookup)| {
        let query = server.decisive(&lookup.name)?;
        // A server need not serve a name that the hosts file has.
        if server.works() || query.response.is_ok() && lookup.comes_from_hosts() {
            return too_slow(lookup, server, query.rtt?);
        }
        let address = server.server.ip();
        // musl asks all servers at once, so it does not wait for this one.
        let is_asked = lookup.resolv_conf.libc == Libc::Glibc
            && (lookup.resolv_conf.rotate || first_working.is_none_or(|working| place < working));
        let title = match &query.response {
            Ok(response) => format!("DNS server {address} answers {}", response.rcode),
            Err(_) => format!("DNS server {address} does not answer"),
        };
        let effect = match first_working {
            None => "none of the configured DNS servers works".to_owned(),
            Some(_) if is_asked => {
                let waited = lookup.programs_waited().map(|waited| format!(", and {waited}"));
                format!(
                    "the resolver asks this server before one that works{}",
                    waited.unwrap_or_default()
                )
            }
            Some(_) => "lookups do not wait for this server, but it is no backup if the working \
                        server fails"
                .to_owned(),
        };
        let fix = match (first_working, query.outcome()) {
            (None, "SERVFAIL") => "Try another name. If that works, the fault is in this name's \
                                   zone or in its DNSSEC"
                .into(),
            (None, _) if lookup.resolv_conf.servers.is_empty() => {
                text!(
                    "Add a {} line to /etc/resolv.conf, which lists no usable server",
                    Text::code("nameserver")
                )
            }
            (None, _) => text!(
                "Check the path to the server with {}, or list another server in /etc/resolv.conf",
                look!(Examined, "netdoc udp {} 53", address)
            ),
            (Some(working), _) if is_asked => text!(
                "In /etc/resolv.conf, remove this server or put {} first",
                lookup.servers[working].server.ip().to_string()
            ),
            (Some(_), _) => "Repair this server, or replace it in /etc/resolv.conf".into(),
        };
        let severity = if first_working.is_none() { lookup.severity() } else { Severity::Warning };
        Some(
            Finding::new(severity, Some(true), title)
                .evidence(format!(
                    "the query for {} failed after {}: {}",
                    query.name,
                    show::duration(query.took),
                    query.outcome()
                ))
                .evidence(effect)
                .subject(Subject::peer(server.server))
                .fix(fix),
        )
    };
    let of_stub = behind_resolved::server_down(lookup);
    let is_stub_explained = of_stub.is_some() || lookup.stub_keeps_name_from_dns();
    let is_covered = |server| is_stub_explained && lookup.stub() == Some(server);
    let others = lookup.servers.iter().enumerate().filter(|(_, server)| !is_covered(server));
    let others: Vec<Finding> = others.filter_map(finding).collect();
    Ok(of_stub.into_iter().chain(others).collect())
}

fn too_slow(lookup: &NameLookup, server: &ServerLookup, rtt: Duration) -> Option<Finding> {
    let timeout = lookup.resolv_conf.timeout;
    let title =
        format!("DNS server {} answers only after {}", server.server.ip(), show::duration(rtt));
    let finding = Finding::new(lookup.severity(), Some(true), title)
        .evidence(format!("the resolver's timeout is {}", show::duration(timeout)))
        .subject(Subject::peer(server.server))
        .fix(text!(
            "{} shows whether the network path is slow. If it is not, the server is slow",
            look!(Examined, "netdoc ping {}", server.server.ip())
        ));
    (rtt >= timeout).then_some(finding)
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::DnsServerFailed])?;
    let title = format!(
        "lookups{} have failed, because the DNS server did not answer",
        logged.addresses_after("at")
    );
    Some(vec![logged.finding(Severity::Warning, title, "a failed lookup").fix(text!(
        "{} in the same container or host shows whether lookups still fail, and why",
        look!(Examined, "netdoc dns <NAME>")
    ))])
}
