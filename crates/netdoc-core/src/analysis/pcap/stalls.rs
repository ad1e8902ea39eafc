//! The ways in which one end's data can stall: a zero window, a loss that is not retransmitted, a
//! peer that stops answering, a Nagle delay, and a FIN that a later ACK overtook.

use std::time::Duration;

use super::incident::{Incident, IncidentPackets, Kind};
use super::rtt::{DELAYED_ACK, LONGEST_DELAYED_ACK};
use super::segment::{Segment, Side};
use crate::util::units::show;

/// This many duplicate ACKs should trigger a fast retransmit.
const DUPLICATE_ACKS: u64 = 3;
/// A little under the shortest timeout, which is what ends such a stall.
const IGNORED_FOR: Duration = Duration::from_millis(150);
/// The retransmissions of one segment, and the time, that show a silent peer. Random loss can hit
/// one segment three times, but is over sooner.
const SILENCE: (u64, Duration) = (3, Duration::from_secs(3));
/// The kernel sends what Nagle held as it takes in the ack.
const RELEASED_WITHIN: Duration = Duration::from_millis(1);

/// The packet that ends a state, or the end of the connection.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    pub(super) at: Duration,
    pub(super) packet: Option<u64>,
}

impl From<&Segment> for Moment {
    fn from(segment: &Segment) -> Self {
        Self { at: segment.at, packet: Some(segment.number) }
    }
}

/// Of the data that one side sends.
#[derive(Debug, Default)]
pub(super) struct Stalls {
    shut_window: IncidentPackets,
    duplicate_acks: IncidentPackets,
    resend_asked_at: Duration,
    /// Of the oldest data that is not acknowledged.
    resends: IncidentPackets,
    resends_span_zero: bool,
    last_data_at: Duration,
    /// The latest segment, if it was short; then its late ack.
    short_segment: Option<(u64, Duration)>,
    late_ack: Option<(u64, Duration)>,
    /// A bare ack with a sequence number that the data had not reached.
    overtaker: Option<(u64, u32)>,
    overtaken_fin: Option<(u64, Duration)>,
}

impl Stalls {
    pub(super) fn window_is_shut(&self) -> bool {
        self.shut_window.count > 0
    }

    pub(super) fn window_shuts(&mut self, segment: &Segment) {
        if !self.window_is_shut() {
            self.shut_window.add(segment);
        }
    }

    pub(super) fn window_opens(&mut self, sender: Side, now: Moment) -> Option<Incident> {
        let packets = self.window_is_shut().then(|| std::mem::take(&mut self.shut_window))?;
        let detail = now.packet.is_none().then(|| "the window never opened again".into());
        Some(Incident {
            detail,
            ..packets.incident(Kind::ZeroWindow(sender.other()), now.at, now.packet)
        })
    }

    pub(super) fn duplicate_ack(&mut self, segment: &Segment) {
        if self.resends.count == 0 {
            self.duplicate_acks.add(segment);
            if self.duplicate_acks.count == DUPLICATE_ACKS {
                self.resend_asked_at = segment.at;
            }
        }
    }

    /// Whether the sender had been silent since the acks asked for a resend.
    pub(super) fn end_duplicate_acks(
        &mut self,
        sender: Side,
        now: Moment,
        rtt: Duration,
    ) -> Option<Incident> {
        let count = std::mem::take(&mut self.duplicate_acks.count);
        if count < DUPLICATE_ACKS {
            return None;
        }
        let lasted = now.at.saturating_sub(self.resend_asked_at.max(self.last_data_at));
        (lasted >= IGNORED_FOR + 2 * rtt).then(|| Incident {
            lasted,
            detail: Some(format!(
                "{} duplicate ACKs{}",
                show::count(count),
                if now.packet.is_none() { ", and no retransmission followed" } else { "" }
            )),
            ..self.duplicate_acks.incident(Kind::IgnoredDuplicateAcks(sender), now.at, now.packet)
        })
    }

    pub(super) fn is_resending(&self) -> bool {
        self.resends.count > 0
    }

    pub(super) fn oldest_resent(&mut self, segment: &Segment) {
        self.resends.add(segment);
        self.resends_span_zero =
            segment.seq == 0 || segment.seq.checked_add(segment.length).is_none();
    }

    pub(super) fn end_resends(&mut self, sender: Side, now: Moment) -> Option<Incident> {
        let count = std::mem::take(&mut self.resends.count);
        let lasted = now.at.saturating_sub(self.resends.began);
        let is_silence = count >= SILENCE.0 && (now.packet.is_none() || lasted >= SILENCE.1);
        (is_silence && !self.window_is_shut()).then(|| {
            let wrap = if self.resends_span_zero {
                ". Its sequence number wraps to 0. That is valid, so suspect a device on the \
                 path that drops such segments"
            } else {
                ""
            };
            let detail = Some(format!("one segment was retransmitted {count} times{wrap}"));
            Incident {
                detail,
                ..self.resends.incident(Kind::NotAcking(sender.other()), now.at, now.packet)
            }
        })
    }

    /// `rtt` is to the receiver.
    pub(super) fn all_acknowledged(&mut self, ack: &Segment, rtt: Duration) {
        let waited = self.short_segment.map(|(_, at)| ack.at.saturating_sub(at + rtt));
        let is_delayed =
            waited.is_some_and(|waited| (DELAYED_ACK..LONGEST_DELAYED_ACK).contains(&waited));
        self.late_ack = (is_delayed && ack.span() == 0).then_some((ack.number, ack.at));
    }

    /// Reports a Nagle delay if this segment continues a turn right after a delayed ACK. `rtt` is
    /// the round trip to the sender.
    pub(super) fn new_data(
        &mut self,
        sender: Side,
        segment: &Segment,
        is_short: bool,
        rtt: Duration,
    ) -> Option<Incident> {
        self.last_data_at = segment.at;
        let earlier = std::mem::replace(
            &mut self.short_segment,
            is_short.then_some((segment.number, segment.at)),
        );
        let ((first, sent_at), (ack, acked_at)) = earlier.zip(self.late_ack.take())?;
        (is_short && segment.at.saturating_sub(acked_at) <= rtt + rtt / 4 + RELEASED_WITHIN).then(
            || {
                let lasted = segment.at.saturating_sub(sent_at);
                Incident::new(
                    Kind::Nagle(sender),
                    vec![first, ack, segment.number],
                    sent_at,
                    lasted,
                )
            },
        )
    }

    pub(super) fn ack_ahead_of_data(&mut self, segment: &Segment) {
        if self.overtaker.is_none_or(|(_, seq)| seq != segment.seq) {
            self.overtaker = Some((segment.number, segment.seq));
        }
    }

    pub(super) fn fin(
        &mut self,
        sender: Side,
        segment: &Segment,
        is_first: bool,
    ) -> Option<Incident> {
        let (ack, ack_seq) = self.overtaker?;
        if is_first {
            let was_overtaken = ack_seq == segment.seq.wrapping_add(segment.length).wrapping_add(1);
            self.overtaken_fin = was_overtaken.then_some((segment.number, segment.at));
            return None;
        }
        self.overtaken_fin.take().map(|(first, at)| {
            let packets = vec![ack, first, segment.number];
            Incident::new(Kind::FinResent(sender), packets, at, segment.at.saturating_sub(at))
        })
    }
}
