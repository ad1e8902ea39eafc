//! Connections whose data goes unanswered.

use std::time::Duration;

use super::judge::{Tolerance, by_culprit, counter_lines, judge, who};
use crate::Known;
use crate::evidence::socket::{Socket, Timer};
use crate::evidence::tcp_summary::{Census, Suspicion};
use crate::evidence::window::Window;
use crate::finding::{Finding, Severity, Subject};
use crate::util::units::show;

/// A busy server always has some clients that have just lost their signal.
const VANISHED_CLIENTS_SHARE: f64 = 0.01;
/// Two ticks of the kernel's clock, by which two of its times can differ.
const SAME_MOMENT: Duration = Duration::from_millis(8);

/// Timed out repeatedly, and acknowledged nothing between the samples.
pub(super) fn stalled<'a>(window: &Window, census: &'a Census) -> Vec<&'a Socket> {
    let acked = |socket: &Socket| socket.info.as_ref().and_then(|info| info.bytes_acked);
    let progressed = |socket: &Socket| {
        let before = window.earlier_tcp().and_then(|earlier| earlier.suspect(socket.cookie));
        before.is_some_and(|before| acked(before) < acked(socket))
    };
    census
        .suspects(Suspicion::Unanswered)
        .into_iter()
        .filter(|socket| socket.is_stalled() && !progressed(socket))
        .collect()
}

/// How we know that small packets get through, if only the full-size ones are stuck.
fn small_packets_pass(census: &Census, socket: &Socket) -> Option<&'static str> {
    let info = socket.info.as_ref().filter(|_| socket.timer_kind() == Some(Timer::Retransmit))?;
    let delivered =
        info.data_segments_out?.saturating_sub(info.retransmits + info.unacked_segments);
    let only_small_ones_ever =
        info.bytes_acked? <= u64::from(delivered.max(1)) * u64::from(info.send_mss / 2);
    if socket.send_q < info.send_mss || !only_small_ones_ever {
        return None;
    }
    let stuck_for = info.busy?;
    if info.sacked_segments > 0 {
        Some("the peer confirmed a small segment that was sent after them")
    } else if census.heard_from(socket.peer.ip()).is_some_and(|ago| ago + SAME_MOMENT < stuck_for) {
        Some("another connection has heard from the same peer since")
    } else if info.since_ack_received <= stuck_for + info.rtt + SAME_MOMENT {
        Some("the peer answered small packets up to the moment of the first full-size one")
    } else {
        None
    }
}

fn stall_line(sockets: &[&Socket]) -> String {
    let bytes: u64 = sockets.iter().map(|socket| u64::from(socket.send_q)).sum();
    let timeouts = sockets.iter().map(|socket| socket.unanswered).max().unwrap_or(0);
    format!(
        "{} stuck on {}, after up to {timeouts} timeouts in a row",
        show::bytes(bytes),
        show::plural(sockets.len() as u64, "connection")
    )
}

pub(super) fn peer_not_acking(window: &Window) -> Known<Vec<Finding>> {
    let census = window.now.tcp_showing(|unseen| unseen.timer)?;
    let silent = stalled(window, census)
        .into_iter()
        .filter(|socket| small_packets_pass(census, socket).is_none());
    let services = census.merged(|group, _| Some(group.service));
    let findings = by_culprit(census, silent.map(|socket| (socket, ()))).into_iter().filter_map(
        |((owner, service), found)| {
            let sockets: Vec<&Socket> = found.into_iter().map(|(socket, ())| socket).collect();
            let established = services.get(&service).map_or(0, |tally| tally.established);
            if (sockets.len() as f64) < VANISHED_CLIENTS_SHARE * f64::from(established) {
                return None;
            }
            let peer = sockets[0].peer.ip();
            let peers = if sockets.iter().all(|socket| socket.peer.ip() == peer) {
                format!("{peer} does")
            } else {
                "peers do".to_owned()
            };
            let silence = sockets
                .iter()
                .filter_map(|socket| Some(socket.info.as_ref()?.since_ack_received))
                .max()
                .unwrap_or_default();
            let alive = census.heard_from(peer).is_some_and(|ago| ago < silence / 2);
            let severity = if sockets.len() * 2 >= established as usize {
                Severity::Critical
            } else {
                Severity::Warning
            };
            let finding = Finding::new(
                severity,
                window.ongoing(),
                format!("{peers} not acknowledge what {} sends {service}", who(owner)),
            )
            .evidence(stall_line(&sockets))
            .evidence(
                (!silence.is_zero())
                    .then(|| format!("nothing heard for up to {}", show::duration(silence))),
            )
            .evidence(alive.then(|| format!("other connections still hear from {peer}")))
            .subjects(sockets.iter().map(|socket| Subject::socket(socket)))
            .fix(if alive {
                "The host is up, so a firewall, NAT or balancer has dropped this flow, or the \
                 path's MTU has shrunk"
                    .to_owned()
            } else {
                format!(
                    "The data left this process; the peer is down or the path is cut. Check with \
                     `netdoc ping {peer}`"
                )
            })
            .fix("TCP_USER_TIMEOUT lets the program give up sooner than the kernel's 15 minutes");
            Some(finding)
        },
    );
    Ok(findings.collect())
}

