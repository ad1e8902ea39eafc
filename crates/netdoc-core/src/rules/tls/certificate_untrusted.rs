use crate::detect::prelude::*;
use crate::evidence::check::{Certificate, TlsFailure};

pub(crate) static RULE: Rule = Rule {
    cause: "The server's certificate does not lead to a trusted root.",
    fires_when: "The certificate is self-signed, its issuer is unknown, the server does not send \
                 an intermediate certificate, or a certificate in the chain is not valid for its \
                 purpose.",
    remedy: "Have the server send its whole chain, or trust its CA on this host.",
    detectors: &[&on(given::<Check>(), in_check)],
    ..Rule::DEFAULT
};

const TRUST: &str = "pass it with --cacert, or add it to the system's trust store";
const SEND_CHAIN: &str = "put the intermediate certificate after the server's own in its certificate \
                          file, and reload the server";

/// With the server's name.
struct Untrusted<'a>(&'a str, Why<'a>);

enum Why<'a> {
    Unusable,
    NoRoots,
    SelfSigned,
    NoIntermediate { issuer: &'a str },
    UnknownIssuer { is_root: bool },
}

impl Fault for Untrusted<'_> {
    fn harm(&self) -> Harm {
        Harm::Blocks
    }

    fn title(&self) -> String {
        let what = match self.1 {
            Why::NoRoots => {
                return format!(
                    "this host has no trusted certificates, so it cannot verify {}",
                    self.0
                );
            }
            Why::Unusable => "cannot be used",
            Why::SelfSigned => "is self-signed",
            Why::NoIntermediate { .. } => {
                "is not trusted, probably because an intermediate certificate is missing"
            }
            Why::UnknownIssuer { .. } => "is from a CA that this host does not trust",
        };
        format!("the certificate of {} {what}", self.0)
    }

    fn fixes(&self) -> Vec<Text> {
        match self.1 {
            Why::Unusable => lines![
                "Issue a new server certificate. Some clients are less strict and accept this one"
            ],
            Why::NoRoots => lines![
                "Install the package ca-certificates, or pass a CA's certificate with --cacert"
            ],
            Why::SelfSigned => lines![format!(
                "Give the server a certificate from a CA that its clients trust. Or get this \
                 certificate from the server's owner, and {TRUST}"
            )],
            Why::NoIntermediate { issuer } => lines![
                format!("On the server, {SEND_CHAIN}"),
                format!("If '{issuer}' is a private root CA, get its certificate and {TRUST}")
            ],
            Why::UnknownIssuer { is_root } => lines![
                format!(
                    "If that issuer is your own CA, or a proxy that inspects TLS, get its \
                     certificate and {TRUST}"
                ),
                (!is_root).then_some(format!(
                    "If that issuer is not a root CA, an intermediate certificate is missing. On \
                     the server, {SEND_CHAIN}"
                ))
            ],
        }
    }
}

fn in_check(check: &Check) -> Option<Finding> {
    let (host, Failure::Tls(tls, failure)) = (&check.target.host, check.fault()?) else {
        return None;
    };
    let finding = |why| check.finding(&Untrusted(host, why));
    match failure {
        TlsFailure::Certificate(fault) => return Some(finding(Why::Unusable).evidence(fault)),
        TlsFailure::UnknownIssuer => {}
        _ => return None,
    }
    let Certificate { subject, issuer, issuer_url, is_self_signed, .. } = tls.chain.first()?;
    let (last, roots) = (tls.chain.last()?, &tls.roots);
    // A public CA never signs a server's certificate with its root, and says where its intermediate is.
    let lacks_intermediate = tls.chain.len() == 1
        && (issuer_url.is_some()
            || tls.roots_are_chosen
            || issuer.to_lowercase().contains("intermediate"));
    let finding = if *is_self_signed {
        finding(Why::SelfSigned)
            .evidence(format!("its subject is '{subject}', and it is not in {roots}"))
    } else if tls.root_count == 0 {
        finding(Why::NoRoots)
    } else if lacks_intermediate {
        finding(Why::NoIntermediate { issuer })
            .evidence(format!(
                "the server sends only its own certificate, and its issuer '{issuer}' is not in {roots}"
            ))
            .evidence(issuer_url.as_ref().map(|url| format!(
                "the certificate says that the issuer's certificate is at {url}. Browsers fetch it \
                 from there, but most other programs do not"
            )))
    } else {
        let (count, issuer) = (show::plural(tls.chain.len() as u64, "certificate"), &last.issuer);
        finding(Why::UnknownIssuer { is_root: last.is_self_signed }).evidence(format!(
            "the server sends {count}, and the last issuer '{issuer}' is not in {roots}"
        ))
    };
    let other_name = format!("the certificate is also not valid for the name {host}");
    Some(finding.evidence_if(!tls.is_for_this_name, other_name))
}
