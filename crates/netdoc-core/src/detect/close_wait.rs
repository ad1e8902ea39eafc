//! When sockets in `CLOSE_WAIT` are a leak.

use super::prelude::*;

/// A healthy connection pool keeps a few sockets in `CLOSE_WAIT` until it next uses them.
pub(crate) const FEWEST_LEAKED: u32 = 8;
/// This many at one moment are a leak, however briefly they have waited.
pub(crate) const LEAKED_IN_ONE_SAMPLE: u32 = 30;
/// A healthy pool does not keep this many for this long.
const LEAKED_FOR_LONG: (u32, Duration) = (3, Duration::from_mins(10));

impl Window {
    pub(crate) fn shows_close_wait_leak(&self, tally: &Tally) -> bool {
        tally.stale_close_wait >= FEWEST_LEAKED
            || self.earlier_tcp().is_none() && tally.close_wait >= LEAKED_IN_ONE_SAMPLE
            || tally.stale_close_wait >= LEAKED_FOR_LONG.0
                && tally.longest_close_wait >= LEAKED_FOR_LONG.1
    }
}
