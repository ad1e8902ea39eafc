use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "rmem_max was lowered to save memory, which starves every program that asks for a \
            buffer.",
    fires_when: "It is under 100,000 bytes.",
    remedy: "Put it back. It is only a cap, and an idle connection uses no buffer.",
    detectors: &[Detector::Host(&[Command::Limits], on_host)],
    ..Rule::DEFAULT
};

/// No kernel has had a lower default.
const TINY_BYTES: u64 = 100_000;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let bytes: u64 = window.now.sysctl("net.core.rmem_max")?;
    let title = format!("net.core.rmem_max is only {bytes} bytes");
    let finding = Finding::new(Severity::Warning, Some(true), title)
        .evidence(RULE.cause.to_owned())
        .fix("`sysctl -w net.core.rmem_max=212992`");
    Ok(Vec::from_iter((bytes < TINY_BYTES).then_some(finding)))
}
