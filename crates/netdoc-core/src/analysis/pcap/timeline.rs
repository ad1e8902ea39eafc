//! A capture of any length in a fixed number of equal slices, and a fall in throughput among them.

use std::time::Duration;

use super::incident::{Incident, Kind};
use super::segment::{Party, Side, Spent};
use crate::util::units::show;

const MOST_SLICES: usize = 64;
const NARROWEST: Duration = Duration::from_micros(100);
/// The factor by which throughput must fall, and how long the levels before and after the fall must
/// last.
const FALL: (f64, Duration, Duration) = (3.0, Duration::from_millis(200), Duration::from_secs(1));
const EDGE_SLICES: usize = 3;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Slice {
    pub(super) first_packet: Option<u64>,
    pub(super) bytes: u64,
    pub(super) resent: u64,
    pub(super) duplicate_acks: u64,
    pub(super) responses: u64,
    pub(super) response_time: Duration,
    pub(super) spent: Spent,
}

impl Slice {
    fn join(mut self, other: &Self) -> Self {
        self.first_packet = self.first_packet.or(other.first_packet);
        self.bytes += other.bytes;
        self.resent += other.resent;
        self.duplicate_acks += other.duplicate_acks;
        self.responses += other.responses;
        self.response_time += other.response_time;
        self.spent.add(other.spent);
        self
    }

    fn sum(slices: &[Self]) -> Self {
        slices.iter().fold(Self::default(), Self::join)
    }
}

#[derive(Debug)]
pub(super) struct Timeline {
    pub(super) start: Duration,
    pub(super) width: Duration,
    pub(super) slices: Vec<Slice>,
    /// Where the last slice begins, since nearly every packet falls in it.
    last_start: Duration,
}

pub(super) struct Fall {
    at: Duration,
    lasted: Duration,
    /// Before and after.
    bytes_per_s: [f64; 2],
    after: Slice,
}

impl Fall {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a rate to show")]
    pub(super) fn incident(&self, sender: Side, capture_start: Duration) -> Incident {
        let [from, to] = self.bytes_per_s.map(|rate| show::bandwidth(rate as u64));
        let Slice { resent, duplicate_acks, spent, first_packet, .. } = self.after;
        let party = spent.most().unwrap_or(Party::Network);
        let detail = format!(
            "throughput fell from {from} to {to}, {} into the capture. After that, the \
             connection mostly waited for the {}, with {} retransmitted and {}",
            show::duration(self.at.saturating_sub(capture_start)),
            party.name(),
            show::plural(resent, "segment"),
            show::plural(duplicate_acks, "duplicate ACK"),
        );
        let kind = Kind::Fall(if party == sender.into() { None } else { Some(party) });
        Incident::new(kind, first_packet.into_iter().collect(), self.at, self.lasted).detail(detail)
    }
}

impl Timeline {
    pub(super) fn new(start: Duration) -> Self {
        Self { start, width: NARROWEST, slices: vec![Slice::default()], last_start: start }
    }

    #[expect(clippy::cast_possible_truncation, reason = "there are few slices")]
    pub(super) fn at(&mut self, time: Duration) -> &mut Slice {
        let mut place = self.slices.len() - 1;
        if time.checked_sub(self.last_start).is_none_or(|into| into >= self.width) {
            let elapsed = time.saturating_sub(self.start);
            while elapsed >= self.width * MOST_SLICES as u32 {
                self.slices = self.slices.chunks(2).map(Slice::sum).collect();
                self.width *= 2;
            }
            place = (elapsed.as_nanos() / self.width.as_nanos()) as usize;
            self.slices.resize(self.slices.len().max(place + 1), Slice::default());
            self.last_start = self.start + self.width * (self.slices.len() - 1) as u32;
        }
        &mut self.slices[place]
    }

    /// The bytes in the slices that begin after this time, and how long those with data last.
    pub(super) fn after(&self, time: Duration) -> (u64, Duration) {
        let later = (0..)
            .zip(&self.slices)
            .filter(|(place, slice)| slice.bytes > 0 && self.start + self.width * *place > time);
        later.fold((0, Duration::ZERO), |(bytes, lasted), (_, slice)| {
            (bytes + slice.bytes, lasted + self.width)
        })
    }

    /// The best-fitting fall in throughput, if it is large and sudden and throughput stays low.
    pub(super) fn fall(&self) -> Option<Fall> {
        let (_unfinished, slices) = self.slices.split_last()?;
        let mean = |part: &[Slice]| Slice::sum(part).bytes as f64 / part.len() as f64;
        let fit = |&place: &usize| {
            let (before, after) = slices.split_at(place);
            (mean(before) - mean(after)) * ((before.len() * after.len()) as f64).sqrt()
        };
        let places = EDGE_SLICES..slices.len().checked_sub(EDGE_SLICES)?;
        let (before, after) = slices.split_at(places.max_by(|a, b| fit(a).total_cmp(&fit(b)))?);
        let median = |part: &[Slice]| {
            let mut bytes: Vec<u64> = part.iter().map(|slice| slice.bytes).collect();
            *bytes.select_nth_unstable(part.len() / 2).1 as f64
        };
        let (high, low) = (median(before), median(after));
        let [held, lasted] = [before, after].map(|part| self.width.mul_f64(part.len() as f64));
        let recovered = after.iter().filter(|slice| slice.bytes as f64 > high / 2.0).count();
        let is_sudden =
            mean(&before[before.len() - EDGE_SLICES..]) >= 2.0 * mean(&after[..EDGE_SLICES]);
        let is_fall = low > 0.0 && low * FALL.0 <= high && held >= FALL.1 && lasted >= FALL.2;
        (is_fall && is_sudden && recovered * 5 <= after.len()).then(|| Fall {
            at: self.start + held,
            lasted,
            // The slice in which it fell belongs to neither level.
            bytes_per_s: [high, mean(&after[1..])].map(|bytes| bytes / self.width.as_secs_f64()),
            after: Slice::sum(after),
        })
    }
}
