use std::time::Duration;

use crate::analysis::check::Fault;
use crate::evidence::check::{Certificate, Check, TlsFailure};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A certificate of the server has expired, or is not valid yet.",
    fires_when: "The time on this host is outside the certificate's validity period. It is info \
                 if the certificate expires within 14 days.",
    remedy: "Renew the certificate and reload the server, or correct this host's clock.",
    detectors: &[Detector::Check(in_check)],
    ..Rule::DEFAULT
};

const SOON_S: i64 = 14 * 24 * 3600;

fn in_check(check: &Check) -> Known<Vec<Finding>> {
    Ok(not_valid_now(check).or_else(|| expires_soon(check)).into_iter().collect())
}

fn time_between(one_s: i64, other_s: i64) -> String {
    const DAY_S: u64 = 24 * 3600;
    let seconds = one_s.abs_diff(other_s);
    if seconds >= 2 * DAY_S {
        show::plural(seconds / DAY_S, "day")
    } else {
        show::duration(Duration::from_secs(seconds))
    }
}

fn not_valid_now(check: &Check) -> Option<Finding> {
    let Fault::Tls(tls, TlsFailure::Dates) = check.fault()? else { return None };
    let is_invalid = |certificate: &Certificate| {
        !(certificate.not_before.unix_s..=certificate.not_after.unix_s).contains(&check.now_s)
    };
    let place = tls.chain.iter().position(is_invalid).unwrap_or(0);
    let (Certificate { subject, not_before, not_after, .. }, host) =
        (tls.chain.get(place)?, &check.target.host);
    let which = if place == 0 {
        format!("the certificate of {host}")
    } else {
        format!("the intermediate certificate '{subject}' of {host}")
    };
    let is_early = check.now_s < not_before.unix_s;
    let title = if is_early {
        format!(
            "{which} is not valid until {} from now",
            time_between(check.now_s, not_before.unix_s)
        )
    } else {
        format!("{which} expired {} ago", time_between(check.now_s, not_after.unix_s))
    };
    let finding = check
        .finding(title)
        .evidence(format!("it is valid from {} to {}", not_before.shown, not_after.shown))
        .evidence(
            (!tls.is_for_this_name)
                .then(|| format!("the server's certificate is also not valid for the name {host}")),
        );
    Some(match (is_early, place) {
        (true, _) => finding.fix(text!(
            "Check this host's clock with {}. If the clock is right, the server needs a \
             certificate that is valid today",
            look!(ItsHost, "date -u")
        )),
        (false, 0) => finding
            .fix(
                "Renew the certificate, and reload the server. The server uses the old \
                 certificate until it is reloaded",
            )
            .fix(text!(
                "If the certificate should still be valid, check this host's clock with {}",
                look!(ItsHost, "date -u")
            )),
        (false, _) => finding.fix(
            "Get the current intermediate certificate from the issuer, put it in the server's \
             chain file, and reload the server",
        ),
    })
}

fn expires_soon(check: &Check) -> Option<Finding> {
    let own = check.visit.exchange.tls.as_ref().filter(|tls| tls.outcome.is_ok())?.chain.first()?;
    let title = format!(
        "the certificate of {} expires in {}",
        check.target.host,
        time_between(check.now_s, own.not_after.unix_s)
    );
    let finding = Finding { severity: Severity::Info, ..check.finding(title) }
        .evidence(format!("it is valid from {} to {}", own.not_before.shown, own.not_after.shown))
        .fix("Renew the certificate before it expires, or check that its automatic renewal works");
    (own.not_after.unix_s - check.now_s < SOON_S).then_some(finding)
}
