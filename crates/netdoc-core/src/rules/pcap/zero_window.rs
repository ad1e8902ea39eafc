use crate::analysis::pcap::Side;
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "One side reads so slowly that its TCP receive window falls to zero, and the other \
            side must wait.",
    fires_when: "One side advertises a zero window. It is info if the waits add up to less than \
                 200 ms.",
    remedy: "Find what keeps that program from reading. A larger buffer only helps with bursts.",
    detectors: &[&on(Pcap, |found| match found.kind {
        Kind::ZeroWindow(side) => Some(found.finding(&ZeroWindow(found, side))),
        _ => None,
    })],
    ..Rule::DEFAULT
};

/// Zero windows that add up to less than one retransmission timeout are only short bursts.
const NOTICEABLE: Duration = Duration::from_millis(200);

struct ZeroWindow<'a>(&'a ServiceIncidents<'a>, Side);

impl Fault for ZeroWindow<'_> {
    fn harm(&self) -> Harm {
        Harm::hurts_if(self.0.incidents.lasted >= NOTICEABLE)
    }

    fn title(&self) -> String {
        let (who, cost) = (self.0.who(self.1), self.0.cost());
        format!("{who} advertised a zero window, so the sender had to wait ({cost})")
    }

    fn fixes(&self) -> Vec<Text> {
        let (side, doctor) = (self.1.name(), look!(OtherHost, "netdoc doctor"));
        lines![text!(
            "The {side} does not read fast enough. Run {} there to find the process",
            doctor
        )]
    }
}
