//! The round trip from where the capture was taken to one end. It is part of every wait for that end,
//! so it is what separates a slow program from a long path or a queue.
//!
//! The time until an ACK is only an upper bound on the round trip, because the end may delay the ACK
//! or send it with its answer. A round trip counts as longer than the lowest one only if something
//! else shows that it is.

use std::time::Duration;

use super::segment::Segment;
use super::sender_clock::SenderClock;

/// Linux delays an ack by 40 ms or more, so what comes sooner was not delayed.
pub(super) const DELAYED_ACK: Duration = Duration::from_millis(35);
/// Windows delays an ack by 200 ms.
pub(super) const LONGEST_DELAYED_ACK: Duration = Duration::from_millis(260);
/// Linux's timer for a delayed ACK, and how late it may fire. On a long path it grows with the round
/// trip.
const LINUX_ACK_TIMER: (Duration, Duration) =
    (Duration::from_millis(40), Duration::from_millis(10));
/// More than one segment, which is acknowledged at once.
const PROMPTLY_ACKED_BYTES: i64 = 2000;
/// Only the start of an offloaded packet is timed, because the rest waits behind it on a slow link.
const TIMED_BYTES: i64 = 1400;
/// Acks this much quicker than a slow handshake come from something nearer than the end itself.
const PROXY_FACTOR: u32 = 20;
const SLOW_HANDSHAKE: Duration = Duration::from_millis(10);
/// A smaller rise of the round trip is within the error of timestamps and of scheduling.
pub(super) const JITTER: Duration = Duration::from_millis(5);
/// The clock of Windows advances in steps of 16 ms.
const COARSE_CLOCK: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy)]
struct Timed {
    start: i64,
    end: i64,
    at: Duration,
    packet: u64,
    is_syn: bool,
    is_alone: bool,
    /// When the end last sent a packet that did not acknowledge it yet.
    passed_over_at: Duration,
}

/// The bounds on one round trip.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sample {
    pub(super) at_least: Duration,
    pub(super) at_most: Duration,
    /// The packet that was timed, and its bytes, if no other data of its connection was in flight.
    pub(super) message: Option<(u64, u32)>,
    pub(super) is_bare_ack: bool,
}

impl Sample {
    pub(super) fn is_exact(&self) -> bool {
        self.at_least * 4 >= self.at_most * 3
    }
}

/// How long an end can delay an ACK.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum AckTimer {
    Linux,
    /// Its TTL and timestamps are those of Linux, but other systems have the same.
    PerhapsLinux,
    Unknown,
}

/// What shows the length of a round trip.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Basis {
    #[default]
    Measured,
    /// Another connection to the same host has measured it.
    Shared,
    /// The ACK came later than the end could have delayed it.
    LateAck,
    /// The ACK came this late, and it is not known whether the end could have delayed it so long.
    DoubtfulAck(Duration),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct RoundTrip {
    pub(super) time: Duration,
    pub(super) basis: Basis,
    acked_after: Duration,
}

#[derive(Debug, Default)]
pub(super) struct RttSamples {
    /// A segment toward this end.
    timed: Option<Timed>,
    pub(super) handshake: Option<Duration>,
    quickest_bare_ack: Option<Duration>,
    /// For an end that only sends: the time until it echoes the timestamp of an ACK.
    quickest_echo: Option<Duration>,
    /// An answer includes the program's time, so it only bounds the round trip.
    quickest_answer: Option<Duration>,
    /// The lowest of those, kept because most packets need it.
    measured: Option<Duration>,
    /// None while the round trip is not known to be above its lowest value.
    latest: Option<RoundTrip>,
    pub(super) has_delayed_like_linux: bool,
    pub(super) clock: SenderClock,
    pub(super) hop_limit: Option<u8>,
}

/// Whether the sample is the lowest so far.
fn lower(least: &mut Option<Duration>, sample: Duration) -> bool {
    let is_lower = least.is_none_or(|least| sample < least);
    if is_lower {
        *least = Some(sample);
    }
    is_lower
}

