use crate::analysis::pcap::Side;
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "An ACK arrives before the FIN that was sent ahead of it. The receiver ignores the \
            FIN, which must be resent, so closing takes 200 ms or more.",
    fires_when: "An ACK without data, whose sequence number follows the FIN, arrives before the \
                 FIN, and the FIN is then sent a second time. A FIN that is repeated for another reason \
                 is info, because no data waits for it.",
    remedy: "Find what reorders packets of one connection: a bond, several queues, or several \
             paths.",
    detectors: &[&on(Pcap, |found| match found.kind {
        Kind::FinResent(side) | Kind::FinRepeated(side) => {
            Some(found.finding(&FinResent(found, side)))
        }
        _ => None,
    })],
    ..Rule::DEFAULT
};

struct FinResent<'a>(&'a ServiceIncidents<'a>, Side);

impl Fault for FinResent<'_> {
    fn harm(&self) -> Harm {
        Harm::hurts_if(self.0.kind == Kind::FinResent(self.1))
    }

    fn title(&self) -> String {
        let (who, cost) = (self.0.who(self.1), self.0.cost());
        if self.harm() == Harm::NotShown {
            return format!(
                "{who} repeated its FIN on {}, after all data had arrived",
                self.0.connections()
            );
        }
        format!("{who} had to resend a FIN, because its next ACK arrived before the FIN ({cost})")
    }

    fn fixes(&self) -> Vec<Text> {
        if self.harm() == Harm::NotShown {
            return lines![
                "This delays only the close. If it is frequent, look for a firewall or a NAT that \
                 forgets a connection at its first FIN, or for peers that leave without closing"
            ];
        }
        lines![
            "Find what reorders packets of one connection on the path: a bond, several queues or \
             several routes"
        ]
    }
}
