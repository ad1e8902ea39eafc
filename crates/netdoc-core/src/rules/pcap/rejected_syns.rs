//! SYNs in a capture that an ICMP error answers, for `path-rejected`.

use crate::analysis::pcap::{Facts, IcmpError, IcmpKind};
use crate::detect::prelude::*;

struct Rejected<'a>(&'a ServiceIncidents<'a>, IcmpError);

impl Fault for Rejected<'_> {
    fn harm(&self) -> Harm {
        Harm::Hurts
    }

    fn title(&self) -> String {
        let attempts = show::plural(self.0.incidents.count, "connection attempt");
        let (sender, error, server) = (self.1.sender, self.1.kind.name(), self.0.server());
        format!("{sender} answered {attempts} to {server} with ICMP '{error}'")
    }

    fn fixes(&self) -> Vec<Text> {
        let (sender, host) = (self.1.sender, self.0.server().ip());
        lines![match self.1.kind {
            IcmpKind::NetworkUnreachable => format!("Give {sender} a route to {host}"),
            IcmpKind::HostUnreachable => {
                format!("Check that {host} is up, and that {sender} can reach it")
            }
            IcmpKind::TtlExceeded => format!("Look for a routing loop at {sender}"),
            _ =>
                format!("Look for a rule that rejects the connections in the firewall of {sender}"),
        }]
    }
}

pub(crate) fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let (Kind::Rejected(_), Facts::Icmp(error)) = (found.kind, found.incidents.facts?) else {
        return None;
    };
    Some(found.finding(&Rejected(found, error)))
}
