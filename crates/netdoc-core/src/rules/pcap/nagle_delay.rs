use crate::analysis::pcap::Side;
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A program writes a message in parts. Nagle's algorithm delays the last part until an \
            ACK arrives, and the peer delays that ACK by 40 ms.",
    fires_when: "A short segment is acknowledged 35 to 260 ms late, and its sender sends more \
                 within a millisecond of the ACK. It is info if this happens only once.",
    remedy: "Set TCP_NODELAY, or write each message with one call.",
    detectors: &[&on(Pcap, |found| match found.kind {
        Kind::Nagle(side) => Some(found.finding(&Nagle(found, side))),
        _ => None,
    })],
    ..Rule::DEFAULT
};

struct Nagle<'a>(&'a ServiceIncidents<'a>, Side);

impl Fault for Nagle<'_> {
    fn harm(&self) -> Harm {
        Harm::hurts_if(self.0.incidents.count > 1)
    }

    fn title(&self) -> String {
        let (who, cost) = (self.0.who(self.1), self.0.cost());
        format!("{who} waited for a delayed ACK before it sent more ({cost})")
    }

    fn fixes(&self) -> Vec<Text> {
        let side = self.1.name();
        lines![format!(
            "Set TCP_NODELAY in the {side}, or have it write each message with one call"
        )]
    }
}
