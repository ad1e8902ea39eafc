//! The kernel's `skb:kfree_skb` tracepoint: how to read its records, and what its reasons mean.

mod format;
mod reasons;

pub use format::{Discard, Format};
pub use reasons::{Meaning, meaning};

use crate::evidence::window::{Reading, Window};
use crate::finding::{Finding, RuleId};

/// What a firewall's drops look like from the counters' side.
const SYMPTOMS: [RuleId; 5] = [
    RuleId::ConnectTimeouts,
    RuleId::PeerNotAcking,
    RuleId::TcpRetransmits,
    RuleId::PmtuBlackhole,
    RuleId::InterfaceDrops,
];
/// The counters are not read at one instant, so a few packets, and a small share, are always on their way.
const IN_TRANSIT: (u64, u64) = (3, 200);

/// Why a trace would tell more than the counters have, if it would.
pub fn would_help(window: &Window, findings: &[Finding]) -> Option<String> {
    let unexplained = vanished(window);
    if unexplained > 0 {
        let packets = crate::util::units::show::plural(unexplained, "packet");
        return Some(format!(
            "No counter says what became of {packets} here, which is how a firewall's drops look"
        ));
    }
    let has_symptom = findings
        .iter()
        .any(|finding| SYMPTOMS.contains(&finding.id) && finding.active != Some(false));
    has_symptom.then(|| "A firewall's drops on this host would move no counter".into())
}

/// Packets that IP took in and neither delivered, forwarded nor counted as faulty.
fn vanished(window: &Window) -> u64 {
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
            // Groups that nobody has joined are dropped without a count.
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
