//! One end of a connection: what it has sent, and the window that it has advertised.

use std::num::NonZeroU16;
use std::time::Duration;

use super::copies::Copies;
use super::incident::IncidentPackets;
use super::rtt::{AckTimer, RttSamples};
use super::segment::{Options, Segment};
use super::sequence::Sequence;
use super::stalls::Stalls;
use super::transfer::Transfer;

const TIMESTAMP_OPTION_BYTES: u32 = 12;
/// The payload of a full segment on the usual links, for a connection whose SYNs were not captured.
const USUAL_FULL_SEGMENTS: [u32; 8] = [1448, 1460, 1428, 1440, 1398, 1408, 8948, 8949];

/// Every path carries segments of this size.
pub(super) const SMALL_SEGMENT: u32 = 512;

/// Other packets of a host that has one counter for all may come between two of a connection.
const MOST_IDS_BETWEEN: u16 = 1024;

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate observation")]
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
    /// Its FIN without data, each time that it was sent again.
    pub(super) repeated_fins: Option<Box<IncidentPackets>>,
    pub(super) transfer: Option<Box<Transfer>>,
    /// Its SYN is that of Linux.
    opens_like_linux: bool,
    pub(super) has_changed_ttl: bool,
    /// Its latest packet acknowledged new data.
    pub(super) has_just_acknowledged: bool,
    /// Its IP ids show that the capture lacks the packet before its latest one.
    pub(super) has_missed_packet: bool,
    /// Its latest packet may have been several segments, each with an IP id.
    was_offloaded: bool,
    /// The latest of its segments that did not end a write were of the size that the SYNs allow.
    sends_full_segments: bool,
    /// The IP id of its latest packet, and whether that was one more than the one before.
    latest_id: Option<(u16, bool)>,
    /// Its latest data was one segment, and the end of a write.
    pushed_one_segment: bool,
    /// The payload of a full segment, if the path MTU allows less than the SYNs do.
    smaller_segment: Option<NonZeroU16>,
    /// How long the connection had been idle before the first of `since_peer_was_heard`.
    pub(super) idle_before_asking_s: f32,
}

impl End {
    /// Takes each of its packets, other than a reset.
    pub(super) fn observe(&mut self, segment: &Segment) {
        let earlier_ttl = self.rtt_samples.hop_limit.replace(segment.hop_limit);
        self.has_changed_ttl |= earlier_ttl.is_some_and(|ttl| ttl != segment.hop_limit);
        if let Some(timestamp) = segment.options.timestamp {
            self.rtt_samples.clock.observe(timestamp, segment.at);
        }
        self.has_missed_packet = self.skips_ids(segment) && !self.was_offloaded;
        self.was_offloaded = segment.length > USUAL_FULL_SEGMENTS[1];
    }

    /// Whether its IP ids, which rose by one until now, skip a few.
    fn skips_ids(&mut self, segment: &Segment) -> bool {
        let Some(id) = segment.ip_id else { return false };
        let step = self
            .latest_id
            .map(|(latest, was_consecutive)| (id.wrapping_sub(latest), was_consecutive));
        self.latest_id = Some((id, matches!(step, Some((1, _) | (2..=8, true)))));
        matches!(step, Some((2..=8, true)))
    }

    pub(super) fn latest_id(&self) -> Option<u16> {
        self.latest_id.map(|(id, _)| id)
    }

    /// Whether the packet's IP id follows its others. None if they have no order.
    pub(super) fn continues_ids(&self, segment: &Segment) -> Option<bool> {
        let ((latest, was_consecutive), id) = self.latest_id.zip(segment.ip_id)?;
        // Linux gives the id 0 to a packet that belongs to no socket.
        let follows = id != 0 && (1..=MOST_IDS_BETWEEN).contains(&id.wrapping_sub(latest));
        (follows || was_consecutive).then_some(follows)
    }

    pub(super) fn open(&mut self, syn: &Segment) {
        self.opening = Some((syn.seq, syn.options));
        self.syns.add(syn);
        // Linux rounds its first window down to whole segments. A router may have lowered the MSS.
        let options = if syn.has(Segment::ACK) { TIMESTAMP_OPTION_BYTES } else { 0 };
        let is_whole = |mss: u32| u32::from(syn.window).is_multiple_of(mss.saturating_sub(options));
        self.opens_like_linux = syn.options.timestamp.is_some()
            && syn
                .options
                .mss
                .is_some_and(|mss| is_whole(mss.into()) || is_whole(USUAL_FULL_SEGMENTS[1]));
    }

    pub(super) fn ack_timer(&self) -> AckTimer {
        let samples = &self.rtt_samples;
        if samples.hop_limit > Some(64) {
            AckTimer::Unknown
        } else if self.opens_like_linux
            || samples.has_delayed_like_linux && samples.clock.counts_milliseconds
        {
            AckTimer::Linux
        } else if self.opening.is_none() && samples.clock.counts_milliseconds {
            AckTimer::PerhapsLinux
        } else {
            AckTimer::Unknown
        }
    }

    /// The scale of the windows that it advertises. Only the SYNs give it.
    pub(super) fn window_scale(&self, peer: &Self) -> Option<u8> {
        let (ours, theirs) = (self.opening?.1, peer.opening?.1);
        // Without an MSS, the capture has cut the options off.
        ours.mss.and(theirs.mss)?;
        Some(ours.window_scale.filter(|_| theirs.window_scale.is_some()).unwrap_or(0).min(14))
    }

    /// How much the peer may have in flight.
    fn window_bytes(&self, peer: &Self) -> Option<i64> {
        Some(i64::from(self.window?) << self.window_scale(peer)?)
    }

