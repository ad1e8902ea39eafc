//! What one end has sent and had acknowledged. Sequence numbers are widened to 64 bits on arrival, so
//! nothing else has to mind that they wrap.

use std::cmp::Ordering;
use std::ops::Range;
use std::time::Duration;

use super::segment::Segment;

/// Past this, the oldest hole is forgotten, and data that fills it counts as retransmitted.
const MOST_HOLES: usize = 64;
/// Used if the round trip is unknown. Wireshark uses the same value.
const REORDERED_WITHIN: Duration = Duration::from_millis(3);

/// Used if the window is unknown. Few hosts offer more.
const LARGE_WINDOW: i64 = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sent {
    /// No data, or the single byte of a TCP keepalive probe or a window probe.
    Nothing,
    New,
    /// It was sent once, and overtaken.
    Late,
    Resent,
}

/// Bytes that were skipped, and the segment that skipped them.
#[derive(Debug, Clone)]
struct Hole {
    bytes: Range<i64>,
    packet: u64,
    at: Duration,
    timestamp: Option<u32>,
    ip_id: Option<u16>,
}

#[derive(Debug, Default)]
pub(super) struct Sequence {
    next: Option<i64>,
    acked: i64,
    holes: Vec<Hole>,
    /// The latest packet that was far beyond the window, and whether no other data has come since.
    stray: Option<(u64, bool)>,
    /// Its latest new data was a single byte.
    has_sent_one_byte: bool,
    is_acknowledged: bool,
    /// Bytes that the peer acknowledged and the capture never showed.
    pub(super) unseen_bytes: u64,
}

impl Sequence {
    /// The nearest position that has these low 32 bits.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the low bits are meant"
    )]
    pub(super) fn widen(&self, number: u32) -> i64 {
        self.next.map_or(number.into(), |next| {
            next + i64::from(number.wrapping_sub(next as u32).cast_signed())
        })
    }

    pub(super) fn is_seen(&self) -> bool {
        self.next.is_some()
    }

    pub(super) fn next(&self) -> i64 {
        self.next.unwrap_or(0)
    }

    pub(super) fn acked(&self) -> i64 {
        self.acked
    }

    pub(super) fn in_flight(&self) -> i64 {
        self.next() - self.acked
    }

    pub(super) fn has_not_shown(&self, segment: &Segment) -> bool {
        let start = self.widen(segment.seq);
        segment.span() > 0
            && (start + segment.span() > self.next()
                || self.holes.iter().any(|hole| hole.bytes.contains(&start)))
    }

    /// The hole that the peer's acks stop at: its size, and the packet after it with its time.
    pub(super) fn awaited_hole(&self) -> Option<(u64, u64, Duration)> {
        let hole = self.holes.first().filter(|hole| hole.bytes.start == self.acked)?;
        Some((hole.bytes.end.abs_diff(hole.bytes.start), hole.packet, hole.at))
    }

    /// Whether this is a single segment far beyond the window, which the receiver ignores. If more
    /// follow, the capture has only missed what came between.
    pub(super) fn is_stray(&mut self, segment: &Segment, window: Option<i64>) -> bool {
        let start = self.widen(segment.seq);
        let follows_stray = self.stray.is_some_and(|(_, is_latest)| is_latest);
        let is_beyond = start > self.next()
            && self.is_acknowledged
            && start - self.next() > window.map_or(LARGE_WINDOW, |it| 2 * it.max(1 << 16));
        self.stray = match (is_beyond, follows_stray) {
            (true, true) => None,
            (true, false) => Some((segment.number, true)),
            (false, _) => self.stray.map(|(packet, _)| (packet, false)),
        };
        is_beyond && !follows_stray
    }

    pub(super) fn stray_packet(&self) -> Option<u64> {
        self.stray.map(|(packet, _)| packet)
    }

    pub(super) fn send(
        &mut self,
        segment: &Segment,
        window_is_shut: bool,
        rtt: Option<Duration>,
    ) -> Sent {
        let start = self.widen(segment.seq);
        let end = start + segment.span();
        if self.next.is_none() {
            (self.next, self.acked) = (Some(start), start);
        }
        let next = self.next();
        let is_one_byte = segment.length == 1 && segment.span() == 1;
        // A keepalive probe repeats a byte that was acknowledged, and pushes nothing.
        let is_data = self.is_acknowledged && self.acked < end
            || self.has_sent_one_byte && segment.has(Segment::PSH);
        let is_keepalive = end == next && !is_data;
        let is_window_probe = window_is_shut && (start == next || end == next);
        if end == start || is_one_byte && (is_keepalive || is_window_probe) {
            return Sent::Nothing;
        }
        if start < next {
            self.next = Some(next.max(end));
            return self.fill(segment, start..end, rtt.unwrap_or(REORDERED_WITHIN));
        }
        if start > next {
            if self.holes.len() >= MOST_HOLES {
                self.holes.remove(0);
            }
            let (timestamp, ip_id) = (segment.options.timestamp, segment.ip_id);
            self.holes.push(Hole {
                bytes: next..start,
                packet: segment.number,
                at: segment.at,
                timestamp,
                ip_id,
            });
        }
        (self.next, self.has_sent_one_byte) = (Some(end), is_one_byte);
        Sent::New
    }

    /// Data that fills a hole was either lost before the capture point and retransmitted, or
    /// reordered. It is a retransmission if it left the sender after the segment that made the
    /// hole.
    fn fill(&mut self, segment: &Segment, bytes: Range<i64>, rtt: Duration) -> Sent {
        let Some(place) = self.holes.iter().position(|hole| hole.bytes.contains(&bytes.start))
        else {
            return Sent::Resent;
        };
        let hole = self.holes.remove(place);
        let rest = [hole.bytes.start..bytes.start, bytes.end..hole.bytes.end].into_iter();
        let free_slots = MOST_HOLES - self.holes.len();
        let rest = rest
            .filter(|rest| !rest.is_empty())
            .take(free_slots)
            .map(|bytes| Hole { bytes, ..hole });
        self.holes.splice(place..place, rest);

        let by_clock = segment
            .options
            .timestamp
            .zip(hole.timestamp)
            .map(|(ours, theirs)| ours.wrapping_sub(theirs).cast_signed());
        let by_id = segment
            .ip_id
            .zip(hole.ip_id)
            .map(|(ours, theirs)| i32::from(ours.wrapping_sub(theirs).cast_signed()));
        match [by_clock, by_id]
            .into_iter()
            .flatten()
            .map(|lead| lead.cmp(&0))
            .find(|order| order.is_ne())
        {
            Some(Ordering::Greater) => Sent::Resent,
            None if segment.at.saturating_sub(hole.at) >= rtt => Sent::Resent,
            _ => Sent::Late,
        }
    }

    /// How many more bytes this acknowledges; below 0 if it is stale.
    pub(super) fn acknowledge(&mut self, ack: u32) -> i64 {
        let Some(next) = self.next else { return -1 };
        let ack = self.widen(ack);
        let advance = ack - self.acked;
        self.is_acknowledged = true;
        if advance > 0 {
            let passed = self.holes.extract_if(.., |hole| hole.bytes.end <= ack);
            let unseen = passed.map(|hole| hole.bytes.end - hole.bytes.start).sum::<i64>()
                + (ack - next).max(0);
            // A single byte belongs to a probe, which did not advance the sequence number.
            self.unseen_bytes += if unseen > 1 { unseen.cast_unsigned() } else { 0 };
            (self.acked, self.next) = (ack, Some(next.max(ack)));
        }
        advance
    }
}
