use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A program cannot listen, because another socket has its port.",
    fires_when: "A program's log shows that bind() failed with EADDRINUSE.",
    remedy: "Stop the other program, or use another port.",
    detectors: &[&on(ProgramLog(ProgramError::AddressInUse), |logged| {
        logged.finding_about_local(&InUse(logged), "'address already in use'")
    })],
    ..Rule::DEFAULT
};

struct InUse<'a>(&'a Logged<'a>);

impl Fault for InUse<'_> {
    fn harm(&self) -> Harm {
        Harm::Hurts
    }

    fn title(&self) -> String {
        let address = self.0.addresses_after("on");
        format!("a program cannot listen{address}, because another socket has that port")
    }

    fn fixes(&self) -> Vec<Text> {
        lines![
            text!(
                "Find the process that has the port with {} (add -u for UDP). Stop that process, \
                 or use another port",
                look!(Examined, "netdoc conns -p --port {}", self.0.host_and_port().1)
            ),
            "If only sockets in TIME_WAIT are listed, set SO_REUSEADDR in the program"
        ]
    }
}
