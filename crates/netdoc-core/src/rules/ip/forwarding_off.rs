use crate::analysis::check::ConnectCause;
use crate::evidence::device::Link;
use crate::rules::failed_connect::FailedConnect;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Packets have to be routed through this host, and ip_forward is 0.",
    fires_when: "A container is waiting to connect while its host does not forward packets, or \
                 IpInAddrErrors rises on a host with containers or tunnels. If that counter rose only \
                 in the past, it is info. It is also reported when \
                 Docker warns that IPv4 forwarding is disabled, and when `netdoc check` finds \
                 that the host must route for a namespace but does not.",
    remedy: "Turn forwarding on, and find what turned it off.",
    detectors: &[
        Detector::Live(&[Command::Drops], on_host),
        Detector::Pasted(&[], in_program_log),
        Detector::Connect(in_connect),
    ],
    ..Rule::DEFAULT
};

fn find_the_file() -> Text {
    text!(
        "Look for a file that would turn forwarding off again: {}",
        look!(ItsHost, "grep -r forward /etc/sysctl.conf /etc/sysctl.d")
    )
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::ForwardingOff])?;
    let finding = logged
        .finding(
            Severity::Warning,
            "IPv4 forwarding is off, so containers cannot reach the network",
            "that forwarding is disabled",
        )
        .fix(turn_on(Examined, false, None))
        .fix(find_the_file());
    Some(vec![finding])
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::ForwardingOff(side) = failed.cause else { return None };
    let interface = &side.view.interface;
    let finding = failed
        .finding("the host does not forward the namespace's packets, because forwarding is off")
        .evidence(format!(
            "the packets arrive on {interface}, and their destination is not an address of the \
             host"
        ))
        .subject(Subject::interface(interface));
    Some(finding.fix(turn_on(side.place(), failed.to().is_ipv6(), Some(interface))))
}

fn turn_on(place: Place, is_ipv6: bool, interface: Option<&String>) -> Text {
    let side_effect = "The host then routes between all its interfaces, unless its firewall \
                       forbids that";
    if is_ipv6 {
        return text!(
            "{}. {side_effect}. If the host gets its own route from router advertisements, first \
             set accept_ra=2 on the interface that receives them",
            change!(place, "sysctl -w net.ipv6.conf.all.forwarding=1")
        );
    }
    // Writing ip_forward sets every interface, but only if its own value changes.
    let own = interface.map(|name| sysctl::of_interface(Some(name), "forwarding=1"));
    let command = change!(place, "sysctl -w net.ipv4.ip_forward=1 {}", own.unwrap_or_default());
    text!("{}. {side_effect}", command)
}

/// Fewer stray packets since boot are normal.
const FEWEST_PAST_PACKETS: u64 = 10;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let is_off = window.now.sysctls.get("net.ipv4.ip_forward").map(|value| value == "0");
    let is_off = is_off.ok_or_else(|| Missing::new("net.ipv4.ip_forward was not read"))?;
    let refused = window.counter("IpInAddrErrors")?;
    let stuck: Vec<_> = window
        .stuck_connects
        .iter()
        .flatten()
        .filter(|stuck| stuck.unforwarded_on.is_some())
        .collect();
    // A host with one interface gets stray packets for other addresses, and has nowhere to route them.
    let usable = || {
        window
            .now
            .links
            .iter()
            .flatten()
            .filter(|link| link.up && link.carrier && link.name != "lo")
    };
    let leads_to_guests =
        |link: &Link| matches!(link.kind.as_deref(), Some("veth" | "netkit" | "tun" | "wireguard"));
    let should_route = usable().count() > 1 && usable().any(leads_to_guests);
    let has_refused_before = refused.delta == Some(0) && refused.total >= FEWEST_PAST_PACKETS;
    let finding = match stuck.first() {
        Some(first) => Finding::new(
            Severity::Critical,
            window.ongoing(),
            "forwarding is off, so containers cannot reach the network",
        )
        .with_stuck_connects(&stuck)
        .fix(turn_on(
            Examined,
            first.to.is_ipv6(),
            first.unforwarded_on.as_ref().filter(|_| !is_off),
        )),
        None if is_off && should_route && (refused.is_rising() || has_refused_before) => {
            if refused.is_rising() {
                Finding::new(
                    Severity::Warning,
                    Some(true),
                    "packets arrive for other hosts, but forwarding is off",
                )
            } else {
                Finding::new(
                    Severity::Info,
                    Some(false),
                    "packets have arrived for other hosts, and forwarding is still off",
                )
            }
            .fix(text!(
                "If this host is meant to route for containers or a VPN, turn forwarding on: {}",
                turn_on(Examined, false, None)
            ))
        }
        None => return Ok(Vec::new()),
    };
    let finding =
        finding
            .evidence((is_off && refused.total > 0).then(|| {
                format!("net.ipv4.ip_forward is 0; {}", refused.describe("IpInAddrErrors"))
            }))
            .evidence(
                stuck
                    .first()
                    .and_then(|first| first.unforwarded_on.as_ref())
                    .filter(|_| !is_off)
                    .map(|name| format!("packets that arrive on {name} are not forwarded")),
            )
            .fix(find_the_file());
    Ok(vec![finding])
}
