use std::time::Duration;

use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "One side reads so slowly that its TCP receive window falls to zero, and the other \
            side must wait.",
    fires_when: "One side advertises a zero window. It is info if the waits add up to less than \
                 200 ms.",
    remedy: "Find what keeps that program from reading. A larger buffer only helps with bursts.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

/// Zero windows that add up to less than one retransmission timeout are only short bursts.
const NOTICEABLE: Duration = Duration::from_millis(200);

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::ZeroWindow(side) = found.kind else { return None };
    let title = format!(
        "{} advertised a zero window, so the sender had to wait ({})",
        found.who(side),
        found.cost()
    );
    Some(found.finding(found.incidents.lasted >= NOTICEABLE, title).fix(text!(
        "The {} does not read fast enough. Run {} there to find the process",
        side.name(),
        look!(OtherHost, "netdoc doctor")
    )))
}
