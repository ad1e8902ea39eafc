//! How much longer than before one end's packets take to reach the capture point, going by their TCP
//! timestamps. This shows a queue even in front of the capture, such as the qdisc of its own host.

use std::time::Duration;

/// Clocks that differ in speed by less than one part in this many do not look like a queue.
const DRIFT_ONE_IN: u32 = 2000;
/// The time that shows whether the clock counts milliseconds, and not units of 1,024 microseconds.
const COMPARED_OVER: Duration = Duration::from_millis(130);
const ROUNDING: Duration = Duration::from_millis(2);

#[derive(Debug, Default)]
pub(super) struct SenderClock {
    /// A timestamp, and when it was captured.
    latest: Option<(u32, Duration)>,
    compared: (u32, Duration),
    delay: Duration,
    pub(super) counts_milliseconds: bool,
    is_unreliable: bool,
}

impl SenderClock {
    pub(super) fn observe(&mut self, timestamp: u32, at: Duration) {
        let Some((previous, previous_at)) = self.latest.replace((timestamp, at)) else {
            self.compared = (timestamp, at);
            return;
        };
        let ticks = |since: u32| timestamp.wrapping_sub(since).cast_signed();
        let time = |ticks: i32| Duration::from_millis(ticks.unsigned_abs().into());
        let elapsed = at.saturating_sub(previous_at);
        self.delay = self.delay.saturating_add(elapsed);
        self.delay = match ticks(previous) {
            0 => self.delay,
            ticks @ 1.. => self.delay.saturating_sub(time(ticks) + time(ticks) / DRIFT_ONE_IN),
            ticks => self.delay.saturating_add(time(ticks)),
        };
        if !self.counts_milliseconds
            && !self.is_unreliable
            && at.saturating_sub(self.compared.1) >= COMPARED_OVER
        {
            let (since, since_at) = std::mem::replace(&mut self.compared, (timestamp, at));
            let elapsed = at.saturating_sub(since_at);
            self.counts_milliseconds =
                elapsed.abs_diff(time(ticks(since))) <= ROUNDING + elapsed / 1000;
        }
    }

    /// Of the latest packet, beyond the quickest one.
    pub(super) fn delay(&self) -> Duration {
        if self.counts_milliseconds { self.delay } else { Duration::ZERO }
    }

    /// One way cannot take longer than a whole round trip. If it seems to, a clock jumps or drifts.
    pub(super) fn limit_to(&mut self, round_trip: Duration) {
        if self.counts_milliseconds && self.delay > round_trip + 2 * ROUNDING {
            (self.counts_milliseconds, self.is_unreliable) = (false, true);
        }
    }
}
