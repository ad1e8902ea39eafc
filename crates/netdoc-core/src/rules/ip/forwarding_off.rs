use crate::analysis::check::ConnectCause;
use crate::rules::failed_connect::FailedConnect;
use crate::rules::prelude::*;
use crate::util::text::shell_word;

pub(crate) static RULE: Rule = Rule {
    cause: "Packets have to be routed through this host, and ip_forward is 0.",
    fires_when: "Docker warns that IPv4 forwarding is disabled. \
                 Or a check finds that the host must route for a namespace, and does not.",
    remedy: "Turn forwarding on, and find what turned it off.",
    detectors: &[Detector::Pasted(&[], in_program_log), Detector::Connect(in_connect)],
    ..Rule::DEFAULT
};

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::ForwardingOff])?;
    let finding = logged.finding(Severity::Warning, "IPv4 forwarding is off, so containers cannot reach the network", "that forwarding is disabled")
        .fix("`sysctl -w net.ipv4.ip_forward=1`. The host then routes between all its interfaces, unless its firewall forbids that")
        .fix("Find the file that turns it off again: `grep -r ip_forward /etc/sysctl.conf /etc/sysctl.d`");
    Some(vec![finding])
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::ForwardingOff(side) = failed.cause else { return None };
    let interface = &side.view.interface;
    let finding = failed
        .finding("the host does not forward the namespace's packets, because forwarding is off")
        .evidence(format!(
            "they arrive on {interface}, and their destination is not an address of the host"
        ))
        .subject(Subject::interface(interface));
    let both_ways =
        "The host then routes between all its interfaces, unless its firewall forbids that";
    // Writing ip_forward sets every interface, but only if its own value changes.
    let own_key = format!("net.ipv4.conf.{}.forwarding=1", interface.replace('.', "/"));
    Some(if failed.to().is_ipv4() {
        finding
            .fix(format!("`sysctl -w net.ipv4.ip_forward=1 {}`. {both_ways}", shell_word(&own_key)))
    } else {
        finding.fix(format!("`sysctl -w net.ipv6.conf.all.forwarding=1`. {both_ways}. If its own route comes from router advertisements, first set accept_ra=2 on that interface"))
    })
}
