//! The finding for a black hole that `netdoc mtu` has measured.

use std::net::{IpAddr, SocketAddr};

use crate::finding::{Finding, Severity, Subject};

pub fn blackhole(peer: IpAddr, path_mtu: u32, interface: Option<&str>) -> Finding {
    let tcp_headers = if peer.is_ipv6() { 60 } else { 40 };
    let title = format!("packets over {path_mtu} bytes to {peer} vanish, and no router says so");
    let subject = Subject {
        peer: Some(SocketAddr::new(peer, 0)),
        interface: interface.map(str::to_owned),
        ..Subject::default()
    };
    let finding = Finding::new(Severity::Critical, Some(true), title)
        .evidence("connections will open, and then hang at the first full-size segment".to_owned())
        .evidence(
            "a ping's reply is as large as its request, so the narrow link may be on the way back"
                .to_owned(),
        )
        .subject(subject)
        .fix(
            "let ICMP's too-big messages through every firewall on the path, and give both ends \
             of each link one MTU",
        )
        .fix(format!(
            "until then, clamp the MSS to {}, or `sudo sysctl -w net.ipv4.tcp_mtu_probing=1` at \
             both ends",
            path_mtu.saturating_sub(tcp_headers)
        ));
    Finding { id: "pmtu-blackhole", ..finding }
}
