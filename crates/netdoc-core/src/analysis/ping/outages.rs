//! Runs of lost probes.

use std::time::Duration;

use jiff::Timestamp;

use super::glitches::{Glitch, GlitchKind};
use super::{Change, Sample};
use crate::evidence::failure::Cause;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Outage {
    /// When the first lost probe was sent.
    pub start: Timestamp,
    /// When the next answered one was sent; none if the run ended first.
    pub end: Option<Timestamp>,
    /// If the outage has no end, this runs up to the last probe.
    pub duration: Duration,
    pub lost: u64,
    /// The first cause that is more specific than a timeout. Routers send few errors, and one fault
    /// leads to others.
    pub cause: Cause,
}

#[derive(Debug, Default)]
pub(super) struct Outages {
    /// The current outage, and its start on the monotonic clock.
    open: Option<(Outage, Duration)>,
}

impl Outages {
    /// Returns the outage or the single loss that this probe ends.
    pub(super) fn add(&mut self, sample: Sample) -> Option<Change> {
        if let Some((outage, began)) = &mut self.open {
            outage.duration = sample.sent.saturating_sub(*began);
        }
        match (sample.rtt, &mut self.open) {
            (Ok(_), None) => {}
            (Ok(_), Some((outage, _))) => {
                outage.end = Some(sample.sent_at);
                return self.finish();
            }
            (Err(cause), None) => {
                let outage = Outage {
                    start: sample.sent_at,
                    end: None,
                    duration: Duration::ZERO,
                    lost: 1,
                    cause,
                };
                self.open = Some((outage, sample.sent));
            }
            (Err(cause), Some((outage, _))) => {
                outage.lost += 1;
                if matches!(outage.cause, Cause::Timeout | Cause::Other) && cause != Cause::Timeout
                {
                    outage.cause = cause;
                }
            }
        }
        None
    }

    pub(super) fn finish(&mut self) -> Option<Change> {
        Some(match self.open.take()?.0 {
            Outage { lost: 1, start, cause, .. } => {
                Change::Glitch(Glitch { at: start, kind: GlitchKind::Loss(cause) })
            }
            outage => Change::Outage(outage),
        })
    }
}
