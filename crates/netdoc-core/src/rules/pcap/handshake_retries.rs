use std::time::Duration;

use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Connections open only after a SYN or a SYN-ACK is sent again, which costs a \
            second or more.",
    fires_when: "A handshake has either of them twice, or the server answers a SYN for an earlier connection.",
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
    Some(found.finding(true, title).fix(
        "run `netdoc doctor` on the server, which shows a full accept queue. If it has none, the \
         path loses packets",
    ))
}

fn met_old_connection(found: &ServiceIncidents<'_>) -> Finding {
    let title = format!(
        "{} to {} used ports that it still had an earlier connection for, probably in TIME_WAIT",
        found.connections(),
        found.server()
    );
    // Linux sends the SYN again within milliseconds, and other systems after a second.
    found.finding(found.incidents.lasted >= NOTICEABLE, title).fix(
        "reuse connections, or give the client, or the NAT in front of it, more ports. The server \
         takes a port over only for a SYN with a later timestamp or sequence number",
    )
}
