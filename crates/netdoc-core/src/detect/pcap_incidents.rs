//! What the rules for packet captures share: the words for an incident, and its example packets.

use std::net::SocketAddr;

use super::prelude::*;
use crate::analysis::pcap::{Conclusion, Incidents, Kind, Side, Tally};

/// The incidents of one kind on the connections of one service.
pub(super) struct ServiceIncidents<'a> {
    pub(super) service: &'a Tally,
    pub(super) kind: Kind,
    pub(super) incidents: &'a Incidents,
    is_live: bool,
}

pub(super) fn findings(
    capture: &Conclusion,
    detect: fn(&ServiceIncidents<'_>) -> Option<Finding>,
) -> Known<Vec<Finding>> {
    if capture.connections == 0 {
        return Err(Missing::new("there is no TCP connection to judge"));
    }
    let all = capture.tallies.iter().flat_map(|service| {
        let is_live = capture.is_live;
        service.incidents.iter().map(move |(&kind, incidents)| ServiceIncidents {
            service,
            kind,
            incidents,
            is_live,
        })
    });
    let finding = |(rank, found)| {
        Some(Finding { rank, ..ServiceIncidents::with_examples(&found, detect(&found)?)? })
    };
    Ok(all.enumerate().filter_map(finding).collect())
}

impl ServiceIncidents<'_> {
    pub(super) fn finding(&self, is_warning: bool, title: String) -> Finding {
        let severity = if is_warning { Severity::Warning } else { Severity::Info };
        Finding::new(severity, self.is_live.then_some(true), title)
    }

    pub(super) fn server(&self) -> SocketAddr {
        self.service.server
    }

    pub(super) fn who(&self, side: Side) -> String {
        match side {
            Side::Client => format!("a client of {}", self.server()),
            Side::Server => self.server().to_string(),
        }
    }

    pub(super) fn connections(&self) -> String {
        show::plural(self.incidents.count, "connection")
    }

    /// `3 times, for 2s in total`
    pub(super) fn cost(&self) -> String {
        let &Incidents { count, lasted, .. } = self.incidents;
        format!("{}, for {} in total", show::plural(count, "time"), show::duration(lasted))
    }

    fn with_examples(&self, mut finding: Finding) -> Option<Finding> {
        for (client, incident) in &self.incidents.examples {
            let numbers: Vec<String> = incident.packets.iter().map(u64::to_string).collect();
            let noun = if numbers.len() == 1 { "packet" } else { "packets" };
            let lasted = (!incident.lasted.is_zero() && self.kind != Kind::Loss)
                .then(|| format!(", for {}", show::duration(incident.lasted)));
            let detail = incident.detail.as_ref().map(|detail| format!(": {detail}"));
            let rest: String = lasted.into_iter().chain(detail).collect();
            finding = finding
                .evidence(format!("client {client}, {noun} {}{rest}", show::list(&numbers)))
                .subject(Subject { local: Some(self.server()), ..Subject::peer(*client) });
            finding.packets.extend(&incident.packets);
        }
        let (client, server) = (self.incidents.examples.first()?.0.port(), self.server().port());
        Some(finding.fix(text!(
            "To see an example in Wireshark, use the filter {}",
            Text::code(format!("tcp.port == {client} && tcp.port == {server}"))
        )))
    }
}
