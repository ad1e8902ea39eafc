use crate::analysis::check::ConnectCause;
use crate::evidence::check::IcmpKind;
use crate::rules::failed_connect::FailedConnect;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A router or a firewall on the path turns the packets away.",
    fires_when: "It answers a probe with an ICMP error, or the first router answers a SYN with a reset.",
    remedy: "Allow the traffic in its firewall, or repair its route or the host behind it.",
    detectors: &[Detector::Connect(in_connect)],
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
    // NAT puts the address that was asked for in place of the real sender's.
    let from = from.filter(|from| to == failed.to() || *from != failed.to().ip());
    let who = match from {
        Some(from) if from == host => format!("the server {host}"),
        Some(from) => format!("the router {from}"),
        None if kind == Some(IcmpKind::Filtered) => "a router or the server".to_owned(),
        None => "a router".to_owned(),
    };
    let (title, fix) = match kind {
        Some(IcmpKind::NoRoute) if from != Some(host) => (
            format!("{who} has no route to {host}"),
            format!(
                "Check the address. If it is right, add a route to it on {who}. A firewall there can give the same answer"
            ),
        ),
        Some(IcmpKind::HostUnreachable) if from != Some(host) => (
            format!("{who} cannot reach {host}"),
            format!(
                "Check that {host} is up. A router gives this answer when the next hop does not answer ARP or neighbour discovery, or when a route or a firewall rule says so"
            ),
        ),
        Some(IcmpKind::NoRoute | IcmpKind::HostUnreachable) => (
            format!("{host} answers that the service cannot be reached"),
            format!(
                "If {host} passes port {port} on with NAT, the host behind it is down. Otherwise its firewall rejects the port"
            ),
        ),
        _ => (
            format!("the firewall of {who} rejects the connection to {}", failed.to()),
            format!(
                "If this traffic is meant to pass, allow TCP port {port} from {source} in that firewall"
            ),
        ),
    };
    let finding = failed
        .finding(title)
        .evidence(kind.is_none().then(|| "the reset arrived with the TTL that a sender starts with, so no router has forwarded it".to_owned()))
        .subjects(from.map(|from| Subject::peer((from, 0).into())));
    Some(finding.fix(fix))
}
