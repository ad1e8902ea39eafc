//! Echo probes on a fixed schedule, with a record for every one.

mod history;
pub mod log;
mod overflow;
mod run;
mod sweep;
mod tcp;
mod tracker;

use std::time::Duration;

use jiff::Timestamp;

pub use history::{Change, Glitch, GlitchKind, History, Outage, Shift, Slice, Summary};
pub use run::run;

use crate::{Failure, Sending};

#[derive(Debug, Clone)]
pub struct Config {
    /// Probes for each target; none to go on until interrupted.
    pub count: Option<u64>,
    pub interval: Duration,
    /// The timeout of each probe. A reply that comes after it is late, but not lost.
    pub timeout: Duration,
    /// How long to wait after the last probe if none has been answered, so that no round trip is known.
    pub first_reply_timeout: Duration,
    /// When to stop sending.
    pub deadline: Option<Duration>,
    pub payload_bytes: usize,
    /// Send again as soon as a reply comes, and otherwise after the interval.
    pub flood: bool,
    /// Connect to this port in place of ICMP.
    pub tcp_port: Option<u16>,
    pub sending: Sending,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Reply {
        rtt: Duration,
        ttl: Option<u8>,
    },
    Timeout,
    /// No reply was read, and netdoc's own socket dropped one meanwhile.
    Unread,
    Failed(Failure),
    /// The error of a probe that was reported as lost.
    FailedLate(Failure),
    /// A reply to a probe that was reported as lost.
    Late {
        rtt: Duration,
    },
    Duplicate {
        rtt: Duration,
    },
}

impl Outcome {
    /// Do not reword this. Saved logs contain it, and the log reader matches it exactly.
    pub const UNREAD_REASON: &str = "not read: netdoc's own socket was full";
}

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    /// An index into the targets.
    pub target: usize,
    /// From 1 for each target; it does not wrap.
    pub seq: u64,
    /// Since the run began, on the monotonic clock.
    pub sent: Duration,
    pub sent_at: Timestamp,
    pub outcome: Outcome,
}

/// What a run tells its caller as it goes.
#[derive(Debug, Clone, Copy)]
pub enum Notice<'a> {
    Event(&'a Event),
    Change {
        target: usize,
        change: &'a Change,
    },
    /// So many targets are on the local network that their addresses are resolved in batches.
    Throttled {
        addresses: usize,
        at_once: usize,
    },
    /// There is nothing more to report for now. This is sent at least four times a second.
    Pause,
    /// Sent at the end, if netdoc's own socket dropped any packets.
    Overflowed {
        packets: u64,
    },
}