impl RttSamples {
    pub(super) fn time(&mut self, segment: &Segment, start: i64, is_alone: bool) {
        let is_syn = segment.has(Segment::SYN);
        if self.timed.is_none() || is_syn {
            self.timed = Some(Timed {
                start,
                end: start + if is_syn { 1 } else { segment.span() },
                at: segment.at,
                packet: segment.number,
                is_syn,
                is_alone,
                passed_over_at: segment.at,
            });
        }
    }

    /// An ack after a resend could be for either copy.
    pub(super) fn stop_timing(&mut self) {
        (self.timed, self.latest) = (None, None);
    }

    /// Takes each ACK of this end, which acknowledges `bytes` more than the one before.
    pub(super) fn acknowledged(
        &mut self,
        segment: &Segment,
        up_to: i64,
        bytes: i64,
    ) -> Option<Sample> {
        let timed = self.timed.as_mut()?;
        let timed_bytes = (timed.end - timed.start).min(TIMED_BYTES);
        if up_to < timed.start + timed_bytes {
            // Even a delayed ACK covers all that has arrived, so the segment had not arrived yet.
            timed.passed_over_at = segment.at;
            return None;
        }
        let timed = self.timed.take()?;
        let (at_most, is_bare_ack) = (segment.at.saturating_sub(timed.at), segment.span() == 0);
        if timed.is_syn {
            self.handshake = Some(at_most);
            self.measure();
        } else if is_bare_ack
            && (at_most < DELAYED_ACK || bytes > PROMPTLY_ACKED_BYTES)
            && lower(&mut self.quickest_bare_ack, at_most)
        {
            self.measure();
        }
        self.clock.limit_to(at_most);
        let is_exact = timed.is_syn && segment.length == 0 || up_to < timed.end;
        Some(Sample {
            at_least: if is_exact {
                at_most
            } else {
                timed.passed_over_at.saturating_sub(timed.at)
            },
            at_most,
            message: u32::try_from(timed_bytes)
                .ok()
                .filter(|_| timed.is_alone)
                .map(|bytes| (timed.packet, bytes)),
            is_bare_ack,
        })
    }

    pub(super) fn echoed(&mut self, after: Duration) {
        if lower(&mut self.quickest_echo, after) {
            self.measure();
        }
    }

    pub(super) fn answered(&mut self, after: Duration) {
        if lower(&mut self.quickest_answer, after) {
            self.measure();
        }
    }

    /// Decides how long the sample's round trip was. `shared` is what another connection to the same
    /// host has just measured, and `other_leg` the round trip to the other end.
    pub(super) fn follow(
        &mut self,
        sample: &Sample,
        shared: Option<Duration>,
        timer: AckTimer,
        other_leg: Duration,
    ) -> Duration {
        let (lowest, acked_after) = (self.estimate().unwrap_or_default(), sample.at_most);
        self.latest = None;
        if acked_after < lowest + JITTER {
            return acked_after;
        }
        let measured = sample.at_least.max(lowest + self.clock_delay());
        // An ACK that is much quicker than the other connection's has not been in the same queue.
        let (mut time, mut basis) = match shared {
            Some(shared) if shared > measured && shared * 3 <= acked_after * 4 => {
                (shared, Basis::Shared)
            }
            _ => (measured, Basis::Measured),
        };
        time = time.min(acked_after);
        let (usual_timer, timer_error) = LINUX_ACK_TIMER;
        let longest_delay =
            (usual_timer + timer_error + lowest + other_leg).min(LONGEST_DELAYED_ACK);
        let known = time.max(self.estimate().or(self.quickest_answer).unwrap_or(acked_after));
        let unexplained = acked_after.saturating_sub(known);
        self.has_delayed_like_linux |= sample.is_bare_ack
            && self.measured.is_some()
            && (DELAYED_ACK..usual_timer + timer_error).contains(&unexplained);
        match timer {
            AckTimer::Linux if unexplained > longest_delay => {
                (time, basis) =
                    (acked_after.saturating_sub(longest_delay) + timer_error, Basis::LateAck);
            }
            _ if sample.is_bare_ack && unexplained > LONGEST_DELAYED_ACK => {
                (time, basis) = (acked_after.saturating_sub(LONGEST_DELAYED_ACK), Basis::LateAck);
            }
            AckTimer::PerhapsLinux if unexplained > longest_delay => {
                basis = Basis::DoubtfulAck(unexplained);
            }
            _ => {}
        }
        if time >= lowest + JITTER || matches!(basis, Basis::DoubtfulAck(_)) {
            self.latest = Some(RoundTrip { time, basis, acked_after });
        }
        let by_answer = self.until_answer(acked_after).filter(|_| !sample.is_bare_ack);
        by_answer.map_or(time, |round_trip| round_trip.time)
    }

