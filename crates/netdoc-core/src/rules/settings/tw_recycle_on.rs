use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "tcp_tw_recycle is on, so the kernel rejects clients that share an address behind NAT.",
    fires_when: "net.ipv4.tcp_tw_recycle is 1. Linux 4.12 removed this setting.",
    remedy: "Set it to 0. If this host is a client that runs out of local ports, use \
             tcp_tw_reuse instead.",
    detectors: &[&on(Host, on_host)],
    also_in: &[Command::Limits],
    ..Rule::DEFAULT
};

const REMOVED_IN: (u32, u32) = (4, 12);
const KEY: &str = "net.ipv4.tcp_tw_recycle";

struct RecycleOn;

impl Fault for RecycleOn {
    fn harm(&self) -> Harm {
        Harm::Imminent
    }

    fn title(&self) -> String {
        format!("{KEY} is on")
    }

    fn fixes(&self) -> Vec<Text> {
        lines![text!("Turn it off: {}", sysctl::set(KEY, 0))]
    }
}

fn on_host(window: &Window) -> Known<Option<Finding>> {
    let setting = window.now.sysctl::<u8>(KEY);
    let is_removed = setting.is_err() && window.now.kernel_version() >= Some(REMOVED_IN);
    let effect = "with this setting, the kernel rejects clients that share an address behind NAT";
    Ok((!is_removed && setting? == 1).then(|| RecycleOn.seen(Some(true)).evidence(effect)))
}
