use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Connections open only after a SYN or a SYN-ACK is sent again, which costs a \
            second or more.",
    fires_when: "A handshake has either of them twice.",
    remedy: "Look for a full accept queue on the server, and then for loss on the path.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let (server, connections) = (found.server(), found.connections());
    let title = match found.kind {
        Kind::SynResent => format!("{connections} to {server} had to resend the SYN"),
        Kind::SynAckResent => format!("{server} had to resend its SYN-ACK on {connections}"),
        _ => return None,
    };
    Some(found.finding(true, title).fix(
        "run `netdoc doctor` on the server, which shows a full accept queue. If it has none, the \
         path loses packets",
    ))
}
