//! Connections that a reader holds back, at our end or the other.

use std::time::Duration;

use super::judge::{by_culprit, who};
use crate::Known;
use crate::evidence::socket::{Socket, State, TcpInfo};
use crate::evidence::tcp_summary::Suspicion;
use crate::evidence::window::Window;
use crate::finding::{Finding, Severity, Subject};
use crate::util::units::show;

/// A transfer at full speed fills its queues too, but they drain in milliseconds.
const SLOW_DRAIN_S: f64 = 0.2;
/// With one look at a socket, nothing must have moved for this long.
const STILL: Duration = Duration::from_millis(500);
/// With nothing but the queue to go by: about what a default buffer holds.
const A_FULL_BUFFER: u32 = 64 << 10;
/// The share of its time that a sender spends waiting for the window before that is the limit.
const MOSTLY: f64 = 0.8;

/// How fast a queue drains; unknown with one look at it.
type Pace = Option<f64>;

/// The bytes a second that left a queue between the samples, by a running count of them.
fn pace(window: &Window, socket: &Socket, passed: fn(&Socket, &TcpInfo) -> Option<u64>) -> Pace {
    let count = |socket: &Socket| passed(socket, socket.info.as_ref()?);
    let before = window.earlier_tcp()?.suspect(socket.cookie)?;
    Some(count(socket)?.checked_sub(count(before)?)? as f64 / window.interval()?.as_secs_f64())
}

fn drains_slowly(queued: u32, bytes_per_s: f64) -> bool {
    f64::from(queued) >= bytes_per_s * SLOW_DRAIN_S
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "a rate of bytes, for show"
)]
fn pace_line(verb: &str, sockets: &[(&Socket, Pace)]) -> Option<String> {
    let total: f64 = sockets.iter().map(|(_, pace)| *pace).sum::<Option<f64>>()?;
    Some(if total == 0.0 {
        format!("it {verb} nothing while sampling")
    } else {
        format!("it {verb} {}/s", show::bytes(total as u64))
    })
}

fn queued(sockets: &[(&Socket, Pace)], queue: fn(&Socket) -> u32) -> String {
    let bytes: u64 = sockets.iter().map(|(socket, _)| u64::from(queue(socket))).sum();
    format!("{} on {}", show::bytes(bytes), show::plural(sockets.len() as u64, "connection"))
}

pub(super) fn slow_reader(window: &Window) -> Known<Vec<Finding>> {
    let census = window.now.tcp.as_ref()?;
    let slow = census
        .suspects(Suspicion::Unread)
        .into_iter()
        .filter(|socket| socket.state != State::CloseWait)
        .filter_map(|socket| {
            let pace = pace(window, socket, |socket, info| {
                info.bytes_received?.checked_sub(socket.recv_q.into())
            });
            let still = socket
                .info
                .as_ref()
                .map_or(socket.recv_q >= A_FULL_BUFFER, |info| info.since_data_received >= STILL);
            let was_behind = window
                .earlier_tcp()
                .and_then(|earlier| earlier.suspect(socket.cookie))
                .is_some_and(Socket::has_unread_backlog);
            match pace {
                Some(pace) if was_behind => drains_slowly(socket.recv_q, pace),
                _ => still,
            }
            .then_some((socket, pace))
        });
    let findings = by_culprit(census, slow).into_iter().map(|((owner, service), sockets)| {
        let stopped = sockets.iter().all(|(_, pace)| *pace == Some(0.0));
        let how = if stopped { "has stopped reading" } else { "is too slow to read" };
        let inspect = owner
            .map(|owner| format!(" (`top -H -p {}`, a thread dump)", owner.pid))
            .unwrap_or_default();
        Finding::new(
            Severity::Warning,
            window.ongoing(),
            format!("{} {how} its connections {service}", who(owner)),
        )
        .evidence(format!("unread: {}", queued(&sockets, |socket| socket.recv_q)))
        .evidence(pace_line("read", &sockets))
        .subjects(sockets.iter().map(|(socket, _)| Subject::socket(socket)))
        .fix(format!(
            "The network has delivered the data. Find what the process is busy with or waiting \
             for{inspect}; a larger buffer only hides it"
        ))
    });
    Ok(findings.collect())
}

pub(super) fn slow_peer(window: &Window) -> Known<Vec<Finding>> {
    let census = window.now.tcp_showing(|unseen| unseen.timer && unseen.details)?;
    let held = census.suspects(Suspicion::HeldBack).into_iter().filter_map(|socket| {
        // Without details, it is here for its persist timer.
        let Some(info) = &socket.info else { return Some((socket, None)) };
        let pace = pace(window, socket, |_, info| info.bytes_acked);
        let waited = window.earlier_tcp().and_then(|earlier| {
            let before = earlier.suspect(socket.cookie)?.info.as_ref()?.window_limited?;
            Some(info.window_limited?.saturating_sub(before).div_duration_f64(window.interval()?))
        });
        match (pace, waited) {
            (Some(pace), Some(waited)) => waited >= MOSTLY && drains_slowly(socket.send_q, pace),
            _ => info.since_data_sent >= STILL,
        }
        .then_some((socket, pace))
    });
    let findings = by_culprit(census, held).into_iter().map(|((owner, service), sockets)| {
        let (example, _) = sockets[0];
        let window_bytes = example.info.as_ref().and_then(|info| info.peer_window);
        let is_open = example
            .info
            .as_ref()
            .is_some_and(|info| info.unacked_segments > 0 && info.rtt >= Duration::from_millis(5));
        let title = format!(
            "{} is too slow to take what {} sends {service}",
            example.peer.ip(),
            who(owner)
        );
        Finding::new(Severity::Warning, window.ongoing(), title)
            .evidence(format!("waiting to be sent: {}", queued(&sockets, |socket| socket.send_q)))
            .evidence(
                window_bytes
                    .map(|bytes| format!("the peer's receive window is {}", show::bytes(bytes))),
            )
            .evidence(pace_line("took", &sockets))
            .subjects(sockets.iter().map(|(socket, _)| Subject::socket(socket)))
            .fix(format!(
                "The bottleneck is the program at {}, not this host or the path. Run `netdoc \
                 doctor` there",
                example.peer
            ))
            .fix_if(
                is_open,
                "If it reads promptly, its receive buffer is too small for the round trip: raise \
                 tcp_rmem there, or drop its SO_RCVBUF",
            )
    });
    Ok(findings.collect())
}
