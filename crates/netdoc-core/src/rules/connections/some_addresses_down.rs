use crate::analysis::check::ending_words;
use crate::detect::prelude::*;
use crate::evidence::check::{Attempt, Ending};

pub(crate) static RULE: Rule = Rule {
    cause: "A name has several addresses, and some of them fail.",
    fires_when: "One address accepts the connection and another does not. If only ::1 or \
                 127.0.0.1 refuses, the severity is info, because that causes no delay. IPv4 or \
                 IPv6 addresses are ignored if this host has no address of that family.",
    remedy: "Repair the failing addresses, or remove them from DNS.",
    detectors: &[&on(WithCauses, in_check)],
    ..Rule::DEFAULT
};

struct SomeDown<'a> {
    name: &'a str,
    attempts: &'a [Attempt],
    failed: &'a [&'a Attempt],
    /// The failure that says most, and its finding.
    clearest: &'a Attempt,
    cause: &'a Finding,
}

impl Fault for SomeDown<'_> {
    fn harm(&self) -> Harm {
        let is_refused_at_once =
            |it: &&Attempt| it.to.ip().is_loopback() && it.ending == Ending::Reset;
        Harm::hurts_if(!self.failed.iter().all(is_refused_at_once))
    }

    fn title(&self) -> String {
        let (Self { name, attempts, failed, .. }, is_ipv4) = (self, self.clearest.to.is_ipv4());
        if attempts
            .iter()
            .all(|attempt| attempt.is_connected() != (attempt.to.is_ipv4() == is_ipv4))
        {
            let (good, bad) = if is_ipv4 { ("IPv6", "IPv4") } else { ("IPv4", "IPv6") };
            return format!("{name} works over {good}, but not over {bad}");
        }
        let verb = if failed.len() == 1 { "fails" } else { "fail" };
        format!("{} of the {} addresses of {name} {verb}", failed.len(), attempts.len())
    }

    fn fixes(&self) -> Vec<Text> {
        let (name, address) = (self.name, self.clearest.to.ip());
        let remove =
            format!("If {address} is no longer in use, remove it from the DNS records of {name}");
        lines![self.cause.fix.clone(), (self.harm() == Harm::Hurts).then_some(remove)]
    }
}

/// Programs skip such an address at once. This is normal on a host without IPv6.
fn is_of_unused_family(attempt: &Attempt) -> bool {
    let no_route = attempt.route.as_ref().ok().and_then(|route| route.as_ref().err());
    attempt.ending == Ending::NoRoute
        && no_route.is_none_or(|no_route| no_route.addressed_interfaces.is_empty())
}

fn in_check(&Causes { check, of_connect, .. }: &Causes<'_>) -> Option<Finding> {
    let (attempts, working, cause) = (&check.visit.attempts, check.visit.connected()?, of_connect?);
    let failed = attempts.iter().filter(|it| !it.is_connected() && !is_of_unused_family(it));
    let failed: &[&Attempt] = &failed.collect::<Vec<_>>();
    let clearest =
        attempts.get(check.visit.most_telling_failure()?).filter(|_| !failed.is_empty())?;
    let effect = if matches!(clearest.ending, Ending::Silence | Ending::NeverSent) {
        "a program that tries a failing address first has to wait for a timeout"
    } else {
        "a program that tries only one address can fail"
    };
    let others = failed.iter().filter(|attempt| attempt.to != clearest.to).take(4);
    let finding = SomeDown { name: &check.name.as_ref()?.name, attempts, failed, clearest, cause }
        .seen(Some(true))
        .evidence(lines![&cause.title, cause.evidence.clone()])
        .evidence_lines(others.map(|attempt| ending_words(attempt)))
        .evidence(format!("{} works, but {effect}", working.to));
    Some(finding.subjects(failed.iter().map(|attempt| Subject::peer(attempt.to))))
}
