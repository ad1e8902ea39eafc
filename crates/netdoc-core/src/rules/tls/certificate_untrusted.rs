use crate::analysis::check::Fault;
use crate::evidence::check::{Check, TlsFailure};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The server's certificate does not lead to a trusted root.",
    fires_when: "The certificate is self-signed, its issuer is unknown, the server does not send \
                 an intermediate certificate, or a certificate in the chain is not valid for its \
                 purpose.",
    remedy: "Have the server send its whole chain, or trust its CA on this host.",
    detectors: &[Detector::Check(in_check)],
    ..Rule::DEFAULT
};

const TRUST: &str = "pass it with --cacert, or add it to the system's trust store";

fn in_check(check: &Check) -> Known<Vec<Finding>> {
    Ok(untrusted(check).into_iter().collect())
}

fn untrusted(check: &Check) -> Option<Finding> {
    let host = &check.target.host;
    let tls = match check.fault()? {
        Fault::Tls(tls, TlsFailure::UnknownIssuer) => tls,
        Fault::Tls(_, TlsFailure::Certificate(fault)) => {
            let finding = check
                .finding(format!("the certificate of {host} cannot be used"))
                .evidence(fault.clone());
            return Some(finding.fix(
                "Issue a new server certificate. Some clients are less strict and accept this one",
            ));
        }
        _ => return None,
    };
    let (own, last) = (tls.chain.first()?, tls.chain.last()?);
    // A public CA never signs a server's certificate with its root, and says where its intermediate is.
    let lacks_intermediate = tls.chain.len() == 1
        && (own.issuer_url.is_some()
            || tls.roots_are_chosen
            || own.issuer.to_lowercase().contains("intermediate"));
    let send_chain = "put the intermediate certificate after the server's own in its certificate \
                      file, and reload the server";
    let finding = match (own.is_self_signed, lacks_intermediate) {
        _ if tls.root_count == 0 && !own.is_self_signed => check
            .finding(format!("this host has no trusted certificates, so it cannot verify {host}"))
            .fix("Install the package ca-certificates, or pass a CA's certificate with --cacert"),
        (true, _) => check
            .finding(format!("the certificate of {host} is self-signed"))
            .evidence(format!("its subject is '{}', and it is not in {}", own.subject, tls.roots))
            .fix(format!(
                "Give the server a certificate from a CA that its clients trust. Or get this \
                 certificate from the server's owner, and {TRUST}"
            )),
        (false, true) => check
            .finding(format!(
                "the certificate of {host} is not trusted, probably because an intermediate \
                 certificate is missing"
            ))
            .evidence(format!(
                "the server sends only its own certificate, and its issuer '{}' is not in {}",
                own.issuer, tls.roots
            ))
            .evidence(own.issuer_url.as_ref().map(|url| {
                format!(
                    "the certificate says that the issuer's certificate is at {url}. Browsers \
                     fetch it from there, but most other programs do not"
                )
            }))
            .fix(format!("On the server, {send_chain}"))
            .fix(format!(
                "If '{}' is a private root CA, get its certificate and {TRUST}",
                own.issuer
            )),
        (false, false) => check
            .finding(format!(
                "the certificate of {host} is from a CA that this host does not trust"
            ))
            .evidence(format!(
                "the server sends {}, and the last issuer '{}' is not in {}",
                show::plural(tls.chain.len() as u64, "certificate"),
                last.issuer,
                tls.roots
            ))
            .fix(format!(
                "If that issuer is your own CA, or a proxy that inspects TLS, get its \
                 certificate and {TRUST}"
            ))
            .fix_if(
                !last.is_self_signed,
                format!(
                    "If that issuer is not a root CA, an intermediate certificate is missing. On \
                     the server, {send_chain}"
                ),
            ),
    };
    Some(
        finding.evidence(
            (!tls.is_for_this_name)
                .then(|| format!("the certificate is also not valid for the name {host}")),
        ),
    )
}
