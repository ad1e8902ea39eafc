use crate::analysis::pcap::Side;
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Later data arrives, but the segments before it never do.",
    fires_when: "The receiver's ACKs stop at a gap in the data for a second or more, and the gap \
                 is never filled.",
    remedy: "Look for an MTU black hole, or a device that drops those segments.",
    detectors: &[&on(Pcap, |found| match found.kind {
        Kind::NeverArrived(side) => Some(found.finding(&Gap(found, side))),
        _ => None,
    })],
    ..Rule::DEFAULT
};

struct Gap<'a>(&'a ServiceIncidents<'a>, Side);

impl Fault for Gap<'_> {
    fn harm(&self) -> Harm {
        Harm::Hurts
    }

    fn title(&self) -> String {
        let (who, cost) = (self.0.who(self.1), self.0.cost());
        format!("data from {who} never arrived, although later data did ({cost})")
    }

    fn fixes(&self) -> Vec<Text> {
        lines![text!(
            "Look for a device on the path that drops the same segments each time. If those are \
             the full-size segments, {} finds the MTU black hole",
            look!(Examined, "netdoc mtu <HOST>")
        )]
    }
}
