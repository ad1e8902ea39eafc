use crate::evidence::device::Link;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Packets arrive with a wrong checksum.",
    fires_when: "A checksum error counter of IP, TCP, UDP or ICMP rises.",
    remedy: "Suspect checksum offload at the sender or in a tunnel, or a faulty router.",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    not_checked: Some(|window| {
        Some(format!("UDP was not checked: {}", window.counter("UdpInCsumErrors").err()?))
    }),
    ..Rule::DEFAULT
};

const RECEIVED: [&str; 2] = ["IpInReceives", "Ip6InReceives"];

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    const ERRORS: [&str; 6] = [
        "TcpInCsumErrors",
        "UdpInCsumErrors",
        "Udp6InCsumErrors",
        "IpExtInCsumErrors",
        "IcmpInCsumErrors",
        "Icmp6InCsumErrors",
    ];
    let errors = window.sum(&ERRORS)?;
    let Some(verdict) = judge(errors, window.traffic(&RECEIVED), Tolerance::NONE) else {
        return Ok(Vec::new());
    };
    let had_the_packets = |link: &&Link| {
        window.link_counter(link, "rx_packets").is_some_and(|packets| {
            verdict.count(packets) >= verdict.count(errors) - verdict.count(errors) / 4
        })
    };
    let links: Vec<&Link> = window.now.links.iter().flatten().filter(had_the_packets).collect();
    let only = if let [link] = links[..] { Some(link.name.as_str()) } else { None };
    let place = only.map(|name| format!(" on {name}")).unwrap_or_default();
    let finding = verdict
        .finding(
            format!("packets with wrong checksums arrive{place}"),
            format!("packets with wrong checksums have arrived{place}"),
        )
        .evidence_lines(counter_lines(window, &ERRORS))
        .evidence(verdict.share_of("the packets received"))
        .subjects(only.map(Subject::interface))
        .fix(text!(
            "Find the sender: {} marks bad checksums",
            look!(Examined, "tcpdump -nvv -Q in -i {}", only.unwrap_or("any"))
        ))
        .fix(
            "The frames passed the link's CRC check, so suspect checksum offload at the sender \
             or in a tunnel, or a faulty router",
        );
    Ok(vec![finding])
}
