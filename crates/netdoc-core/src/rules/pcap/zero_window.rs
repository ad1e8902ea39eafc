use std::time::Duration;

use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "One side reads so slowly that its window shuts, and the other must wait.",
    fires_when: "It advertises a window of 0. That is info until the waits add up to 200 ms.",
    remedy: "Find what keeps that program from reading. A larger buffer only helps with \
             bursts.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

/// A window that is shut for less than a timeout in all is a burst that was soon read.
const SHUT_WINDOW: Duration = Duration::from_millis(200);

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::ZeroWindow(side) = found.kind else { return None };
    let title = format!("{} shut its window {}", found.who(side), found.cost());
    Some(found.finding(found.incidents.lasted >= SHUT_WINDOW, title).fix(format!(
        "the {} does not read fast enough: `netdoc doctor` there names the process",
        side.name()
    )))
}
