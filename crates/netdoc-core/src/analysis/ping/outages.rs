//! Runs of probes that were lost, or that waited while the link was down.

use std::time::Duration;

use jiff::Timestamp;

use super::glitches::{Glitch, GlitchKind};
use super::{Change, Sample};
use crate::evidence::failure::Cause;

/// The replies to probes that waited in one queue arrive within this time of each other.
const BURST: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Outage {
    /// When the first probe was sent.
    pub start: Timestamp,
    /// When the next probe was sent that got through without waiting; none if the run ended first.
    pub end: Option<Timestamp>,
    /// If the outage has no end, this runs up to the last probe.
    pub duration: Duration,
    pub lost: u64,
    /// Probes that waited on this host, and were answered after the link came back.
    pub delayed: u64,
    /// The first cause that is more specific than a timeout. Routers send few errors, and one fault
    /// leads to others.
    pub cause: Cause,
}

#[derive(Debug, Default)]
pub(super) struct Outages {
    /// The current outage, and its start on the monotonic clock.
    open: Option<(Outage, Duration)>,
    /// When the reply to its latest delayed probe arrived.
    released: Option<Duration>,
}

impl Outages {
    /// Whether this is a reply to a probe that waited for the link. Probes go on waiting after the
    /// link is back, until ARP has an answer. Their replies arrive together with the earlier ones.
    pub(super) fn has_waited_for_link(&self, sample: Sample) -> bool {
        let came_with_others = |rtt: Duration| {
            rtt >= BURST && self.released.is_some_and(|at| sample.sent + rtt <= at + BURST)
        };
        sample.rtt.is_ok_and(|rtt| sample.is_link_down || came_with_others(rtt))
    }

    /// Returns the outage or the single loss that this probe ends.
    pub(super) fn add(&mut self, sample: Sample) -> Option<Change> {
        if let Some((outage, began)) = &mut self.open {
            outage.duration = sample.sent.saturating_sub(*began);
        }
        let cause = match sample.rtt {
            Err(cause) if !sample.is_link_down => cause,
            Ok(_) if !self.has_waited_for_link(sample) => {
                self.open.as_mut()?.0.end = Some(sample.sent_at);
                return self.finish();
            }
            _ => Cause::LinkDown,
        };
        let (start, duration) = (sample.sent_at, Duration::ZERO);
        let new = Outage { start, end: None, duration, lost: 0, delayed: 0, cause };
        let (outage, _) = self.open.get_or_insert((new, sample.sent));
        if matches!(outage.cause, Cause::Timeout | Cause::Other) && cause != Cause::Timeout {
            outage.cause = cause;
        }
        match sample.rtt {
            Ok(rtt) => {
                outage.delayed += 1;
                if sample.is_link_down {
                    self.released = Some(sample.sent + rtt);
                }
            }
            Err(_) => outage.lost += 1,
        }
        None
    }

    pub(super) fn finish(&mut self) -> Option<Change> {
        self.released = None;
        Some(match self.open.take()?.0 {
            Outage { lost: 1, delayed: 0, start, cause, .. } if cause != Cause::LinkDown => {
                Change::Glitch(Glitch { at: start, kind: GlitchKind::Loss(cause) })
            }
            outage => Change::Outage(outage),
        })
    }
}
