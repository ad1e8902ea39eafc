use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A program cannot listen, because another socket has its port.",
    fires_when: "A program's log shows that bind() failed with EADDRINUSE.",
    remedy: "Stop the other program, or use another port.",
    detectors: &[Detector::Pasted(&[], in_program_log)],
    ..Rule::DEFAULT
};

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::AddressInUse])?;
    let (_, port) = logged.host_and_port();
    let title = format!(
        "a program cannot listen{}, because another socket has that port",
        logged.addresses_after("on")
    );
    let finding = logged
        .finding_about_local(Severity::Warning, title, "'address already in use'")
        .fix(text!(
            "Find the process that has the port with {} (add -u for UDP). Stop that process, or \
             use another port",
            look!(Examined, "netdoc conns -p --port {}", port)
        ))
        .fix("If only sockets in TIME_WAIT are listed, set SO_REUSEADDR in the program");
    Some(vec![finding])
}
