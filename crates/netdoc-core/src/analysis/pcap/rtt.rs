//! The round trip from where the capture was taken to one end. It is part of every wait for that end,
//! so it is what separates a slow program from a long path.

use std::time::Duration;

use super::segment::Segment;

/// Linux delays an ack by 40 ms or more, so what comes sooner was not delayed.
pub(super) const DELAYED_ACK: Duration = Duration::from_millis(35);
/// More than one segment, which is acknowledged at once.
const PROMPTLY_ACKED_BYTES: i64 = 2000;
/// Acks this much quicker than a slow handshake come from something nearer than the end itself.
const PROXY_FACTOR: u32 = 20;
const SLOW_HANDSHAKE: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(super) struct RttSamples {
    /// The end and time of a segment toward this end, and whether it is a SYN.
    timed: Option<(i64, Duration, bool)>,
    handshake: Option<Duration>,
    quickest_bare_ack: Option<Duration>,
    /// An answer includes the program's time, so it only bounds the round trip.
    quickest_answer: Option<Duration>,
    pub(super) hop_limit: Option<u8>,
}

fn lower(least: &mut Option<Duration>, sample: Duration) {
    *least = Some(least.map_or(sample, |least| least.min(sample)));
}

impl RttSamples {
    pub(super) fn time(&mut self, segment: &Segment, end: i64) {
        if self.timed.is_none() || segment.has(Segment::SYN) {
            self.timed = Some((end, segment.at, segment.has(Segment::SYN)));
        }
    }

    /// An ack after a resend could be for either copy.
    pub(super) fn stop_timing(&mut self) {
        self.timed = None;
    }

    pub(super) fn acknowledged(&mut self, segment: &Segment, up_to: i64, bytes: i64) {
        let Some((_, sent_at, is_syn)) = self.timed.take_if(|(end, ..)| *end <= up_to) else {
            return;
        };
        let sample = segment.at.saturating_sub(sent_at);
        if is_syn {
            self.handshake = Some(sample);
        } else if segment.span() == 0 && (sample < DELAYED_ACK || bytes > PROMPTLY_ACKED_BYTES) {
            lower(&mut self.quickest_bare_ack, sample);
        }
    }

    pub(super) fn answered(&mut self, after: Duration) {
        lower(&mut self.quickest_answer, after);
    }

    pub(super) fn is_behind_proxy(&self) -> bool {
        let samples = self.handshake.zip(self.quickest_bare_ack);
        samples.is_some_and(|(handshake, ack)| {
            handshake > SLOW_HANDSHAKE && ack * PROXY_FACTOR < handshake
        })
    }

    fn measured(&self) -> Option<Duration> {
        let by_acks = self.quickest_bare_ack.filter(|_| !self.is_behind_proxy());
        let sample = self.handshake.into_iter().chain(by_acks).min()?;
        Some(sample.min(self.quickest_answer.unwrap_or(sample)))
    }

    /// With no sample, the round trip is zero if the TTL shows that the packets crossed no router.
    pub(super) fn estimate(&self) -> Option<Duration> {
        self.measured().or(matches!(self.hop_limit, Some(64 | 128 | 255)).then_some(Duration::ZERO))
    }

    pub(super) fn at_most(&self) -> Option<Duration> {
        self.quickest_answer
    }
}
