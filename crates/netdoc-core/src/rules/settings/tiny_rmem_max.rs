use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "net.core.rmem_max is so low that every program that sets SO_RCVBUF gets a very small \
            receive buffer.",
    fires_when: "net.core.rmem_max is under 100,000 bytes.",
    remedy: "Restore the usual value. A low value saves little memory: the setting is only an \
             upper limit, and an idle connection uses no buffer.",
    detectors: &[Detector::Host(&[Command::Limits], on_host)],
    ..Rule::DEFAULT
};

/// No kernel has had a lower default.
const TINY_BYTES: u64 = 100_000;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let bytes: u64 = window.now.sysctl("net.core.rmem_max")?;
    let title = format!("net.core.rmem_max is only {bytes} bytes");
    let finding = Finding::new(Severity::Warning, Some(true), title)
        .evidence("a program that sets SO_RCVBUF gets only a very small receive buffer".to_owned())
        .fix(text!("Restore the usual value: {}", sysctl::set("net.core.rmem_max", 212_992)));
    Ok(Vec::from_iter((bytes < TINY_BYTES).then_some(finding)))
}
