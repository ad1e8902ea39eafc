use crate::analysis::pcap::Side;
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The receiver asks for a lost segment, and the sender does not resend it.",
    fires_when: "After three duplicate ACKs, the sender sends nothing for at least 150 ms and at \
                 least two round trips.",
    remedy: "Capture at the sender. If the ACKs arrive there, check the sender's counters \
             TCPWqueueTooBig and TCPSACKDiscard.",
    detectors: &[&on(Pcap, |found| match found.kind {
        Kind::IgnoredDuplicateAcks(side) => Some(found.finding(&NotResent(found, side))),
        _ => None,
    })],
    ..Rule::DEFAULT
};

struct NotResent<'a>(&'a ServiceIncidents<'a>, Side);

impl Fault for NotResent<'_> {
    fn harm(&self) -> Harm {
        Harm::Hurts
    }

    fn title(&self) -> String {
        let (who, cost) = (self.0.who(self.1), self.0.cost());
        format!("{who} did not retransmit in time after duplicate ACKs ({cost})")
    }

    fn fixes(&self) -> Vec<Text> {
        lines![text!(
            "Capture at the {}, to see whether the ACKs arrive and the retransmission leaves. {} \
             there shows whether its kernel is unable to retransmit",
            self.1.name(),
            look!(OtherHost, "netdoc drops")
        )]
    }
}
