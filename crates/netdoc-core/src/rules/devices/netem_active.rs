use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Someone has added delay or loss on purpose.",
    fires_when: "There is a netem qdisc, or a helper of netdoc's userspace engine.",
    remedy: "Remove it when the test is over.",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    is_deliberate: true,
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let findings = window.now.impairments.as_ref()?.iter().map(|impairment| {
        let purpose = if impairment.overdue { ", which is overdue" } else { " on purpose" };
        let title = format!("{} adds {}{purpose}", impairment.dev, impairment.effects.describe());
        let overflowed = impairment.dropped_packets > impairment.memory_drops.unwrap_or(0)
            && impairment.effects.loss.is_zero()
            && !impairment.effects.loss_model;
        let maker = if impairment.managed { "netdoc" } else { "another tool" };
        Finding::new(Severity::Warning, window.ongoing(), title)
            .evidence(format!(
                "{}, made by {maker}, on the {} engine, for {}",
                impairment.id,
                impairment.engine.name(),
                impairment.traffic()
            ))
            .evidence(
                impairment
                    .unattended
                    .then(|| "its watchdog is dead, so it will not end by itself".to_owned()),
            )
            .evidence(format!(
                "{} sent, {} dropped",
                show::plural(impairment.sent_packets, "packet"),
                show::count(impairment.dropped_packets)
            ))
            .evidence(overflowed.then(|| {
                format!(
                    "no loss was asked for, so its queue of {} overflowed",
                    show::plural(impairment.limit_packets, "packet")
                )
            }))
            .evidence(impairment.memory_drops_sentence())
            .subject(Subject::interface(&impairment.dev))
            .fix(format!("If the test is over: `{}`", impairment.undo))
    });
    Ok(findings.collect())
}
