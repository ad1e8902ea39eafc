//! Replies that were dropped because netdoc's own socket was full. The kernel counts them, but does
//! not say which probes they answer.

use std::time::Duration;

#[derive(Default)]
pub(super) struct Overflow {
    counted: u64,
    /// Drops that are not yet assigned to an unanswered probe.
    unclaimed: u64,
    /// When the count was last seen to rise. A probe sent after that lost its reply elsewhere.
    noticed: Duration,
}

impl Overflow {
    pub(super) fn update(&mut self, dropped: u64, now: Duration) {
        if dropped > self.counted {
            self.unclaimed += dropped - std::mem::replace(&mut self.counted, dropped);
            self.noticed = now;
        }
    }

    /// Whether one of the drops accounts for a probe that has timed out. They time out oldest first.
    pub(super) fn explains(&mut self, sent: Duration) -> bool {
        let explains = self.unclaimed > 0 && sent <= self.noticed;
        self.unclaimed = if explains { self.unclaimed - 1 } else { 0 };
        explains
    }
}
