//! The kernel's `skb:kfree_skb` tracepoint: how to read its records, and what its reasons mean.

mod filter;
mod flows;
mod format;
mod reasons;

pub use filter::Filter;
pub use flows::{Flow, FlowKey, Flows, Packets};
pub use format::{Discard, Format};
pub use reasons::{Meaning, meaning};

use crate::evidence::window::{Reading, Window};
use crate::finding::{Finding, RuleId};

/// The findings that a firewall's drops can cause.
const SYMPTOMS: [RuleId; 5] = [
    RuleId::ConnectTimeouts,
    RuleId::PeerNotAcking,
    RuleId::TcpRetransmits,
    RuleId::PmtuBlackhole,
    RuleId::InterfaceDrops,
];
/// The counters are not read at the same instant, so they may differ by 3 packets plus 1 in 200.
const IN_TRANSIT: (u64, u64) = (3, 200);

/// Why a trace would show more than the counters do. None if it would not.
pub fn would_help(window: &Window, findings: &[Finding]) -> Option<String> {
    // The events have already shown what a trace would.
    if window.events.is_ok() {
        return None;
    }
    let unexplained = unaccounted_packets(window);
    if unexplained > 0 {
        let packets = crate::util::units::show::plural(unexplained, "packet");
        return Some(format!(
            "No counter says what happened to {packets} that this host received. A firewall's \
             drops look like this"
        ));
    }
    let has_symptom =
        findings.iter().any(|finding| SYMPTOMS.contains(&finding.id) && finding.is_current());
    has_symptom.then(|| {
        "If a firewall on this host drops packets, these counters do not show the drops".into()
    })
}

/// Packets that IP received and did not deliver, forward or count as an error.
fn unaccounted_packets(window: &Window) -> u64 {
    let amount = |reading: Reading| reading.delta.unwrap_or(reading.total);
    let of_family = |prefix: &str| {
        let sum = |names: &[&str]| {
            names
                .iter()
                .map(|name| amount(window.or_zero(&name.replace('*', prefix))))
                .fold(0, u64::saturating_add)
        };
        let arrived = sum(&["*InReceives", "*ReasmOKs"]);
        let known = sum(&[
            "*InDelivers",
            "*ForwDatagrams",
            "*OutForwDatagrams",
            "*InHdrErrors",
            "*InAddrErrors",
            "*InUnknownProtos",
            "*InDiscards",
            "*InNoRoutes",
            "*ExtInNoRoutes",
            "*InTruncatedPkts",
            "*ExtInTruncatedPkts",
            "*InTooBigErrors",
            "*ReasmReqds",
            // Multicast for a group that nobody has joined is dropped without being counted.
            "*InMcastPkts",
            "*ExtInMcastPkts",
        ]);
        let rejected = if prefix == "Ip" { sum(&["TcpExtIPReversePathFilter"]) } else { 0 };
        Some(arrived.saturating_sub(known).saturating_sub(rejected))
            .filter(|&gap| gap >= IN_TRANSIT.0 + arrived / IN_TRANSIT.1)
            .unwrap_or(0)
    };
    of_family("Ip") + of_family("Ip6")
}
