use crate::analysis::pcap::Side;
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Connections end with a reset.",
    fires_when: "A TCP reset (RST) comes before both sides have sent a FIN. It is a warning if a \
                 request or data was still pending, and otherwise info.",
    remedy: "Look for a crash or a timeout in the log of the side that sent the reset. If the \
             reset has a different TTL than that side's other packets, suspect a firewall or a \
             load balancer.",
    detectors: &[&on(Pcap, |found| match found.kind {
        Kind::Reset(side) | Kind::IdleReset(side) => Some(found.finding(&Reset(found, side))),
        _ => None,
    })],
    ..Rule::DEFAULT
};

struct Reset<'a>(&'a ServiceIncidents<'a>, Side);

impl Fault for Reset<'_> {
    fn harm(&self) -> Harm {
        Harm::hurts_if(self.0.kind == Kind::Reset(self.1))
    }

    fn title(&self) -> String {
        let pending = if self.harm() == Harm::Hurts {
            "a request or data was still"
        } else {
            "no request or data was"
        };
        format!("{} reset {} while {pending} pending", self.0.who(self.1), self.0.connections())
    }

    fn fixes(&self) -> Vec<Text> {
        lines![match self.harm() {
            Harm::Hurts => text!(
                "Unless the {} abandons transfers on purpose, look in its log for a crash or a timeout",
                self.1.name()
            ),
            _ => text!(
                "This is harmless if the program always closes with a reset, as health checks do. \
                 A reset after a long idle period means an idle timeout"
            ),
        }]
    }
}
