use std::time::Duration;

use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Connections open only after a SYN or a SYN-ACK is sent again, which costs a second \
            or more.",
    fires_when: "A handshake has a repeated SYN or SYN-ACK, or the server answers a SYN as if it \
                 belonged to an earlier connection.",
    remedy: "Look for a full accept queue on the server, and then for loss on the path.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

const NOTICEABLE: Duration = Duration::from_millis(200);

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let (server, connections) = (found.server(), found.connections());
    let title = match found.kind {
        Kind::SynResent => format!("{connections} to {server} had to resend the SYN"),
        Kind::SynAckResent => format!("{server} had to resend its SYN-ACK on {connections}"),
        Kind::MetOldConnection => return Some(met_old_connection(found)),
        _ => return None,
    };
    Some(found.finding(true, title).fix(text!(
        "Run {} on the server, to see whether its accept queue is full. If the queue is not \
             full, the path loses packets",
        look!(OtherHost, "netdoc doctor")
    )))
}

fn met_old_connection(found: &ServiceIncidents<'_>) -> Finding {
    let title = format!(
        "{} to {} reused the ports of an earlier connection that the server still had, probably \
         in TIME_WAIT",
        found.connections(),
        found.server()
    );
    // Linux sends the SYN again within milliseconds, and other systems after a second.
    found.finding(found.incidents.lasted >= NOTICEABLE, title).fix(
        "Reuse connections, or give more ports to the client or to the NAT in front of it. The \
         server replaces the earlier connection only if the new SYN has a later timestamp or \
         sequence number",
    )
}
