use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Later data arrives, but the segments before it never do.",
    fires_when: "The receiver's acks stop at a hole for a second or more, up to the end.",
    remedy: "Look for an MTU black hole, or a device that drops those segments.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::NeverArrived(side) = found.kind else { return None };
    let title = format!(
        "later data from {} arrived, but not what came before it, {}",
        found.who(side),
        found.cost()
    );
    Some(found.finding(true, title).fix(
        "something on the path drops the same segments each time. If they are the full-size ones, \
         `netdoc mtu` finds the black hole",
    ))
}
