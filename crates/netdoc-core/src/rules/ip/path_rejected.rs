use crate::analysis::check::ConnectCause;
use crate::analysis::path::Fault;
use crate::evidence::check::IcmpKind;
use crate::evidence::path::{Path, Protocol};
use crate::rules::failed_connect::FailedConnect;
use crate::rules::path_words::{in_pasted_paths, subjects};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A router or a firewall on the path rejects the packets.",
    fires_when: "A router or a firewall answers a probe with an ICMP error, or the first router \
                 answers a SYN with a reset.",
    remedy: "Allow the traffic in that firewall, or repair the router's route or the host behind \
             the router.",
    detectors: &[
        Detector::Connect(in_connect),
        Detector::Path(in_path),
        Detector::Pasted(&[], |window| in_pasted_paths(window, in_path)),
    ],
    ..Rule::DEFAULT
};

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let to = failed.final_destination();
    let (host, port) = (to.ip(), to.port());
    let source = failed
        .attempt
        .usable_route()
        .and_then(|route| route.source)
        .map_or("this host".into(), |source| source.to_string());
    let (from, kind) = match failed.cause {
        ConnectCause::RejectedOnPath(error) => (error.from, Some(error.kind)),
        ConnectCause::ResetOnPath(router) => (Some(router), None),
        _ => return None,
    };
    // NAT replaces the real sender of an ICMP error with the address that was dialled.
    let from = from.filter(|from| to == failed.to() || *from != failed.to().ip());
    let who = match from {
        Some(from) if from == host => format!("the server {host}"),
        Some(from) => format!("the router {from}"),
        None if kind == Some(IcmpKind::Filtered) => "a router or the server".to_owned(),
        None => "a router".to_owned(),
    };
    let by_route = kind
        .filter(|_| from != Some(host))
        .and_then(|kind| cannot_route(&who, &host.to_string(), kind));
    let (title, fix) = by_route.unwrap_or((
        format!("the firewall of {who} rejects the connection to {}", failed.to()),
        text!(
            "If this traffic is meant to pass, allow TCP port {port} from {source} in that \
             firewall"
        ),
    ));
    let finding = failed
        .finding(title)
        .evidence(kind.is_none().then(|| {
            "the TCP reset arrived with its initial TTL, so it came from the first hop: no \
             router forwarded it"
                .to_owned()
        }))
        .subjects(from.map(|from| Subject::peer((from, 0).into())));
    Some(finding.fix(fix))
}

/// The title and the fix. None if the error is not about routing.
fn cannot_route(who: &str, host: &str, kind: IcmpKind) -> Option<(String, Text)> {
    match kind {
        IcmpKind::NoRoute => Some((
            format!("{who} has no route to {host}"),
            text!(
                "Check the address. If it is right, add a route to it on {who}. A firewall on \
                 that router can send the same ICMP error"
            ),
        )),
        IcmpKind::HostUnreachable => Some((
            format!("{who} cannot reach {host}"),
            text!(
                "Check that {host} is up. A router sends this ICMP error when the next hop does \
                 not answer ARP or neighbour discovery, or when a route or a firewall rule says \
                 so"
            ),
        )),
        IcmpKind::Filtered | IcmpKind::TtlExceeded => None,
    }
}

fn in_path(path: &Path) -> Option<Finding> {
    let Fault::Rejected(rejection) = path.fault()? else { return None };
    let (host, by) = (path.target_words(), rejection.by.word());
    let is_destination =
        path.target.as_ref().and_then(|target| target.is(&rejection.by)) == Some(true);
    let who =
        if is_destination { format!("the destination {by}") } else { format!("the router {by}") };
    let is_tcp = path.protocol == Some(Protocol::Tcp);
    let by_route = cannot_route(&who, &host, rejection.kind).filter(|_| !is_destination);
    let (title, fix) = by_route.unwrap_or((
        format!("the firewall of {who} rejects the probes"),
        if is_tcp {
            "If this traffic is meant to pass, allow the port in that firewall".into()
        } else {
            text!(
                "The firewall may reject only this kind of probe. {} tries the port of the service",
                look!(Examined, "netdoc path --tcp <PORT> {}", path.target_argument())
            )
        },
    ));
    let severity = if is_destination && !is_tcp { Severity::Info } else { Severity::Warning };
    let finding = path
        .finding(severity, title)
        .evidence(format!("it answers with the ICMP error '{}'", rejection.words))
        .evidence((!is_destination && path.is_reached == Some(true)).then(|| {
            "other probes reach the destination, so the fault affects only some paths, or comes \
             and goes"
                .to_owned()
        }))
        .subjects(subjects([&rejection.by]));
    Some(finding.fix(fix))
}