    fn clock_delay(&self) -> Duration {
        let error = if self.hop_limit > Some(64) { COARSE_CLOCK } else { JITTER };
        Some(self.clock.delay()).filter(|delay| *delay >= error).unwrap_or_default()
    }

    /// The round trip in the wait for an answer that came `after` this long.
    pub(super) fn until_answer(&self, after: Duration) -> Option<RoundTrip> {
        let by_clock = self.estimate().map(|lowest| lowest + self.clock_delay());
        let Some(mut latest) = self.latest else {
            return by_clock.map(|time| RoundTrip {
                time,
                basis: Basis::Measured,
                acked_after: time,
            });
        };
        latest.time = latest.time.max(by_clock.unwrap_or_default());
        // If the answer came with the ACK, the round trip is uncertain by more than a quick program
        // takes. The program then counts as being as quick as it was before.
        let error = match latest.basis {
            Basis::LateAck => LINUX_ACK_TIMER.0,
            Basis::DoubtfulAck(_) => return by_clock.map(|_| latest),
            _ => latest.time.saturating_sub(self.estimate().unwrap_or_default()) / 4,
        };
        let own =
            self.quickest_answer.map(|it| it.saturating_sub(self.estimate().unwrap_or_default()));
        if after <= latest.acked_after + JITTER {
            let rest = after.saturating_sub(own.filter(|own| *own < error).unwrap_or_default());
            let is_known = own.is_some_and(|own| own < error) || latest.basis == Basis::LateAck;
            if is_known && rest.abs_diff(latest.time) <= error {
                latest.time = rest;
            }
        }
        Some(latest)
    }

    /// How much of the latest wait for this end may have been a queue.
    pub(super) fn doubt(&self) -> Option<Duration> {
        let Basis::DoubtfulAck(late) = self.latest?.basis else { return None };
        Some(late)
    }

    /// The round trip as it is now.
    pub(super) fn current(&self) -> Duration {
        self.latest.map(|latest| latest.time).or(self.estimate()).unwrap_or_default()
    }

    pub(super) fn is_behind_proxy(&self) -> bool {
        let samples = self.handshake.zip(self.quickest_bare_ack);
        samples.is_some_and(|(handshake, ack)| {
            // If answers are quick too, the handshake has only waited in a queue.
            handshake > SLOW_HANDSHAKE
                && ack * PROXY_FACTOR < handshake
                && self.quickest_answer.is_none_or(|answer| answer * 2 > handshake)
        })
    }

    fn measure(&mut self) {
        let by_acks = self.quickest_bare_ack.filter(|_| !self.is_behind_proxy());
        let sample = [self.handshake, by_acks, self.quickest_echo].into_iter().flatten().min();
        self.measured = sample.map(|sample| sample.min(self.quickest_answer.unwrap_or(sample)));
    }

    pub(super) fn measured(&self) -> Option<Duration> {
        self.measured
    }

    /// The lowest round trip. With no sample, it is zero if the TTL shows that the packets crossed no
    /// router.
    pub(super) fn estimate(&self) -> Option<Duration> {
        self.measured.or(matches!(self.hop_limit, Some(64 | 128 | 255)).then_some(Duration::ZERO))
    }

    pub(super) fn at_most(&self) -> Option<Duration> {
        self.quickest_answer
    }
}
