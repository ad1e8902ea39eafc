use crate::analysis::check::Fault;
use crate::evidence::check::Check;
use crate::evidence::probes::PathMtu;
use crate::evidence::socket::Socket;
use crate::rules::culprit::by_culprit;
use crate::rules::prelude::*;
use crate::rules::side_effects::same_local;
use crate::rules::stalls::{small_packets_pass, stall_line, stalled};

pub(crate) static RULE: Rule = Rule {
    cause: "Full-size packets are lost while small packets reach the same peer (a path MTU black \
            hole).",
    fires_when: "A stalled connection has never had a full-size segment acknowledged, although \
                 the peer answered small packets when the stall began or later. In `netdoc \
                 check`, it is reported when a request stalls, and then works with a small MSS.",
    remedy: "Let ICMP 'packet too big' (fragmentation-needed) messages through, or clamp the \
             MSS. Setting tcp_mtu_probing=1 is a workaround.",
    detectors: &[
        Detector::Host(&[Command::Drops, Command::Conns], on_host),
        Detector::PathMtu(on_path),
        Detector::Check(in_check),
    ],
    caused_by: &[(RuleId::TcpSendQueueStall, same_local)],
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let summary = window.now.tcp_showing(|unseen| unseen.timer || unseen.details)?;
    let stuck = stalled(window, summary)
        .into_iter()
        .filter_map(|socket| Some((socket, small_packets_pass(summary, socket)?)));
    let probing = window.now.sysctl::<u8>("net.ipv4.tcp_mtu_probing").ok();
    let findings = by_culprit(summary, stuck).into_iter().map(|((owner, service), found)| {
        let (example, proof) = found[0];
        let sockets: Vec<&Socket> = found.iter().map(|(socket, _)| *socket).collect();
        let (peer, mtu) =
            (example.peer.ip(), example.info.as_ref().map_or(0, |info| info.path_mtu));
        let icmp =
            if peer.is_ipv4() { "ICMP fragmentation-needed" } else { "ICMPv6 packet-too-big" };
        Finding::new(
            Severity::Critical,
            window.ongoing(),
            format!(
                "full-size packets from {} {service} are lost on the path to {peer}",
                who(owner)
            ),
        )
        .evidence(stall_line(&sockets))
        .evidence(format!("no {mtu}-byte packet was ever acknowledged, but {proof}"))
        .subjects(sockets.iter().map(|socket| Subject::socket(socket)))
        .fix(format!(
            "Let {icmp} messages through the firewalls on the path, or clamp the MSS at the link \
             whose MTU is below {mtu}"
        ))
        .fix_if(
            probing == Some(0),
            text!("Until then, let TCP find the path MTU itself: {}. Each connection still stalls for a \
             few seconds first, and this does not help UDP", sysctl::set("net.ipv4.tcp_mtu_probing", 1)),
        )
    });
    Ok(findings.collect())
}

/// A veth and many cards receive frames that are this much over their MTU.
const VLAN_TAG_BYTES: u32 = 4;

fn on_path(path: &PathMtu) -> Known<Vec<Finding>> {
    let (peer, Some(path_mtu)) = (path.peer, path.silent_above_bytes.clone()?) else {
        return Ok(Vec::new());
    };
    let tcp_headers = if peer.is_ipv6() { 60 } else { 40 };
    let title =
        format!("packets over {path_mtu} bytes to {peer} are lost, and no router reports it");
    let subject = Subject { interface: path.interface.clone(), ..Subject::peer((peer, 0).into()) };
    let finding = Finding::new(Severity::Critical, Some(true), title)
        .evidence("connections will open, and then hang at the first full-size segment".to_owned())
        .evidence(
            "a ping's reply is as large as its request, so the link with the small MTU may be on \
             the return path"
                .to_owned(),
        )
        .subject(subject)
        .fix(
            "Let ICMP 'packet too big' (fragmentation-needed) messages through every firewall on \
             the path, and give both ends of each link the same MTU",
        )
        .fix(format!(
            "Until then, clamp the MSS to {}. An MSS of {} fits from here, but many links send \
             {VLAN_TAG_BYTES} bytes less than they receive",
            path_mtu.saturating_sub(tcp_headers + VLAN_TAG_BYTES),
            path_mtu.saturating_sub(tcp_headers)
        ))
        .fix(text!(
            "Or run {}, and set the same on the other host",
            sysctl::set("net.ipv4.tcp_mtu_probing", 1)
        ));
    Ok(vec![finding])
}

fn in_check(check: &Check) -> Known<Vec<Finding>> {
    let (Some(Fault::Blackhole { mss_bytes }), Some(attempt)) =
        (check.fault(), check.visit.connected())
    else {
        return Ok(Vec::new());
    };
    let peer = attempt.to.ip();
    let direction = if check.visit.exchange.has_unacknowledged_data { "to" } else { "from" };
    let icmp = if peer.is_ipv4() { "ICMP fragmentation-needed" } else { "ICMPv6 packet-too-big" };
    let route = attempt
        .usable_route()
        .filter(|route| route.policy.is_none() && !route.is_local)
        .map(|route| {
            let via = route.gateway.map(|gateway| words!("via {}", gateway)).unwrap_or_default();
            change!(
                Examined,
                "{} route add {} {} dev {} advmss {} mtu {}",
                crate::advice::ip_for(peer),
                peer,
                via,
                &route.interface,
                mss_bytes,
                mss_bytes + if peer.is_ipv4() { 40 } else { 60 }
            )
        });
    let finding = check
        .finding(format!("full-size packets {direction} {peer} are lost on the path"))
        .evidence(format!(
            "in two tests, a connection with an MSS of {mss_bytes} bytes worked, and one with \
             the usual MSS stalled"
        ))
        .fix(text!(
            "Let {icmp} messages through the firewalls on the path, or clamp the MSS at the link \
             with the smaller MTU. {} finds that MTU",
            look!(Examined, "netdoc mtu {}", peer)
        ))
        .fixes(
            route.map(|route| text!("Until then, use small packets with this server: {}", route)),
        );
    Ok(vec![finding])
}
