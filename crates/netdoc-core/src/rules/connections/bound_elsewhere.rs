use crate::analysis::check::ConnectCause;
use crate::rules::failed_connect::FailedConnect;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The service listens on the port, but on another address.",
    fires_when: "A connection to this machine is refused, and every listener on that port is \
                 bound to a different address.",
    remedy: "Connect to the address that the service listens on, or make it listen on this \
             address too.",
    detectors: &[Detector::Connect(in_connect)],
    ..Rule::DEFAULT
};

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::BoundElsewhere(side, listeners) = failed.cause else { return None };
    let (first, to) = (listeners.first()?, side.view.local_destination?);
    let mut addresses: Vec<String> =
        listeners.iter().map(|listener| listener.local.to_string()).collect();
    addresses.sort();
    addresses.dedup();
    addresses.truncate(5);
    let is_other_family = listeners.iter().all(|listener| listener.local.is_ipv4() != to.is_ipv4());
    let is_private = listeners.iter().all(|listener| listener.local.ip().is_loopback())
        && !to.ip().is_loopback();
    let finding = failed
        .finding(format!(
            "{} listens on {}, and not on {to}",
            who(first.owner.as_ref()),
            show::list(&addresses)
        ))
        .evidence(is_private.then(|| {
            format!("a loopback address cannot be reached from outside {}", failed.place(side))
        }))
        .evidence(is_other_family.then(|| {
            format!(
                "the program does not accept {} connections",
                if to.is_ipv4() { "IPv4" } else { "IPv6" }
            )
        }))
        .subjects(listeners.iter().map(Subject::socket))
        .fix(format!(
            "In the program's configuration, add {} to the addresses that it listens on, and \
             restart it{}",
            to.ip(),
            if is_private {
                ". Other hosts can then reach it, so check first that it asks for a password"
            } else {
                ""
            }
        ));
    let usable = Some(first.local).filter(|local| {
        !(local.ip().is_unspecified() || side.is_outer && local.ip().is_loopback())
    });
    Some(finding.fixes(usable.map(|local| format!("Or connect to {local}"))))
}
