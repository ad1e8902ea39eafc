//! The DNS findings of a host whose programs ask systemd-resolved, which forwards to other servers.

use super::prelude::*;
use crate::evidence::dns::{NameLookup, Query, ServerLookup, is_resolved_stub};

impl NameLookup {
    /// systemd-resolved's own answers, if the servers behind it are known.
    pub(super) fn stub(&self) -> Option<&ServerLookup> {
        let stub = self.servers.iter().find(|server| is_resolved_stub(server.server.ip()));
        stub.filter(|_| !self.upstream.is_empty())
    }

    /// systemd-resolved keeps names in .local for mDNS, and names without a dot for LLMNR.
    /// It refuses them or lets them time out, though it works for other names.
    pub(super) fn stub_keeps_name_from_dns(&self) -> bool {
        let mut hits = self.upstream.iter().filter_map(ServerLookup::hit);
        self.stub().is_some_and(is_running)
            && !self.resolves()
            && self.dns_answer().is_none()
            && hits.any(|hit| is_mdns_name(&hit.name) || !hit.name.contains('.'))
    }
}

fn is_running(stub: &ServerLookup) -> bool {
    stub.queries.iter().any(|query| query.outcome() != Query::PORT_CLOSED)
}

fn is_mdns_name(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, last_label)| last_label.eq_ignore_ascii_case("local"))
}

fn answer_line(server: &ServerLookup, query: &Query) -> String {
    let (address, took) = (server.server.ip(), show::duration(query.took));
    format!(
        "the query to {address} for {} ended with '{}' after {took}",
        query.name,
        query.outcome()
    )
}

/// Blames the servers behind systemd-resolved where they fail, and else systemd-resolved itself.
pub(super) fn server_down(lookup: &NameLookup) -> Option<Finding> {
    let stub = lookup.stub().filter(|_| !lookup.stub_keeps_name_from_dns())?;
    let line = |server| Some(answer_line(server, server.decisive(&lookup.name)?));
    let (working, failing): (Vec<_>, Vec<_>) =
        lookup.upstream.iter().partition(|each| each.works());
    let is_running = is_running(stub);
    if !stub.works() && (!is_running || failing.is_empty()) {
        return stub_fails(lookup, stub, working.first().copied(), is_running);
    }
    let first = failing.first()?;
    let addresses: Vec<String> = failing.iter().map(|each| each.server.ip().to_string()).collect();
    let (severity, effect) = match (stub.works(), working.first()) {
        (true, None) => (
            Severity::Info,
            "systemd-resolved still answers. It uses DNS over TLS, or it answers from its cache"
                .into(),
        ),
        (true, Some(_)) => {
            (Severity::Warning, "systemd-resolved still answers, through another server".into())
        }
        (false, None) => (lookup.severity(), "systemd-resolved has no server that works".into()),
        (false, Some(other)) => (
            lookup.severity(),
            format!("systemd-resolved fails too, though {} works", other.server.ip()),
        ),
    };
    let are_servfail =
        failing.iter().flat_map(|each| &each.queries).all(|query| query.outcome() == "SERVFAIL");
    let title =
        format!("systemd-resolved forwards to {}, where lookups fail", show::list(&addresses));
    let finding = Finding::new(severity, Some(true), title)
        .evidence_lines(failing.iter().copied().chain([stub]).filter_map(line))
        .evidence(effect)
        .subjects(failing.iter().map(|each| Subject::peer(each.server)))
        .fix(if are_servfail {
            "Try another name. If that works, the fault is in this name's zone or in its DNSSEC"
                .into()
        } else {
            text!(
                "Check the path to the server with {}",
                look!(Examined, "netdoc udp {} 53", first.server.ip())
            )
        })
        .fix(text!(
            "{} shows which interface has that server. {} sets another server until the interface \
             is configured again",
            look!(ItsHost, "resolvectl dns"),
            change!(ItsHost, "resolvectl dns <INTERFACE> <ADDRESS>")
        ));
    Some(finding)
}

fn stub_fails(
    lookup: &NameLookup,
    stub: &ServerLookup,
    working: Option<&ServerLookup>,
    is_running: bool,
) -> Option<Finding> {
    let address = stub.server.ip();
    let line = |server| Some(answer_line(server, server.decisive(&lookup.name)?));
    let finding = if is_running {
        Finding::new(
            lookup.severity(),
            Some(true),
            "systemd-resolved fails, though the servers that it forwards to work",
        )
        .fix(text!(
            "{} gives its reason, such as a failed DNSSEC check",
            look!(ItsHost, "resolvectl query {}", &lookup.name)
        ))
    } else {
        let other =
            working.map_or("another server".into(), |server| server.server.ip().to_string());
        Finding::new(
            lookup.severity(),
            Some(true),
            format!("systemd-resolved is not listening on {address}"),
        )
        .fix(text!(
            "On a host, start the service: {}",
            change!(ItsHost, "systemctl restart systemd-resolved")
        ))
        .fix(format!(
            "A container cannot reach the host's {address}. List {other} in the container's \
             /etc/resolv.conf"
        ))
    };
    let lines = [stub].into_iter().chain(working).filter_map(line);
    Some(finding.evidence_lines(lines).subject(Subject::peer(stub.server)))
}

/// systemd-resolved does not find a name that one of its upstream servers has.
pub(super) fn name_not_forwarded(lookup: &NameLookup) -> Option<Finding> {
    let denies = |stub: &&ServerLookup| stub.works() && !lookup.resolves();
    let stub = lookup.stub().filter(|stub| denies(stub) || lookup.stub_keeps_name_from_dns())?;
    lookup.dns_answer().is_none().then_some(())?;
    let (server, hit) = lookup.upstream.iter().find_map(|each| Some((each, each.hit()?)))?;
    let address = server.server.ip();
    let domain = hit.name.split_once('.').map_or(hit.name.as_str(), |(_, domain)| domain);
    let title =
        format!("systemd-resolved does not find {}, though its server {address} has it", hit.name);
    let finding = Finding::new(lookup.severity(), Some(true), title)
        .evidence(stub.decisive(&lookup.name).map(|query| answer_line(stub, query)))
        .evidence(format!("{address} answers with the address {}", hit.addresses().first()?))
        .subject(Subject::peer(stub.server));
    if !hit.name.contains('.') {
        return Some(
            finding.fix(
                "systemd-resolved does not send a name without a dot to DNS. Use the full name",
            ),
        );
    }

    let how = text!(
        "{}. This replaces the interface's domains, so repeat those that {} lists. {} shows \
             which interface has {address}",
        change!(ItsHost, "resolvectl domain <INTERFACE> ~{}", domain),
        look!(ItsHost, "resolvectl domain"),
        look!(ItsHost, "resolvectl dns")
    );
    Some(if is_mdns_name(&hit.name) {
        finding
            .evidence(
                "systemd-resolved reserves names that end in .local for multicast DNS".to_owned(),
            )
            .fix(text!("Send this domain to DNS: {}", how))
            .fix(text!("If the server is set in /etc/systemd/resolved.conf, add ~{domain} to Domains= there, \
             and run {}", change!(ItsHost, "systemctl restart systemd-resolved")))
    } else {
        finding
            .fix(text!(
                "If the name is new, remove the cached negative answer: {}",
                change!(ItsHost, "resolvectl flush-caches")
            ))
            .fix(text!("Otherwise send this domain to that server: {}", how))
    })
}
