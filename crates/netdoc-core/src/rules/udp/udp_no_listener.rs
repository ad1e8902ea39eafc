use crate::evidence::host::ClosedUdpPort;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Datagrams keep arriving at a UDP port where nothing listens.",
    fires_when: "NoPorts rises more than once per second. With CAP_NET_RAW, netdoc reads the \
                 port and the sender from the headers of those datagrams.",
    remedy: "Start the service, or correct the sender.",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    not_checked: Some(unseen_ports),
    ..Rule::DEFAULT
};

const NO_PORTS: [&str; 2] = ["UdpNoPorts", "Udp6NoPorts"];
const READ: [&str; 2] = ["UdpInDatagrams", "Udp6InDatagrams"];

/// The closed ports that get the most datagrams. Late replies go to a different port each time.
fn targets(window: &Window) -> Vec<&ClosedUdpPort> {
    let is_bound = |port| window.now.udp.as_ref().is_ok_and(|udp| udp.ports.contains(port));
    let mut closed_udp_ports: Vec<&ClosedUdpPort> = window
        .closed_udp_ports
        .iter()
        .flatten()
        .filter(|port| port.datagrams > 1 && !is_bound(port.local.port()))
        .collect();
    closed_udp_ports.sort_by_key(|port| std::cmp::Reverse(port.datagrams));
    closed_udp_ports.truncate(3);
    closed_udp_ports
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let misses = window.sum(&NO_PORTS)?;
    let Some(mut verdict) =
        judge(misses, window.traffic(&READ).plus(misses), Tolerance::OCCASIONAL)
    else {
        return Ok(Vec::new());
    };
    let targets = if verdict.active == Some(true) { targets(window) } else { Vec::new() };
    if targets.is_empty() {
        verdict.severity = Severity::Info;
    }
    let place = targets
        .first()
        .map_or_else(|| "UDP ports".to_owned(), |port| format!("UDP port {}", port.local.port()));
    let finding = verdict
        .finding(
            format!("datagrams keep arriving at {place}, where nothing listens"),
            "datagrams have arrived at closed UDP ports",
        )
        .evidence_lines(counter_lines(window, &NO_PORTS))
        .evidence_lines(targets.iter().map(|port| {
            format!(
                "netdoc saw {} for {}, and the last one came from {}",
                show::plural(port.datagrams, "datagram"),
                port.local,
                port.from
            )
        }))
        .subjects(targets.iter().map(|port| Subject {
            local: Some(port.local),
            peer: Some(port.from),
            ..Subject::default()
        }))
        .fix("Start the service that should listen there, or correct the sender")
        .fix_if(
            targets.is_empty(),
            "If the port differs each time, the datagrams are late replies (usually from DNS) or \
             a port scan",
        );
    Ok(vec![finding])
}

fn unseen_ports(window: &Window) -> Option<String> {
    let missing = window
        .closed_udp_ports
        .as_ref()
        .err()
        .filter(|_| window.sum(&NO_PORTS).is_ok_and(Reading::is_rising))?;
    Some(format!("the port is not known: {missing}"))
}
