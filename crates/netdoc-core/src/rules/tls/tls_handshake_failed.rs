use crate::analysis::check::Fault;
use crate::evidence::check::{Break, Check, RequestFailure, TlsFailure};
use crate::rules::checked::stall_lines;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The TLS handshake between the client and the server fails.",
    fires_when: "One side speaks TLS and the other does not, the server demands a client \
                 certificate, or the server sends an alert, closes the connection or stops \
                 answering during the handshake.",
    remedy: "Use the right scheme and port, give the client its certificate, or read the \
             server's log.",
    detectors: &[Detector::Check(in_check)],
    ..Rule::DEFAULT
};

fn in_check(check: &Check) -> Known<Vec<Finding>> {
    Ok(failed_handshake(check).into_iter().collect())
}

fn failed_handshake(check: &Check) -> Option<Finding> {
    let server = check.target.endpoint();
    Some(match check.fault()? {
        Fault::WrongProtocol if check.target.speaks_tls => check
            .finding(format!("{server} speaks plain HTTP, not TLS"))
            .evidence(
                "the TLS handshake failed, and a plain request on a new connection was answered"
                    .to_owned(),
            )
            .fix(format!(
                "Use the server's TLS port, or turn TLS on for this port. If no encryption is \
                 needed, use http://{server}"
            )),
        Fault::WrongProtocol => check
            .finding(format!("{server} expects TLS, and the URL asks for plain HTTP"))
            .evidence(
                "the plain request failed, and a TLS handshake on a new connection was answered"
                    .to_owned(),
            )
            .fix(format!("Use https://{server}")),
        Fault::ClientCertificate => check
            .finding(format!("{server} demands a client certificate"))
            .evidence(
                "the server asked for a client certificate and refused to continue without one. \
                 netdoc has none to send"
                    .to_owned(),
            )
            .fix(text!(
                "Give the program a certificate and key that the server trusts. {} tries them",
                look!(Examined, "curl --cert <FILE> --key <FILE> <URL>")
            )),
        Fault::Tls(_, TlsFailure::Alert(alert))
        | Fault::NoResponse(_, RequestFailure::Alert(alert)) => check
            .finding(format!("{server} ends the TLS handshake with the alert '{alert}'"))
            .fix(if alert.contains("name") {
                format!(
                    "The server has no virtual host for {}. Add one, or use a name that it serves",
                    check.target.host
                )
            } else {
                "The server's log has the reason. The server may have no certificate for this \
                 name, or no TLS version or cipher in common with netdoc. netdoc offers TLS 1.2 \
                 and 1.3 with forward secrecy, and cannot use a key on the curve P-521"
                    .to_owned()
            }),
        Fault::Tls(_, TlsFailure::NotTls(start)) => check
            .finding(format!("{server} does not speak TLS"))
            .evidence(format!("its answer begins with \"{start}\""))
            .fix(format!(
                "Check the port. A protocol that begins in plain text and then changes to TLS \
                 (STARTTLS) can be checked only as {server}, without a scheme"
            )),
        Fault::Tls(tls, TlsFailure::Broken(Break::Stalled)) => check
            .finding(format!(
                "{server} accepts the connection, but does not finish the TLS handshake in {}",
                show::duration(tls.took)
            ))
            .evidence_lines(stall_lines(&check.visit.exchange, check.visit.retry))
            .fix(
                "Check whether the server is stuck or overloaded, or speaks another protocol. A \
                 firewall that filters by server name (SNI) has the same effect",
            ),
        Fault::Tls(_, TlsFailure::Broken(how)) => check
            .finding(format!(
                "the connection to {server} is {} during the TLS handshake",
                if *how == Break::Reset { "reset" } else { "closed" }
            ))
            .fix(
                "Check that this port speaks TLS, and read the server's log. A load balancer \
                 without a backend has the same effect, and so does a firewall that filters by \
                 server name (SNI)",
            ),
        Fault::Tls(_, TlsFailure::Other(words)) => check
            .finding(format!("the TLS handshake with {server} fails"))
            .evidence(words.clone())
            .fix(
                "netdoc offers TLS 1.2 and 1.3 with forward secrecy. If the server has only \
                 older versions or ciphers, update it",
            ),
        _ => return None,
    })
}
