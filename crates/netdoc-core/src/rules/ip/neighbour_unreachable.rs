use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use crate::analysis::check::ConnectCause;
use crate::evidence::host::Neighbour;
use crate::evidence::routing::InterfaceKind;
use crate::rules::failed_connect::FailedConnect;
use crate::rules::prelude::*;
use crate::rules::side_effects::cause_is_critical;

pub(crate) static RULE: Rule = Rule {
    cause: "An address on the local network does not answer ARP or neighbour discovery.",
    fires_when: "The address's entry in the neighbour table has just failed, or has been \
                 incomplete for half a second. It is critical if the address is a gateway. It \
                 is also reported when a program logs 'no route to host'.",
    remedy: "Check that the other host is up and on the same VLAN, and that this host's prefix \
             length is right.",
    detectors: &[
        Detector::Host(&[Command::Drops], on_host),
        Detector::Pasted(&[], in_program_log),
        Detector::Connect(in_connect),
    ],
    caused_by: &[(RuleId::NeighbourTableFull, cause_is_critical)],
    ..Rule::DEFAULT
};

/// A working neighbour answers in milliseconds.
const SLOW_TO_RESOLVE: Duration = Duration::from_millis(500);
/// While packets for it keep coming, a failed entry is tried again every three seconds.
const JUST_FAILED: Duration = Duration::from_secs(3);
const FAILED_LATELY: Duration = Duration::from_mins(1);

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let earlier =
        window.earlier.iter().flat_map(|earlier| &earlier.unresolved_neighbours).flatten();
    let earlier: std::collections::HashSet<_> =
        earlier.map(|neighbour| neighbour.address).collect();
    let mut groups: BTreeMap<(bool, &str), Vec<&Neighbour>> = BTreeMap::new();
    for neighbour in window.now.unresolved_neighbours.as_ref()? {
        let wanted_now = if neighbour.failed {
            neighbour.since_change <= JUST_FAILED
        } else {
            neighbour.since_change >= SLOW_TO_RESOLVE || earlier.contains(&neighbour.address)
        };
        if wanted_now || neighbour.failed && neighbour.since_change <= FAILED_LATELY {
            groups.entry((!wanted_now, &neighbour.dev)).or_default().push(neighbour);
        }
    }
    let is_gateway = |neighbour: &Neighbour| {
        window
            .now
            .default_routes
            .iter()
            .flatten()
            .any(|route| route.gateway == Some(neighbour.address))
    };
    let findings = groups.into_iter().map(|((past, dev), mut silent)| {
        silent.sort_by_key(|neighbour| (!is_gateway(neighbour), neighbour.address));
        let (first, gateway) = (silent[0].address, is_gateway(silent[0]));
        let verb = if past { "did not answer" } else { "does not answer" };
        let role = if gateway { "the gateway " } else { "" };
        let no_carrier =
            window.now.links.iter().flatten().any(|link| link.name == dev && !link.carrier);
        let subject = |neighbour: &&Neighbour| Subject {
            peer: Some(SocketAddr::new(neighbour.address, 0)),
            ..Subject::interface(dev)
        };
        let active = if past { Some(false) } else { window.ongoing() };
        Finding::new(
            if gateway { Severity::Critical } else { Severity::Warning },
            active,
            format!("{role}{first} {verb} on {dev}"),
        )
        .evidence(format!(
            "{} requests for that address {} no reply",
            if first.is_ipv4() { "ARP" } else { "neighbour discovery" },
            if past { "got" } else { "get" }
        ))
        .evidence((silent.len() > 1).then(|| {
            format!(
                "there is also no reply from {}",
                show::plural(silent.len() as u64 - 1, "other neighbour")
            )
        }))
        .evidence(no_carrier.then(|| format!("{dev} has no carrier")))
        .subjects(silent.iter().map(subject))
        .fix(if no_carrier {
            format!("Check the cable, or the port at the other end of {dev}")
        } else {
            format!(
                "Check that {first} is up and on this VLAN, and that the prefix length on {dev} \
                 is right"
            )
        })
    });
    Ok(findings.collect())
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::HostUnreachable])?;
    let (host, port) = logged.host_and_port();
    let title = format!(
        "packets{} were reported as undeliverable, so that host is probably down or its firewall \
         rejects them",
        logged.addresses_after("to")
    );
    Some(vec![logged.finding(Severity::Warning, title, "'no route to host'").fix(text!(
        "{} shows who reports the error. If it is the destination itself, its firewall \
             rejects the port, as firewalld does by default. Otherwise the address does not \
             answer ARP",
        look!(Examined, "netdoc ping --tcp {} {}", port, host)
    ))])
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let (side, address, interface) = match failed.cause {
        ConnectCause::SilentNeighbour(side, address, interface) => (side, address, interface),
        ConnectCause::OffItsBridge(side, bridge) => {
            let port = &side.view.interface;
            let command = change!(side.place(), "ip link set dev {} master {}", port, bridge);
            let finding = failed
                .finding(format!(
                    "the host's end of the namespace's link, {port}, is not a port of {bridge}"
                ))
                .evidence(format!(
                    "the host sends its packets for the namespace to {bridge}, so they never \
                     arrive"
                ));
            return Some(finding.subject(Subject::interface(port)).fix(command));
        }
        ConnectCause::NoCarrier(interface) => {
            let finding = failed.finding(format!(
                "{interface} has no carrier, and the route to {} uses it",
                failed.to().ip()
            ));
            return Some(finding.subject(Subject::interface(interface)).fix(
                match failed.attempt.usable_route()? {
                    route if route.kind == InterfaceKind::Bridge => format!(
                        "No port of that bridge is up. {}",
                        overlap_advice(failed, interface)
                    ),
                    route if route.kind == InterfaceKind::Tunnel => {
                        format!("Check that the VPN or tunnel on {interface} is connected")
                    }
                    _ => format!("Check the cable, or the port at the other end of {interface}"),
                },
            ));
        }
        _ => return None,
    };
    let is_gateway = address != failed.final_destination().ip();
    let may_overlap = !is_gateway
        && !side.is_outer
        && failed.attempt.usable_route().is_some_and(|route| route.kind == InterfaceKind::Bridge);
    let protocol = if address.is_ipv4() { "ARP" } else { "neighbour discovery" };
    let title = format!(
        "{}{address} does not answer {protocol} on {interface}",
        if is_gateway { "the gateway " } else { "" }
    );
    let finding = failed
        .finding(title)
        .evidence(format!(
            "without that answer, no packet for that address can leave {}",
            failed.place(side)
        ))
        .subject(Subject {
            peer: Some(SocketAddr::new(address, 0)),
            ..Subject::interface(interface)
        });
    Some(
        finding
            .fix(if is_gateway {
                format!(
                    "Check that {address} is the right gateway, and that it is up and on this \
                     VLAN"
                )
            } else {
                format!(
                    "Check that {address} is up and on this VLAN, and that the prefix length on \
                     {interface} is right"
                )
            })
            .fixes(may_overlap.then(|| overlap_advice(failed, interface))),
    )
}

fn overlap_advice(failed: &FailedConnect<'_>, bridge: &str) -> String {
    format!(
        "If {} is on another network, the address range of {bridge} overlaps with that network, \
         which can happen with a Docker network. Give the bridge another address range",
        failed.to().ip()
    )
}
