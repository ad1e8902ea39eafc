//! Finds lasting changes of latency, and distinguishes them from spikes and jitter.
//!
//! A level is the median of its first replies. Replies far from it on one side start a possible shift,
//! which becomes the new level once it has lasted and no longer climbs or falls.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;

use super::Sample;
use super::glitches::Level;

/// The number of replies after which the level is usable, and the number after which it is fixed.
const LEVEL_REPLIES: (usize, usize) = (5, 40);
/// Fewer replies than this, or a shorter time, is a spike.
const LASTING: (usize, Duration) = (10, Duration::from_millis(500));
/// A busy CPU changes a round trip by less than this, and so small a change does not matter.
const LEAST_STEP: Duration = Duration::from_millis(1);
const LEAST_STEP_SHARE: f64 = 0.3;
/// In median deviations of the level, so that a jittery path needs a larger step.
const LEAST_STEP_SPREADS: u32 = 3;
/// A possible shift survives one reply in this many at the old level.
const OUTLIER_ONE_IN: u64 = 5;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Shift {
    /// When the first probe at the new level was sent.
    pub at: Timestamp,
    pub from: Duration,
    pub to: Duration,
}

#[derive(Debug)]
struct PossibleShift {
    first: Sample,
    upward: bool,
    replies: u64,
    outliers: u64,
    outliers_in_a_row: u8,
    latest: VecDeque<Duration>,
}

#[derive(Debug, Default)]
pub(super) struct Shifts {
    replies: Vec<Duration>,
    level: Duration,
    spread: Duration,
    possible_shift: Option<PossibleShift>,
}

impl Shifts {
    pub(super) fn add(&mut self, sample: Sample) -> Option<Shift> {
        let rtt = sample.rtt.ok()?;
        let side =
            (self.replies.len() >= LEVEL_REPLIES.0 && self.is_far(rtt)).then_some(rtt > self.level);
        if let Some(possible_shift) = &mut self.possible_shift
            && side != Some(possible_shift.upward)
        {
            possible_shift.outliers += 1;
            possible_shift.outliers_in_a_row += 1;
            if possible_shift.outliers_in_a_row < 3
                && possible_shift.outliers * (OUTLIER_ONE_IN - 1) <= possible_shift.replies
            {
                return None;
            }
            // Those replies were the old level's jitter after all.
            for rtt in self.possible_shift.take()?.latest {
                self.learn(rtt);
            }
        }
        let Some(upward) = side else {
            self.learn(rtt);
            return None;
        };
        let possible_shift = self.possible_shift.get_or_insert_with(|| PossibleShift {
            first: sample,
            upward,
            replies: 0,
            outliers: 0,
            outliers_in_a_row: 0,
            latest: VecDeque::new(),
        });
        (possible_shift.replies, possible_shift.outliers_in_a_row) =
            (possible_shift.replies + 1, 0);
        if possible_shift.latest.len() == LASTING.0 {
            possible_shift.latest.pop_front();
        }
        possible_shift.latest.push_back(rtt);
        let lasted = possible_shift.latest.len() == LASTING.0
            && sample.sent.saturating_sub(possible_shift.first.sent) >= LASTING.1;
        if !lasted || is_moving(possible_shift.latest.make_contiguous()) {
            return None;
        }
        let (possible_shift, from) = (self.possible_shift.take()?, self.level);
        self.replies.clear();
        possible_shift.latest.into_iter().for_each(|rtt| self.learn(rtt));
        Some(Shift { at: possible_shift.first.sent_at, from, to: self.level })
    }

    /// None before the first reply.
    pub(super) fn level(&self) -> Option<Level> {
        (!self.replies.is_empty()).then_some(Level(self.level, self.spread))
    }

    fn is_far(&self, rtt: Duration) -> bool {
        let share = rtt.min(self.level).mul_f64(LEAST_STEP_SHARE);
        rtt.abs_diff(self.level) > LEAST_STEP.max(share).max(self.spread * LEAST_STEP_SPREADS)
    }

    fn learn(&mut self, rtt: Duration) {
        if self.replies.len() < LEVEL_REPLIES.1 {
            self.replies.push(rtt);
            self.level = median(self.replies.iter().copied());
            self.spread = median(self.replies.iter().map(|rtt| rtt.abs_diff(self.level)));
        }
    }
}

/// Whether the later half of the replies is entirely above or below the earlier half, as while a
/// queue fills.
fn is_moving(replies: &[Duration]) -> bool {
    let (earlier, later) = replies.split_at(replies.len() / 2);
    let apart =
        earlier.iter().max() < later.iter().min() || earlier.iter().min() > later.iter().max();
    let (from, to) = (median(earlier.iter().copied()), median(later.iter().copied()));
    apart && from.abs_diff(to) > from / 100
}

fn median(values: impl Iterator<Item = Duration>) -> Duration {
    let mut values: Vec<Duration> = values.collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or_default()
}
