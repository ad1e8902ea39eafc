use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Sends fail because a queue of this host is full.",
    fires_when: "A program logs ENOBUFS for a send.",
    remedy: "Find the queue: the interface's qdisc, or the neighbour table.",
    detectors: &[Detector::Pasted(&[], in_program_log)],
    caused_by: &[
        (RuleId::QdiscDrops, |_, _, _| true),
        (RuleId::NeighbourTableFull, |_, _, _| true),
        (RuleId::NicHang, |_, _, _| true),
    ],
    ..Rule::DEFAULT
};

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::NoBufferToSend])?;
    let title = format!(
        "sends{} have failed on this host, because a queue was full",
        logged.addresses_after("to")
    );
    Some(vec![logged.finding(Severity::Warning, title, "'no buffer space available'").fix("`netdoc drops` on that host says which: the interface's qdisc, which also fills when a card or a Wi-Fi link hangs, or the neighbour table")])
}
