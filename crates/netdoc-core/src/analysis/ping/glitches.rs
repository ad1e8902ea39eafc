//! Trouble too brief to be an outage or a shift: one lost probe, or a few very slow replies.

use std::time::Duration;

use jiff::Timestamp;

use super::Sample;
use crate::evidence::failure::Cause;

/// A busy CPU or a Wi-Fi scan adds less delay than this.
const LEAST_SPIKE: Duration = Duration::from_millis(20);
/// In median deviations of the level, so that a jittery path needs a larger spike.
const LEAST_SPIKE_SPREADS: u32 = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Glitch {
    /// When the glitch's first probe was sent.
    pub at: Timestamp,
    pub kind: GlitchKind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum GlitchKind {
    Loss(Cause),
    /// Holds the slowest round-trip time of the spike.
    Spike(Duration),
}

/// The usual round trip, and its median deviation.
#[derive(Debug, Clone, Copy)]
pub(super) struct Level(pub(super) Duration, pub(super) Duration);

impl Level {
    fn is_far_below(self, rtt: Duration) -> bool {
        let Self(usual, spread) = self;
        rtt > usual + LEAST_SPIKE.max(usual).max(spread * LEAST_SPIKE_SPREADS)
    }
}

/// Slow replies in a row are one spike, since one stall delays every probe that is sent during it.
#[derive(Debug, Default)]
pub(super) struct Spikes {
    open: Option<(Timestamp, Duration)>,
}

impl Spikes {
    /// Returns the spike that this reply ends. If the level has risen to it, that was a shift.
    pub(super) fn add(&mut self, sample: Sample, level: Level) -> Option<Glitch> {
        let rtt = sample.rtt.ok()?;
        if !level.is_far_below(rtt) {
            return self.finish(level);
        }
        let (_, slowest) = self.open.get_or_insert((sample.sent_at, rtt));
        *slowest = rtt.max(*slowest);
        None
    }

    pub(super) fn finish(&mut self, level: Level) -> Option<Glitch> {
        let (at, slowest) = self.open.take().filter(|&(_, slowest)| level.is_far_below(slowest))?;
        Some(Glitch { at, kind: GlitchKind::Spike(slowest) })
    }
}
