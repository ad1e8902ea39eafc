//! Echo probes on a fixed schedule, with a record for every one.

mod overflow;
mod run;
mod sweep;
mod tcp;
mod tracker;

use std::time::Duration;

pub use netdoc_core::analysis::ping::{
    Change, Glitch, GlitchKind, History, Outage, Shift, Slice, Summary,
};
pub use netdoc_core::evidence::ping::{Event, Outcome};
pub use run::run;

use crate::Sending;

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
