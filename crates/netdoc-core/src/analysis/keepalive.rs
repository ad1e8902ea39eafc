//! Whether TCP keepalive, or the program's own traffic, keeps connections alive through an idle
//! timeout.
//!
//! While its probes are answered, the kernel waits between them for the longer of two settings: the
//! time before the first probe, and the interval. Where these settings could not be read, they
//! are estimated from the socket's timer.

use std::time::Duration;

use crate::evidence::snapshot::Snapshot;
use crate::evidence::tcp_summary::Tally;

/// The timer is rounded, and runs from the handshake and not from the last data.
const TIMER_SLACK: Duration = Duration::from_secs(2);

/// The host's defaults.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) time: Option<Duration>,
    pub(crate) interval: Option<Duration>,
}

/// The connections of a group, by what an idle timeout would do to them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Exposure {
    pub(crate) off: u32,
    pub(crate) too_slow: u32,
    /// The first probe comes in time. Later probes do so only if the program also set the interval.
    pub(crate) doubtful: u32,
    /// Connections that would be at risk, but that currently carry data often enough.
    pub(crate) active: u32,
}

impl Settings {
    pub(crate) fn of(host: &Snapshot) -> Self {
        let seconds =
            |key| host.sysctl::<u32>(key).ok().map(|value| Duration::from_secs(value.into()));
        Self {
            time: seconds("net.ipv4.tcp_keepalive_time"),
            interval: seconds("net.ipv4.tcp_keepalive_intvl"),
        }
    }

    /// The silence before the first probe.
    pub(crate) fn first_probe(self, tally: &Tally) -> Duration {
        let shown = tally.longest_keepalive;
        let shows_interval =
            tally.exact_timing().is_none() && tally.unprobed == 0 && self.interval == Some(shown);
        self.time
            .filter(|&time| shows_interval && time <= tally.longest_idle)
            .map_or(shown, |time| time.max(shown))
    }

    /// The longest silence between probes. None if that depends on a setting that cannot be seen.
    pub(crate) fn longest_gap(self, tally: &Tally) -> Option<Duration> {
        let first = self.first_probe(tally).max(tally.longest_known_gap());
        match self.time {
            Some(time) if tally.unprobed > 0 && (first..=first + TIMER_SLACK).contains(&time) => {
                Some(first.max(self.interval?))
            }
            _ => (tally.unprobed == 0).then_some(first),
        }
    }

    pub(crate) fn exposure(self, tally: &Tally, timeout: Duration) -> Exposure {
        let counts_as_active = tally.longest_idle_of_active < timeout;
        let [active_off, active_on] = [tally.active_off, tally.active_on]
            .map(|count| if counts_as_active { count } else { 0 });
        let (too_slow, doubtful) = match self.longest_gap(tally) {
            _ if tally.keepalive_slow > 0 => (tally.keepalive_slow, 0),
            Some(gap) if gap >= timeout => (tally.keepalive_on, 0),
            None if self.interval.is_none_or(|interval| interval >= timeout) => (0, tally.unprobed),
            _ => (0, 0),
        };
        Exposure {
            off: tally.keepalive_off.saturating_sub(active_off),
            too_slow: too_slow.saturating_sub(active_on),
            doubtful: doubtful.saturating_sub(active_on),
            active: active_off + active_on.min(too_slow + doubtful),
        }
    }
}

impl Exposure {
    pub(crate) fn at_risk(self) -> u32 {
        self.off + self.too_slow
    }
}
