use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "tcp_tw_recycle is on, which turns away clients that share an address behind NAT.",
    fires_when: "The setting is 1. Linux 4.12 removed it.",
    remedy: "Set it to 0. A client that is short of ports wants tcp_tw_reuse.",
    detectors: &[Detector::Host(&[Command::Limits], on_host)],
    ..Rule::DEFAULT
};

const REMOVED_IN: (u32, u32) = (4, 12);

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let setting = window.now.sysctl::<u8>("net.ipv4.tcp_tw_recycle");
    if setting.is_err() && window.now.kernel_version() >= Some(REMOVED_IN) || setting? != 1 {
        return Ok(Vec::new());
    }
    let finding = Finding::new(Severity::Warning, Some(true), "net.ipv4.tcp_tw_recycle is on");
    Ok(vec![finding.evidence(RULE.cause.to_owned()).fix("`sysctl -w net.ipv4.tcp_tw_recycle=0`")])
}
