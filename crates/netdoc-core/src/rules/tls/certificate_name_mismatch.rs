use crate::analysis::check::Fault;
use crate::evidence::check::{Check, TlsFailure};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The server's certificate is for other names.",
    fires_when: "None of the certificate's subject alternative names matches the host in the \
                 URL. It is info if the certificate has no such names and its common name \
                 matches. curl accepts that, but browsers and Go programs do not.",
    remedy: "Use a name that the certificate lists, or give the server a certificate for this \
             name.",
    detectors: &[Detector::Check(in_check)],
    ..Rule::DEFAULT
};

const MOST_NAMES: usize = 8;

fn in_check(check: &Check) -> Known<Vec<Finding>> {
    Ok(other_names(check).or_else(|| common_name_only(check)).into_iter().collect())
}

fn other_names(check: &Check) -> Option<Finding> {
    let Fault::Tls(tls, TlsFailure::Name) = check.fault()? else { return None };
    let (own, host) = (tls.chain.first()?, &check.target.host);
    let mut names: Vec<String> = own.names.iter().take(MOST_NAMES).cloned().collect();
    names.extend(
        (own.names.len() > MOST_NAMES).then(|| format!("{} more", own.names.len() - MOST_NAMES)),
    );
    let is_too_deep =
        |name: &String| name.strip_prefix('*').is_some_and(|domain| host.ends_with(domain));
    let finding = check
        .finding(format!(
            "the certificate of {} is not valid for the name {host}",
            check.target.endpoint()
        ))
        .evidence(if names.is_empty() {
            format!("it has no subject alternative names, and its subject is {}", own.subject)
        } else {
            format!("it is valid for {}", show::list(&names))
        })
        .evidence(own.names.iter().any(is_too_deep).then(|| {
            "a wildcard (*) matches only one label of a name, so it does not match across a dot"
                .to_owned()
        }))
        .fix(format!(
            "Use a name that the certificate lists, or give the server a certificate with {host} \
             among its subject alternative names"
        ));
    Some(finding.fix_if(
        host.parse::<std::net::IpAddr>().is_err(),
        "If the certificate belongs to another site, check the DNS record of this name and the \
         server's virtual hosts",
    ))
}

fn common_name_only(check: &Check) -> Option<Finding> {
    let own = check.visit.exchange.tls.as_ref().filter(|tls| tls.outcome.is_ok())?.chain.first()?;
    let host = &check.target.host;
    let finding = Finding {
        severity: Severity::Info,
        ..check.finding(format!("the certificate has {host} only as its common name"))
    }
    .evidence(
        "curl accepts that, but browsers and programs written in Go or Rust do not".to_owned(),
    )
    .fix(format!("Issue the certificate again with {host} as a subject alternative name"));
    own.names.is_empty().then_some(finding)
}
