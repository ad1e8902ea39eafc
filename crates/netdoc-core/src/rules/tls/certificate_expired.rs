use crate::detect::prelude::*;
use crate::evidence::check::{Certificate, TlsFailure};

pub(crate) static RULE: Rule = Rule {
    cause: "A certificate of the server has expired, or is not valid yet.",
    fires_when: "The time on this host is outside the certificate's validity period. It is info \
                 if the certificate expires within 14 days.",
    remedy: "Renew the certificate and reload the server, or correct this host's clock.",
    detectors: &[&on(given::<Check>(), in_check)],
    ..Rule::DEFAULT
};

const SOON_S: i64 = 14 * 24 * 3600;

struct Dates<'a> {
    check: &'a Check,
    certificate: &'a Certificate,
    is_intermediate: bool,
    /// False if it only expires soon.
    is_refused: bool,
}

impl Fault for Dates<'_> {
    fn harm(&self) -> Harm {
        if self.is_refused { Harm::Blocks } else { Harm::NotShown }
    }

    fn title(&self) -> String {
        let (Certificate { subject, not_before, not_after, .. }, now_s) =
            (self.certificate, self.check.now_s);
        let which = if self.is_intermediate {
            &format!("intermediate certificate '{subject}'")
        } else {
            "certificate"
        };
        let when = match (self.is_refused, now_s < not_before.unix_s) {
            (false, _) => format!("expires in {}", time_between(now_s, not_after.unix_s)),
            (_, true) => {
                format!("is not valid until {} from now", time_between(now_s, not_before.unix_s))
            }
            (_, false) => format!("expired {} ago", time_between(now_s, not_after.unix_s)),
        };
        format!("the {which} of {} {when}", self.check.target.host)
    }

    fn fixes(&self) -> Vec<Text> {
        let clock = look!(ItsHost, "date -u");
        match (self.is_refused, self.is_intermediate) {
            (false, _) => lines![
                "Renew the certificate before it expires, or check that its automatic renewal works"
            ],
            _ if self.check.now_s < self.certificate.not_before.unix_s => lines![text!(
                "Check this host's clock with {}. If the clock is right, the server needs a \
                 certificate that is valid today",
                clock
            )],
            (_, false) => lines![
                "Renew the certificate, and reload the server. The server uses the old certificate \
                 until it is reloaded",
                text!(
                    "If the certificate should still be valid, check this host's clock with {}",
                    clock
                )
            ],
            (_, true) => lines![
                "Get the current intermediate certificate from the issuer, put it in the server's \
                 chain file, and reload the server"
            ],
        }
    }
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

fn in_check(check: &Check) -> Option<Finding> {
    let (tls, host) = (check.visit.exchange.tls.as_ref()?, &check.target.host);
    let is_refused = matches!(check.fault(), Some(Failure::Tls(_, TlsFailure::Dates)));
    let is_invalid =
        |it: &Certificate| !(it.not_before.unix_s..=it.not_after.unix_s).contains(&check.now_s);
    let place = tls.chain.iter().position(is_invalid).filter(|_| is_refused).unwrap_or(0);
    let certificate @ Certificate { not_before, not_after, .. } = tls.chain.get(place)?;
    (is_refused || tls.outcome.is_ok() && not_after.unix_s - check.now_s < SOON_S).then_some(())?;
    let finding = check
        .finding(&Dates { check, certificate, is_intermediate: place > 0, is_refused })
        .evidence(format!("it is valid from {} to {}", not_before.shown, not_after.shown));
    Some(finding.evidence_if(
        is_refused && !tls.is_for_this_name,
        format!("the server's certificate is also not valid for the name {host}"),
    ))
}
