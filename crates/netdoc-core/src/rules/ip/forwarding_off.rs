use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Packets have to be routed through this host, and ip_forward is 0.",
    fires_when: "A container is waiting to connect while its host does not forward packets, or \
                 IpInAddrErrors rises on a host with containers or tunnels. If that counter rose only \
                 before the sample, it is info. It is also reported when \
                 Docker warns that IPv4 forwarding is disabled, and when `netdoc check` finds \
                 that the host must route for a namespace or a client but does not.",
    remedy: "Turn forwarding on, and find what turned it off.",
    detectors: &[
        &on(Live, on_host),
        &on(ProgramLog(ProgramError::ForwardingOff), |logged| {
            logged.finding(&ForwardingOff::Logged, "that forwarding is disabled")
        }),
        &on(Connect, in_connect),
        &on(Client, for_client),
    ],
    also_in: &[Command::Drops],
    explains: &[Claim::Reasons("IP_INADDRERRORS"), Claim::AtSubjects(SymptomKind::ALL)],
    ..Rule::DEFAULT
};

/// Fewer stray packets since boot are normal.
const FEWEST_PAST_PACKETS: u64 = 10;

enum ForwardingOff<'a> {
    /// With the interface whose own setting may be off.
    BlocksConnect {
        place: Place,
        to: SocketAddr,
        interface: Option<&'a str>,
    },
    /// With the destination after NAT, and the interface that does not forward.
    BlocksClient(SocketAddr, &'a str),
    Logged,
    /// The packets may only be strays.
    Counted {
        is_rising: bool,
    },
}

impl Fault for ForwardingOff<'_> {
    fn harm(&self) -> Harm {
        Harm::blocks_if(matches!(self, Self::BlocksConnect { .. } | Self::BlocksClient(..)))
    }

    fn title(&self) -> String {
        match self {
            Self::Counted { is_rising: true } => {
                "packets arrive for other hosts, but forwarding is off"
            }
            Self::Counted { .. } => {
                "packets have arrived for other hosts, and forwarding is still off"
            }
            Self::BlocksClient(..) => {
                "forwarding is off, so the client cannot reach the forwarded port"
            }
            _ => "forwarding is off, so containers cannot reach the network",
        }
        .into()
    }

    fn fixes(&self) -> Vec<Text> {
        let first = match self {
            Self::BlocksConnect { place, to, interface } => {
                turn_on(place.clone(), to.is_ipv6(), *interface)
            }
            Self::BlocksClient(to, interface) => turn_on(Examined, to.is_ipv6(), Some(interface)),
            Self::Logged => turn_on(Examined, false, None),
            Self::Counted { .. } => text!(
                "If this host is meant to route for containers or a VPN, turn forwarding on: {}",
                turn_on(Examined, false, None)
            ),
        };
        let search = look!(ItsHost, "grep -r forward /etc/sysctl.conf /etc/sysctl.d");
        lines![first, text!("Look for a file that would turn forwarding off again: {}", search)]
    }
}

fn turn_on(place: Place, is_ipv6: bool, interface: Option<&str>) -> Text {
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

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::ForwardingOff(side) = failed.cause else { return None };
    let (place, to, name) = (side.place(), failed.to(), &side.view.interface);
    let finding =
        failed.finding(&ForwardingOff::BlocksConnect { place, to, interface: Some(name) });
    let line = format!(
        "the packets arrive on {name}, and their destination is not an address of the host"
    );
    Some(finding.evidence(line).subject(Subject::interface(name)))
}

fn for_client(stopped: &StoppedClient<'_>) -> Option<Finding> {
    let Obstacle::ForwardingOff(to, name) = stopped.by else { return None };
    let line = format!("packets that arrive on {name} are not forwarded");
    Some(stopped.finding(&ForwardingOff::BlocksClient(to, name)).evidence(line))
}

fn on_host(window: &Window) -> Known<Option<Finding>> {
    let is_off = window.now.sysctls.get("net.ipv4.ip_forward").map(|value| value == "0");
    let is_off = is_off.ok_or_else(|| Missing::new("net.ipv4.ip_forward was not read"))?;
    let refused = window.counter("IpInAddrErrors")?;
    let stuck = window.stuck_connects.iter().flatten();
    let stuck: Vec<_> = stuck.filter(|stuck| stuck.unforwarded_on.is_some()).collect();
    let interface = stuck.first().and_then(|it| it.unforwarded_on.as_deref()).filter(|_| !is_off);
    // A host with one interface gets stray packets for other addresses, and has nowhere to route them.
    let usable =
        || window.now.links.iter().flatten().filter(|it| it.up && it.carrier && it.name != "lo");
    let leads_to_guests =
        |link: &Link| matches!(link.kind.as_deref(), Some("veth" | "netkit" | "tun" | "wireguard"));
    let should_route = usable().count() > 1 && usable().any(leads_to_guests);
    let is_rising = refused.is_rising();
    let has_refused = is_rising || refused.delta.is_some() && refused.total >= FEWEST_PAST_PACKETS;
    let finding = match stuck.first() {
        Some(first) => ForwardingOff::BlocksConnect { place: Examined, to: first.to, interface }
            .seen(window.ongoing())
            .with_stuck_connects(&stuck),
        None if is_off && should_route && has_refused => {
            let finding = ForwardingOff::Counted { is_rising }.seen(Some(true));
            if is_rising { finding } else { finding.only_earlier(refused.quiet()) }
        }
        None => return Ok(None),
    };
    let count = refused.describe("IpInAddrErrors");
    let finding = finding
        .evidence_if(is_off && refused.total > 0, format!("net.ipv4.ip_forward is 0; {count}"))
        .evidence(interface.map(|name| format!("packets that arrive on {name} are not forwarded")));
    Ok(Some(finding))
}
