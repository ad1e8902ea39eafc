use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "An ACK arrives before the FIN that was sent ahead of it. The receiver ignores the \
            FIN, which must be resent, so closing takes 200 ms or more.",
    fires_when: "An ACK without data, whose sequence number follows the FIN, arrives before the \
                 FIN, and the FIN is then sent a second time.",
    remedy: "Find what reorders packets of one connection: a bond, several queues, or several \
             paths.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::FinResent(side) = found.kind else { return None };
    let title = format!(
        "{} had to resend a FIN, because its next ACK arrived before the FIN ({})",
        found.who(side),
        found.cost()
    );
    Some(found.finding(true, title).fix(
        "Find what reorders packets of one connection on the path: a bond, several queues or \
         several routes",
    ))
}
