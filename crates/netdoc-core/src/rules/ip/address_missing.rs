use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A program needs a local address that this host does not have.",
    fires_when: "A program logs EADDRNOTAVAIL for a bind, or for a connect to ::1.",
    remedy: "Use an address that the host has, or add the missing one.",
    detectors: &[&on(ProgramLog(ProgramError::AddressMissing), |logged| {
        logged.finding_about_local(&AddressMissing(logged), "'cannot assign requested address'")
    })],
    ..Rule::DEFAULT
};

struct AddressMissing<'a>(&'a Logged<'a>);

impl Fault for AddressMissing<'_> {
    fn harm(&self) -> Harm {
        Harm::Hurts
    }

    fn title(&self) -> String {
        let address = self.0.addresses_after("for");
        format!("this host does not have the address that a program needs{address}")
    }

    fn fixes(&self) -> Vec<Text> {
        lines![
            self.0.ip().is_some_and(|ip| ip.is_ipv6() && ip.is_loopback()).then_some(
                "IPv6 is turned off on this host, as it is in many containers. Use 127.0.0.1 in \
                 place of localhost or ::1"
            ),
            text!(
                "{} lists the host's addresses. Use one of those, or 0.0.0.0 to listen on all of \
                 them. The public address of a cloud machine is usually not in that list",
                look!(Examined, "ip addr")
            )
        ]
    }
}
