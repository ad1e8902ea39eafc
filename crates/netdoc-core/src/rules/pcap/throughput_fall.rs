use crate::analysis::pcap::{Kind, Party};
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A connection's throughput falls suddenly, and stays down.",
    fires_when: "Throughput drops to a third or less, and stays there until the connection's end \
                 and for at least a second. It is info if the reason is that the sender has less \
                 to send.",
    remedy: "If the network is the bottleneck, look for a rate limit whose burst allowance ran \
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
            text!("Look for a rate limit whose burst allowance ran out, such as a cloud provider's. {} \
             shows the limits that the host can see", look!(Examined, "netdoc drops"))
        }
        Some(_) => "The receiver began to read more slowly. Find what changed in that program".into(),
        None => {
            "The sender had less to send from then on. If that was not intended, find what \
             changed in that program".into()
        }
    }))
}
