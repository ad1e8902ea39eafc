use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The receiver asks for a lost segment, and the sender does not resend it.",
    fires_when: "After three duplicate ACKs, the sender sends nothing for at least 150 ms and at \
                 least two round trips.",
    remedy: "Capture at the sender. If the ACKs arrive there, check the sender's counters \
             TCPWqueueTooBig and TCPSACKDiscard.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::IgnoredDuplicateAcks(side) = found.kind else { return None };
    let title = format!(
        "{} did not retransmit in time after duplicate ACKs ({})",
        found.who(side),
        found.cost()
    );
    Some(found.finding(true, title).fix(text!(
        "Capture at the {}, to see whether the ACKs arrive and the retransmission leaves. {} \
             there shows whether its kernel is unable to retransmit",
        side.name(),
        look!(OtherHost, "netdoc drops")
    )))
}
