use crate::analysis::check::ending_words;
use crate::evidence::check::{Attempt, Check, Ending};
use crate::rules::failed_connect::FailedConnect;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A name has several addresses, and some of them fail.",
    fires_when: "One address accepts the connection and another does not. If only ::1 or \
                 127.0.0.1 refuses, the severity is info, because that causes no delay. IPv4 or \
                 IPv6 addresses are ignored if this host has no address of that family.",
    remedy: "Repair the failing addresses, or remove them from DNS.",
    detectors: &[Detector::Check(in_check)],
    ..Rule::DEFAULT
};

fn in_check(check: &Check) -> Known<Vec<Finding>> {
    Ok(failing_addresses(check).into_iter().collect())
}

/// Programs skip such an address at once. This is normal on a host without IPv6.
fn is_of_unused_family(attempt: &Attempt) -> bool {
    let no_route = attempt.route.as_ref().ok().and_then(|route| route.as_ref().err());
    attempt.ending == Ending::NoRoute
        && no_route.is_none_or(|no_route| no_route.addressed_interfaces.is_empty())
}

fn failing_addresses(check: &Check) -> Option<Finding> {
    let (attempts, working) = (&check.visit.attempts, check.visit.connected()?);
    let failed: Vec<&Attempt> = attempts
        .iter()
        .filter(|attempt| !attempt.is_connected() && !is_of_unused_family(attempt))
        .collect();
    let clearest =
        attempts.get(check.visit.most_telling_failure()?).filter(|_| !failed.is_empty())?;
    let (name, cause) =
        (&check.name.as_ref()?.name, FailedConnect::new(check, clearest).explained()?);
    let family = |attempt: &Attempt| if attempt.to.is_ipv4() { "IPv4" } else { "IPv6" };
    let title = if attempts
        .iter()
        .all(|attempt| attempt.is_connected() != (family(attempt) == family(clearest)))
    {
        format!("{name} works over {}, but not over {}", family(working), family(clearest))
    } else {
        format!(
            "{} of the {} addresses of {name} {}",
            failed.len(),
            attempts.len(),
            if failed.len() == 1 { "fails" } else { "fail" }
        )
    };
    let is_harmless = failed
        .iter()
        .all(|attempt| attempt.to.ip().is_loopback() && attempt.ending == Ending::Reset);
    let effect = if matches!(clearest.ending, Ending::Silence | Ending::NeverSent) {
        "a program that tries a failing address first has to wait for a timeout"
    } else {
        "a program that tries only one address can fail"
    };
    let others = failed.iter().filter(|attempt| attempt.to != clearest.to).take(4);
    let finding = Finding::new(
        if is_harmless { Severity::Info } else { Severity::Warning },
        Some(true),
        title,
    )
    .evidence(cause.title)
    .evidence_lines(cause.evidence)
    .evidence_lines(others.map(|attempt| ending_words(attempt)))
    .evidence(format!("{} works, but {effect}", working.to))
    .subjects(failed.iter().map(|attempt| Subject::peer(attempt.to)))
    .fixes(cause.fix)
    .fix_if(
        !is_harmless,
        format!(
            "If {} is no longer in use, remove it from the DNS records of {name}",
            clearest.to.ip()
        ),
    );
    Some(finding)
}
