//! A host whose programs ask systemd-resolved, which forwards to other servers.

use crate::detect::prelude::*;
use crate::evidence::dns::{NoResponse, is_resolved_stub};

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

pub(super) fn is_running(stub: &ServerLookup) -> bool {
    stub.queries.iter().any(|query| query.response != Err(NoResponse::PortClosed))
}

pub(super) fn is_mdns_name(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, last_label)| last_label.eq_ignore_ascii_case("local"))
}

pub(super) fn answer_line(lookup: &NameLookup, server: &ServerLookup) -> Option<String> {
    let query @ Query { name, .. } = server.decisive(&lookup.name)?;
    let (address, took) = (server.server.ip(), show::duration(query.took));
    Some(format!("the query to {address} for {name} ended with '{}' after {took}", query.outcome()))
}
