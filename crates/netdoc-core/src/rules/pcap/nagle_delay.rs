use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A program writes a message in parts. Nagle's algorithm holds the last until an \
            ack comes, which the peer delays by 40 ms.",
    fires_when: "A short segment is acknowledged 35 to 260 ms late, and the same side goes on \
                 within a millisecond of that. Once is info.",
    remedy: "Set TCP_NODELAY, or write each message with one call.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::Nagle(side) = found.kind else { return None };
    let title = format!("{} waited for a delayed ack {}", found.who(side), found.cost());
    Some(found.finding(found.incidents.count > 1, title).fix(format!(
        "set TCP_NODELAY in the {}, or have it write each message with one call",
        side.name()
    )))
}
