use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A program cannot send, because a queue on this host is full.",
    fires_when: "A program's log shows that a send failed with ENOBUFS.",
    remedy: "Find out whether the interface's qdisc or the neighbour table is full.",
    detectors: &[&on(ProgramLog(ProgramError::NoBufferToSend), |logged| {
        logged.finding(&FullQueue(logged), "'no buffer space available'")
    })],
    caused_by: &[
        (RuleId::QdiscDrops, always),
        (RuleId::NeighbourTableFull, always),
        (RuleId::NicHang, always),
    ],
    explains: &[Claim::Reasons("QDISC_* FQ_* CAKE_* IpOutDiscards TcpExtTCPRetransFail")],
    ..Rule::DEFAULT
};

struct FullQueue<'a>(&'a Logged<'a>);

impl Fault for FullQueue<'_> {
    fn harm(&self) -> Harm {
        Harm::Hurts
    }

    fn title(&self) -> String {
        let to = self.0.addresses_after("to");
        format!("sending{to} has failed, because a queue on this host was full")
    }

    fn fixes(&self) -> Vec<Text> {
        lines![text!(
            "Run {} on that host to see whether the interface's qdisc or the neighbour table is \
             full. A qdisc also fills up when a network card or a Wi-Fi link hangs",
            look!(Examined, "netdoc drops")
        )]
    }
}
