use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A program needs a local address that this host does not have.",
    fires_when: "A program logs EADDRNOTAVAIL for a bind, or for a connect to ::1.",
    remedy: "Use an address that the host has, or add the missing one.",
    detectors: &[Detector::Pasted(&[], in_program_log)],
    ..Rule::DEFAULT
};

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::AddressMissing])?;

    let title = format!(
        "this host does not have the address that a program needs{}",
        logged.addresses_after("for")
    );
    let finding = logged
        .finding_about_local(Severity::Warning, title, "'cannot assign requested address'")
        .fix_if(
            logged.host() == Some("::1"),
            "IPv6 is turned off on this host, as it is in many containers. Use 127.0.0.1 in \
             place of localhost or ::1",
        )
        .fix(text!(
            "{} lists the host's addresses. Use one of those, or 0.0.0.0 to listen on all of \
             them. The public address of a cloud machine is usually not in that list",
            look!(Examined, "ip addr")
        ));
    Some(vec![finding])
}
