//! Packets that a capture has twice: `any` sees each one at the bridge and at the veth, or on its way
//! in and out of a router. They would all read as retransmissions.

use std::time::Duration;

use super::segment::Segment;

/// A bridge or a mirror port copies within microseconds, and no sender repeats itself that soon.
const COPIED_WITHIN: Duration = Duration::from_millis(1);

/// Detects copies in one direction of a connection.
#[derive(Debug, Default)]
pub(super) struct Copies {
    tap: Option<u64>,
    /// For captures that do not say where a packet was seen.
    latest: [u32; 4],
    latest_at: Duration,
    /// The IP id and the TCP timestamp of the newest data.
    newest: Option<(u16, u32)>,
}

impl Copies {
    pub(super) fn is_elsewhere(&self, segment: &Segment) -> bool {
        self.tap.is_some_and(|tap| tap != segment.tap)
    }

    /// Only packets from one capture point count. New data at another point means that the path has
    /// moved there.
    pub(super) fn is_copy(&mut self, segment: &Segment, is_new: impl Fn() -> bool) -> bool {
        if self.is_elsewhere(segment) && (segment.has(Segment::RST) || !is_new()) {
            // A router's own reset shows only on its way out, and does not move the path.
            return !is_new();
        }
        if segment.at.abs_diff(self.latest_at) < COPIED_WITHIN
            && self.latest.contains(&segment.fingerprint)
        {
            return true;
        }
        // A merge of captures from two places has each packet twice, with any delay between the
        // two. A real retransmission has a newer IP id or timestamp.
        if let Some((id, timestamp)) = segment
            .ip_id
            .zip(segment.options.timestamp)
            .filter(|(id, _)| *id != 0 && segment.span() > 0)
        {
            let is_old = self.newest.is_some_and(|newest| {
                id.wrapping_sub(newest.0).cast_signed() <= 0
                    && timestamp.wrapping_sub(newest.1).cast_signed() <= 0
            });
            if is_old && !is_new() {
                return true;
            }
            self.newest = self.newest.filter(|_| is_old).or(Some((id, timestamp)));
        }
        self.latest.rotate_right(1);
        (self.tap, self.latest[0], self.latest_at) =
            (Some(segment.tap), segment.fingerprint, segment.at);
        false
    }
}
