use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Later data arrives, but the segments before it never do.",
    fires_when: "The receiver's ACKs stop at a gap in the data for a second or more, and the gap \
                 is never filled.",
    remedy: "Look for an MTU black hole, or a device that drops those segments.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::NeverArrived(side) = found.kind else { return None };
    let title = format!(
        "data from {} never arrived, although later data did ({})",
        found.who(side),
        found.cost()
    );
    Some(found.finding(true, title).fix(text!(
        "Look for a device on the path that drops the same segments each time. If those are \
             the full-size segments, {} finds the MTU black hole",
        look!(Examined, "netdoc mtu <HOST>")
    )))
}
