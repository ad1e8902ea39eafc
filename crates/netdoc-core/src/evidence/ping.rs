//! What became of each probe of a ping, whether netdoc sent it or a log tells of it.

use std::time::Duration;

use jiff::Timestamp;

use super::failure::Failure;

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
    /// Ends the line of a reply whose probe waited for the link. Do not reword this either.
    pub const WAITED_FOR_LINK: &str = ", sent while the link was down";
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
    /// The probe was sent while this host's link was down, and was answered after it came back.
    pub waited_for_link: bool,
}