pub(super) fn pmtu_blackhole(window: &Window) -> Known<Vec<Finding>> {
    let census = window.now.tcp_showing(|unseen| unseen.timer || unseen.details)?;
    let stuck = stalled(window, census)
        .into_iter()
        .filter_map(|socket| Some((socket, small_packets_pass(census, socket)?)));
    let probing = window.now.sysctl::<u8>("net.ipv4.tcp_mtu_probing").ok();
    let findings = by_culprit(census, stuck).into_iter().map(|((owner, service), found)| {
        let (example, proof) = found[0];
        let sockets: Vec<&Socket> = found.iter().map(|(socket, _)| *socket).collect();
        let (peer, mtu) =
            (example.peer.ip(), example.info.as_ref().map_or(0, |info| info.path_mtu));
        let icmp =
            if peer.is_ipv4() { "ICMP fragmentation-needed" } else { "ICMPv6 packet-too-big" };
        Finding::new(
            Severity::Critical,
            window.ongoing(),
            format!("full-size packets from {} {service} vanish on the way to {peer}", who(owner)),
        )
        .evidence(stall_line(&sockets))
        .evidence(format!("no {mtu}-byte packet was ever acknowledged, but {proof}"))
        .subjects(sockets.iter().map(|socket| Subject::socket(socket)))
        .fix(format!(
            "A link on the path has an MTU below {mtu}. Let {icmp} messages through, or clamp the \
             MSS at that link"
        ))
        .fix_if(
            probing == Some(0),
            "Until then, let TCP find the size itself: `sysctl -w net.ipv4.tcp_mtu_probing=1`",
        )
    });
    Ok(findings.collect())
}

pub(super) fn send_queue_stall(window: &Window) -> Known<Vec<Finding>> {
    const REFUSALS: &str = "TcpExtTCPWqueueTooBig";
    // A kernel from before the regression has no such counter.
    window.counter(REFUSALS).or_else(|_| window.counter("TcpExtTCPAbortFailed"))?;
    let refusals = window.or_zero(REFUSALS);
    let over_its_buffer = |socket: &&Socket| {
        socket.memory.is_some_and(|memory| memory.send_used / 2 > memory.send_limit)
    };
    let stuck: Vec<&Socket> = window
        .now
        .tcp
        .iter()
        .flat_map(|census| stalled(window, census))
        .filter(over_its_buffer)
        .collect();
    let tolerance = Tolerance { past_share: 0.0, worst: Severity::Warning, ..Tolerance::NONE };
    let title = "the kernel refuses to split queued data, which can hang a connection for good";
    let finding = match judge(refusals, window.traffic(&["TcpOutSegs"]), tolerance) {
        // Once the timer has backed off, the counter moves only every minute or two.
        _ if refusals.total > 0 && !stuck.is_empty() => {
            Finding::new(Severity::Critical, window.ongoing(), title)
        }
        Some(verdict) => verdict.finding(title, "the kernel has refused to split queued data"),
        None => return Ok(Vec::new()),
    };
    let line = |socket: &&Socket| {
        let (memory, backoff) = (socket.memory?, socket.info.as_ref()?.backoff);
        Some(format!(
            "to {}: {} queued against a buffer of {}, backoff {backoff}",
            socket.peer,
            show::count(memory.send_used),
            show::count(memory.send_limit)
        ))
    };
    let release = window
        .now
        .sysctl::<String>("kernel.osrelease")
        .map(|release| format!(" (this is {release})"))
        .unwrap_or_default();
    let finding = finding
        .evidence_lines(counter_lines(window, &[REFUSALS]))
        .evidence_lines(stuck.iter().take(3).filter_map(line))
        .subjects(stuck.iter().map(|socket| Subject::socket(socket)))
        .fix(format!(
            "Kernels from between the June and July 2019 SACK fixes, such as 4.19.52 to 4.19.61, \
             hang this way: update{release}"
        ))
        .fix("On any kernel, remove or raise the program's small SO_SNDBUF");
    Ok(vec![finding])
}
