use crate::analysis::pcap::{Kind, Party};
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A connection's throughput falls suddenly, and stays down.",
    fires_when: "It drops to a third or less, from then to its end and for at least a second. \
                 It is info if the sender has less to send.",
    remedy: "If the network holds it back, look for a rate limit whose burst allowance ran \
             out.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::Fall(party) = found.kind else { return None };
    let title =
        format!("throughput fell and stayed down on {} to {}", found.connections(), found.server());
    Some(found.finding(party.is_some(), title).fix(match party {
        Some(Party::Network) => {
            "look for a rate limit whose burst allowance ran out, such as a cloud provider's: \
             `netdoc drops` shows those that the host can see"
        }
        Some(_) => "the receiver began to read more slowly: find what changed in that program",
        None => {
            "the sender had less to send from then on: if that was not meant, find what changed in \
             that program"
        }
    }))
}
