//! One end of a connection: what it has sent, and the window that it has advertised.

use super::copies::Copies;
use super::incident::IncidentPackets;
use super::rtt::RttSamples;
use super::segment::{Options, Segment};
use super::sequence::Sequence;
use super::stalls::Stalls;

const TIMESTAMP_OPTION_BYTES: u32 = 12;
/// The payload of a full segment on the usual links, for a connection whose SYNs were not captured.
const USUAL_FULL_SEGMENTS: [u32; 8] = [1448, 1460, 1428, 1440, 1398, 1408, 8948, 8949];

#[derive(Debug, Default)]
pub(super) struct End {
    pub(super) copies: Copies,
    pub(super) sent: Sequence,
    pub(super) rtt_samples: RttSamples,
    pub(super) stalls: Stalls,
    pub(super) syns: IncidentPackets,
    /// The packets that need an ACK and that it has sent since the peer's last packet.
    pub(super) since_peer_was_heard: IncidentPackets,
    /// One of those was a resend or a probe. Otherwise the capture may only have missed the ack.
    pub(super) has_asked_again: bool,
    /// The sequence number and the options of its SYN.
    pub(super) opening: Option<(u32, Options)>,
    pub(super) window: Option<u16>,
    pub(super) has_sent_fin: bool,
    /// The IP id of its latest packet, and whether that was one more than the one before.
    latest_id: Option<(u16, bool)>,
    /// Its latest data was one segment, and the end of a write.
    pushed_one_segment: bool,
}

impl End {
    /// Whether its IP ids, which rose by one until now, show that a few of its packets did not
    /// reach the capture point.
    pub(super) fn skips_ids(&mut self, segment: &Segment) -> bool {
        let Some(id) = segment.ip_id else { return false };
        let step = self
            .latest_id
            .map(|(latest, was_consecutive)| (id.wrapping_sub(latest), was_consecutive));
        self.latest_id = Some((id, matches!(step, Some((1, _) | (2..=8, true)))));
        matches!(step, Some((2..=8, true)))
    }

    pub(super) fn has_only_its_syn_acknowledged(&self) -> bool {
        self.opening.is_some_and(|(seq, _)| self.sent.widen(seq) + 1 == self.sent.acked())
    }

    pub(super) fn has_finished(&self) -> bool {
        self.has_sent_fin && self.sent.in_flight() == 0
    }

    pub(super) fn has_data_in_flight(&self) -> bool {
        self.sent.in_flight() > i64::from(self.has_sent_fin)
    }

    /// The payload of a full segment, if the SYNs tell.
    fn full_length(&self, peer: &Self, segment: &Segment) -> Option<u32> {
        let options = if segment.options.timestamp.is_some() { TIMESTAMP_OPTION_BYTES } else { 0 };
        Some(u32::from(self.opening?.1.mss?.min(peer.opening?.1.mss?)).saturating_sub(options))
    }

    /// Whether the segment shows that more was queued behind it. Offloads join several into one.
    pub(super) fn has_more(&mut self, peer: &Self, segment: &Segment) -> bool {
        let (full, is_pushed) =
            (self.full_length(peer, segment), segment.has(Segment::PSH | Segment::FIN));
        // With offloads, at most every second segment has PSH. Two in a row are separate writes
        // that happen to be one segment long.
        let is_one = is_pushed && full == Some(segment.length);
        let writes_that_size = std::mem::replace(&mut self.pushed_one_segment, is_one) && is_one;
        let is_multiple = |full: u32| segment.length.is_multiple_of(full);
        !is_pushed
            || !writes_that_size
                && full
                    .map_or_else(|| USUAL_FULL_SEGMENTS.into_iter().any(is_multiple), is_multiple)
    }

    /// Whether it is shorter than a full segment. Nagle's algorithm delays only such segments.
    pub(super) fn is_short(&self, peer: &Self, segment: &Segment) -> bool {
        segment.length < self.full_length(peer, segment).unwrap_or(USUAL_FULL_SEGMENTS[0])
    }

    /// Whether another full segment would not fit in the peer's window. Only the SYNs give the
    /// window scale.
    pub(super) fn has_filled_window_of(&self, peer: &Self) -> bool {
        let is_full = || {
            let (ours, theirs) = (self.opening?.1, peer.opening?.1);
            let scale = theirs.window_scale.filter(|_| ours.window_scale.is_some()).unwrap_or(0);
            let window = i64::from(peer.window?) << scale.min(14);
            let segment = i64::from(ours.mss?.min(theirs.mss?)).min(window / 2).max(1);
            Some(window - self.sent.in_flight() < segment)
        };
        is_full().unwrap_or(false)
    }
}
