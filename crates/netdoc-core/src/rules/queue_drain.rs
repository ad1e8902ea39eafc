//! How fast the queue of a connection drains between two samples.

use std::time::Duration;

use crate::evidence::socket::{Socket, TcpInfo};
use crate::rules::prelude::*;

/// A transfer at full speed fills its queues too, but they drain in milliseconds.
const SLOW_DRAIN_S: f64 = 0.2;

/// With one look at a socket, nothing must have moved for this long.
pub(super) const NO_PROGRESS_FOR: Duration = Duration::from_millis(500);

/// How fast a queue drains; unknown with one look at it.
pub(super) type Pace = Option<f64>;

/// The bytes a second that left a queue between the samples, by a running count of them.
pub(super) fn pace(
    window: &Window,
    socket: &Socket,
    passed: fn(&Socket, &TcpInfo) -> Option<u64>,
) -> Pace {
    let count = |socket: &Socket| passed(socket, socket.info.as_ref()?);
    let before = window.earlier_tcp()?.suspect(socket.cookie)?;
    Some(count(socket)?.checked_sub(count(before)?)? as f64 / window.interval()?.as_secs_f64())
}

pub(super) fn drains_slowly(queued: u32, bytes_per_s: f64) -> bool {
    f64::from(queued) >= bytes_per_s * SLOW_DRAIN_S
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "a rate of bytes, for show"
)]
pub(super) fn pace_line(verb: &str, sockets: &[(&Socket, Pace)]) -> Option<String> {
    let total: f64 = sockets.iter().map(|(_, pace)| *pace).sum::<Option<f64>>()?;
    Some(if total == 0.0 {
        format!("it {verb} nothing while sampling")
    } else {
        format!("it {verb} {}/s", show::bytes(total as u64))
    })
}

pub(super) fn queued(sockets: &[(&Socket, Pace)], queue: fn(&Socket) -> u32) -> String {
    let bytes: u64 = sockets.iter().map(|(socket, _)| u64::from(queue(socket))).sum();
    format!("{} on {}", show::bytes(bytes), show::plural(sockets.len() as u64, "connection"))
}
