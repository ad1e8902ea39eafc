use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Packets have to be routed through this host, and ip_forward is 0.",
    fires_when: "Docker warns that IPv4 forwarding is disabled.",
    remedy: "Turn forwarding on, and find what turned it off.",
    detectors: &[Detector::Pasted(&[], in_program_log)],
    ..Rule::DEFAULT
};

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::ForwardingOff])?;
    let finding = logged.finding(Severity::Warning, "IPv4 forwarding is off, so containers cannot reach the network", "that forwarding is disabled")
        .fix("`sysctl -w net.ipv4.ip_forward=1`. The host then routes between all its interfaces, unless its firewall forbids that")
        .fix("Find the file that turns it off again: `grep -r ip_forward /etc/sysctl.conf /etc/sysctl.d`");
    Some(vec![finding])
}
