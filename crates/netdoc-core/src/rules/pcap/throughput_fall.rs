use crate::analysis::pcap::Party;
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A connection's throughput falls suddenly, and stays down.",
    fires_when: "Throughput drops to a third or less, and stays there until the connection's end \
                 and for at least a second. It is info if the reason is that the sender has less \
                 to send.",
    remedy: "If the network is the bottleneck, look for a rate limit whose burst allowance ran \
             out.",
    detectors: &[&on(Pcap, |found| match found.kind {
        Kind::Fall(party) => Some(found.finding(&Fall(found, party))),
        _ => None,
    })],
    ..Rule::DEFAULT
};

/// With who limits the connection since. None if the sender has less to send.
struct Fall<'a>(&'a ServiceIncidents<'a>, Option<Party>);

impl Fault for Fall<'_> {
    fn harm(&self) -> Harm {
        Harm::hurts_if(self.1.is_some())
    }

    fn title(&self) -> String {
        format!(
            "throughput fell and stayed down on {} to {}",
            self.0.connections(),
            self.0.server()
        )
    }

    fn fixes(&self) -> Vec<Text> {
        lines![match self.1 {
            Some(Party::Network) => text!(
                "Look for a rate limit whose burst allowance ran out, such as a cloud provider's. \
                 {} shows the limits that the host can see",
                look!(Examined, "netdoc drops")
            ),
            Some(_) =>
                "The receiver began to read more slowly. Find what changed in that program".into(),
            None => text!(
                "The sender had less to send from then on. If that was not intended, find what \
                 changed in that program"
            ),
        }]
    }
}
