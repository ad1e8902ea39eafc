use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "An ack overtakes a FIN, which is then ignored and resent, so closing takes 200 ms \
            or more.",
    fires_when: "A bare ack with the sequence number after the FIN comes before it, and the \
                 FIN comes twice.",
    remedy: "Find what reorders packets of one connection: a bond, several queues, or several \
             paths.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::FinResent(side) = found.kind else { return None };
    let title =
        format!("{} resent a FIN that its own ack had overtaken {}", found.who(side), found.cost());
    Some(found.finding(true, title).fix(
        "find what reorders packets of one connection on the path: a bond, several queues or \
         several routes",
    ))
}
