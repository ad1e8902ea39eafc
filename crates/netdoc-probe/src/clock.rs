//! Time since the probe began. The wall clock labels events and never measures them.

use std::time::{Duration, Instant, SystemTime};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock {
    start: Instant,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self { start: Instant::now() }
    }

    pub(crate) fn now(self) -> Duration {
        self.start.elapsed()
    }

    pub(crate) fn instant(self, time: Duration) -> Instant {
        self.start + time
    }

    pub(crate) fn arrival(self, stamped: Option<SystemTime>) -> Arrival {
        // The clocks are read in this order so that a pause between them cannot make the packet
        // seem earlier.
        let waited = stamped.and_then(|stamp| SystemTime::now().duration_since(stamp).ok());
        Arrival { read: self.now(), waited: waited.unwrap_or_default() }
    }
}

/// When a packet was read, and how long the kernel's timestamp says that it had waited by then.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) read: Duration,
    pub(crate) waited: Duration,
}

impl Arrival {
    /// The kernel's timestamp is on the wall clock. If that clock was stepped, the time of reading
    /// is used instead.
    pub(crate) fn since(self, sent: Duration) -> Duration {
        let until_read = self.read.saturating_sub(sent);
        until_read.checked_sub(self.waited).unwrap_or(until_read)
    }
}
