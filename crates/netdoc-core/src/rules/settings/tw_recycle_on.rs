use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "tcp_tw_recycle is on, so the kernel rejects clients that share an address behind NAT.",
    fires_when: "net.ipv4.tcp_tw_recycle is 1. Linux 4.12 removed this setting.",
    remedy: "Set it to 0. If this host is a client that runs out of local ports, use \
             tcp_tw_reuse instead.",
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
    Ok(vec![
        finding
            .evidence(
                "with this setting, the kernel rejects clients that share an address behind NAT"
                    .to_owned(),
            )
            .fix(text!("Turn it off: {}", sysctl::set("net.ipv4.tcp_tw_recycle", 0))),
    ])
}
