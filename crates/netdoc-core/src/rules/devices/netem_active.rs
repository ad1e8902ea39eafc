use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Someone has added delay or loss on purpose.",
    fires_when: "An interface has a netem qdisc, or a helper process of netdoc's userspace \
                 engine is running.",
    remedy: "Remove the impairment when the test is over.",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    is_deliberate: true,
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let findings = window.now.impairments.as_ref()?.iter().map(|impairment| {
        let purpose =
            if impairment.overdue { ", which is overdue for removal" } else { " on purpose" };
        let title = format!("{} adds {}{purpose}", impairment.dev, impairment.effects.describe());
        let overflowed = impairment.dropped_packets > impairment.memory_drops.unwrap_or(0)
            && impairment.effects.loss.is_zero()
            && !impairment.effects.loss_model;
        let maker = if impairment.managed { "netdoc" } else { "another tool" };
        Finding::new(Severity::Warning, window.ongoing(), title)
            .evidence(format!(
                "the impairment {} was added by {maker}, runs on the {} engine, and applies to {}",
                impairment.id,
                impairment.engine.name(),
                impairment.traffic()
            ))
            .evidence(impairment.unattended.then(|| {
                "its watchdog process has died, so the impairment will not be removed \
                 automatically"
                    .to_owned()
            }))
            .evidence(format!(
                "it has sent {} and dropped {}",
                show::plural(impairment.sent_packets, "packet"),
                show::count(impairment.dropped_packets)
            ))
            .evidence(overflowed.then(|| {
                format!(
                    "no loss was configured, so the drops mean that its queue of {} overflowed",
                    show::plural(impairment.limit_packets, "packet")
                )
            }))
            .evidence(impairment.memory_drops_sentence())
            .subject(Subject::interface(&impairment.dev))
            .fix(text!("If the test is over, remove the impairment: {}", impairment.removal()))
    });
    Ok(findings.collect())
}