    pub(super) fn is_stray(&mut self, peer: &Self, segment: &Segment) -> bool {
        let skips = self.sent.widen(segment.seq) > self.sent.next();
        let window = skips.then(|| peer.window_bytes(self)).flatten();
        self.sent.is_stray(segment, window)
    }

    pub(super) fn has_only_its_syn_acknowledged(&self) -> bool {
        self.opening.is_some_and(|(seq, _)| self.sent.widen(seq) + 1 == self.sent.acked())
    }

    /// Zero if the peer has been heard since.
    pub(super) fn idle_before_silence(&self) -> Duration {
        let idle = Duration::try_from_secs_f32(self.idle_before_asking_s).ok();
        idle.filter(|_| self.since_peer_was_heard.count > 0).unwrap_or_default()
    }

    pub(super) fn has_finished(&self) -> bool {
        self.has_sent_fin && self.sent.in_flight() == 0
    }

    pub(super) fn has_data_in_flight(&self) -> bool {
        self.sent.in_flight() > i64::from(self.has_sent_fin)
    }

    /// The data that is still in flight after the peer's reset, which may acknowledge some.
    pub(super) fn unacknowledged_by(&self, reset: &Segment) -> i64 {
        let ack = Some(self.sent.widen(reset.ack))
            .filter(|ack| reset.has(Segment::ACK) && *ack <= self.sent.next());
        let acked = self.sent.acked().max(ack.unwrap_or(i64::MIN));
        self.sent.next() - acked - i64::from(self.has_sent_fin)
    }

    /// Whether it has begun a transfer and has more of it to send.
    pub(super) fn has_more_to_transfer(&self) -> bool {
        let has_more = |transfer: &Transfer| transfer.had_more || self.stalls.window_is_shut();
        !self.has_sent_fin && self.transfer.as_deref().is_some_and(has_more)
    }

    /// The payload of a full segment, if the SYNs tell.
    fn full_length(&self, peer: &Self, segment: &Segment) -> Option<u32> {
        let options = if segment.options.timestamp.is_some() { TIMESTAMP_OPTION_BYTES } else { 0 };
        Some(u32::from(self.opening?.1.mss?.min(peer.opening?.1.mss?)).saturating_sub(options))
    }

    /// Takes the MTU that a router has reported, and a segment that shows the size of the headers.
    pub(super) fn follow_path_mtu(&mut self, mtu: u32, segment: &Segment) {
        let headers = if segment.source.is_ipv4() { 40 } else { 60 };
        let options = if segment.options.timestamp.is_some() { TIMESTAMP_OPTION_BYTES } else { 0 };
        self.lower_segment_size(mtu.saturating_sub(headers + options));
    }

    fn lower_segment_size(&mut self, length: u32) {
        if length >= SMALL_SEGMENT {
            self.smaller_segment = u16::try_from(length).ok().and_then(NonZeroU16::new);
        }
    }

    fn smaller_segment(&self) -> Option<u32> {
        self.smaller_segment.map(|length| length.get().into())
    }

    /// Whether the segment shows that more was queued behind it. Offloads join several into one.
    pub(super) fn has_more(&mut self, peer: &Self, segment: &Segment) -> bool {
        let (full, is_pushed) =
            (self.full_length(peer, segment), segment.has(Segment::PSH | Segment::FIN));
        // With offloads, at most every second segment has PSH. Two in a row are separate writes
        // that happen to be one segment long.
        if !is_pushed {
            self.sends_full_segments = full.is_some_and(|full| segment.length.is_multiple_of(full));
            // A segment in the middle of a write is as large as the path allows.
            if segment.length < full.unwrap_or(USUAL_FULL_SEGMENTS[0]) {
                self.lower_segment_size(segment.length);
            } else if self.sends_full_segments {
                self.smaller_segment = None;
            }
        }
        let smaller = self.smaller_segment();
        let is_one = is_pushed && [full, smaller].contains(&Some(segment.length));
        let writes_that_size = std::mem::replace(&mut self.pushed_one_segment, is_one) && is_one;
        let is_multiple = |full: u32| segment.length.is_multiple_of(full);
        !is_pushed
            || !writes_that_size
                && (smaller.is_some_and(is_multiple)
                    || full.map_or_else(
                        || USUAL_FULL_SEGMENTS.into_iter().any(is_multiple),
                        is_multiple,
                    ))
    }

    /// Whether a resend cuts full segments into smaller ones. SACK blocks take room too.
    pub(super) fn shrinks_segments(&self, peer: &Self, resend: &Segment) -> bool {
        self.sends_full_segments
            && !resend.has(Segment::PSH | Segment::FIN)
            && resend.options.sack_end.is_none()
            && self.sent.widen(resend.seq) == self.sent.acked()
            && self.full_length(peer, resend).is_some_and(|it| !resend.length.is_multiple_of(it))
    }

    /// Whether it is shorter than a full segment. Nagle's algorithm delays only such segments.
    pub(super) fn is_short(&self, peer: &Self, segment: &Segment) -> bool {
        let full = self.full_length(peer, segment).unwrap_or(USUAL_FULL_SEGMENTS[0]);
        segment.length < full && self.smaller_segment() != Some(segment.length)
    }

    /// Whether another full segment would not fit in the peer's window, as the capture point sees it.
    pub(super) fn has_filled_window_of(&self, peer: &Self) -> bool {
        let is_full = || {
            let (ours, theirs) = (self.opening?.1, peer.opening?.1);
            let window = peer.window_bytes(self)?;
            let segment = i64::from(ours.mss?.min(theirs.mss?)).min(window / 2).max(1);
            Some(window - self.sent.in_flight() < segment)
        };
        is_full().unwrap_or(false)
    }
}
