use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The receiver asks for a lost segment, and the sender does not resend it.",
    fires_when: "After three duplicate acks the sender is silent for 150 ms and two round \
                 trips.",
    remedy: "Capture at the sender. If the acks arrive there, check its TCPWqueueTooBig and \
             TCPSACKDiscard.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::IgnoredDuplicateAcks(side) = found.kind else { return None };
    let title = format!("{} left duplicate acks unanswered {}", found.who(side), found.cost());
    Some(found.finding(true, title).fix(format!(
        "capture at the {}, to see whether the acks arrive and the resend leaves. `netdoc drops` \
         there shows a kernel that cannot resend",
        side.name()
    )))
}
