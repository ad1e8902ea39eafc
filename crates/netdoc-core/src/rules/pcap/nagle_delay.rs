use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A program writes a message in parts. Nagle's algorithm delays the last part until an \
            ACK arrives, and the peer delays that ACK by 40 ms.",
    fires_when: "A short segment is acknowledged 35 to 260 ms late, and its sender sends more \
                 within a millisecond of the ACK. It is info if this happens only once.",
    remedy: "Set TCP_NODELAY, or write each message with one call.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::Nagle(side) = found.kind else { return None };
    let title = format!(
        "{} waited for a delayed ACK before it sent more ({})",
        found.who(side),
        found.cost()
    );
    Some(found.finding(found.incidents.count > 1, title).fix(format!(
        "Set TCP_NODELAY in the {}, or have it write each message with one call",
        side.name()
    )))
}
