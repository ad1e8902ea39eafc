use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A program cannot send, because a queue on this host is full.",
    fires_when: "A program's log shows that a send failed with ENOBUFS.",
    remedy: "Find out whether the interface's qdisc or the neighbour table is full.",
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
        "sending{} has failed, because a queue on this host was full",
        logged.addresses_after("to")
    );
    Some(vec![logged.finding(Severity::Warning, title, "'no buffer space available'").fix(text!(
        "Run {} on that host to see whether the interface's qdisc or the neighbour table is \
             full. A qdisc also fills up when a network card or a Wi-Fi link hangs",
        look!(Examined, "netdoc drops")
    ))])
}
