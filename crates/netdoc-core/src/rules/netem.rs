//! Trouble that someone asked for.

use crate::Known;
use crate::finding::{Finding, Severity, Subject};
use crate::units::show;
use crate::window::Window;

pub(super) fn active(window: &Window) -> Known<Vec<Finding>> {
    let findings = window.now.impairments.as_ref()?.iter().map(|impairment| {
        let title = format!("{} adds {} on purpose", impairment.dev, impairment.effects.describe());
        let overflowed = impairment.dropped_packets > 0
            && !impairment.managed
            && impairment.effects.loss.is_zero()
            && !impairment.effects.loss_model;
        let maker = if impairment.managed { "netdoc" } else { "another tool" };
        Finding::new(Severity::Warning, window.ongoing(), title)
            .evidence(format!(
                "{}, made by {maker}, on the {} engine",
                impairment.id,
                impairment.engine.name()
            ))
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
            .subject(Subject::interface(&impairment.dev))
            .fix(format!("If the test is over: `{}`", impairment.undo))
    });
    Ok(findings.collect())
}
