//! What one target's probes add up to: figures, outages and shifts, in bounded memory.
//!
//! It sees only events, so a live run and a log give the same answers.

mod outages;
mod shifts;
mod timeline;

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use netdoc_core::util::durations::{Durations, Spread};

pub use outages::Outage;
pub use shifts::Shift;
pub use timeline::Slice;

use super::{Event, Outcome};
use crate::{Cause, Failure};
use outages::Outages;
use shifts::Shifts;
use timeline::Timeline;

/// How long a silent probe may yet turn out late, not lost, while no later one is answered.
const LATE_REPLY_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_UNSETTLED: usize = 1 << 17;
const KEPT_CHANGES: usize = 100;

#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    /// Two probes in a row have had no reply so far. An `Outage` or a `FalseAlarm` follows.
    Silent {
        since: Timestamp,
        cause: Cause,
    },
    /// The replies came after all, late.
    FalseAlarm {
        since: Timestamp,
    },
    Outage(Outage),
    Shift(Shift),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Summary {
    pub sent: u64,
    /// Late replies too.
    pub received: u64,
    pub late: u64,
    pub duplicates: u64,
    pub rtts: Option<Spread>,
    pub last_failure: Option<Failure>,
    pub outage_count: u64,
    /// The latest, oldest first.
    pub outages: Vec<Outage>,
    pub shift_count: u64,
    pub shifts: Vec<Shift>,
    /// The whole run in equal parts.
    pub timeline: Vec<Slice>,
}

impl Summary {
    pub fn lost(&self) -> u64 {
        self.sent.saturating_sub(self.received)
    }

    pub fn loss_pct(&self) -> Option<f64> {
        (self.sent > 0).then(|| self.lost() as f64 * 100.0 / self.sent as f64)
    }
}

/// A probe's state, as far as it is known.
#[derive(Debug, Clone, Copy)]
struct Sample {
    sent: Duration,
    sent_at: Timestamp,
    rtt: Result<Duration, Cause>,
}

#[derive(Debug, Default)]
pub struct History {
    sent: u64,
    late: u64,
    duplicates: u64,
    stats: Durations,
    last_failure: Option<Box<Failure>>,
    /// None if there will be one probe only, as in a sweep.
    sequencer: Option<Box<Sequencer>>,
}

/// Puts verdicts back in the order of sending, and holds a loss back while its reply may yet come.
#[derive(Debug, Default)]
struct Sequencer {
    /// How many probes have left `unsettled`.
    settled: u64,
    /// None for a probe with no verdict yet.
    unsettled: VecDeque<Option<Sample>>,
    latest_answered: u64,
    largest_rtt: Duration,
    /// The run of probes without a reply: the first, and whether it has been announced.
    silence: Option<(u64, Timestamp, bool)>,
    outages: Outages,
    shifts: Shifts,
    timeline: Timeline,
}

impl History {
    pub fn new(single_probe: bool) -> Self {
        Self { sequencer: (!single_probe).then(Box::default), ..Self::default() }
    }

    pub fn record(&mut self, event: &Event, now: Duration, changes: &mut Vec<Change>) {
        let rtt = match &event.outcome {
            Outcome::Duplicate { .. } => return self.duplicates += 1,
            Outcome::Reply { rtt, .. } | Outcome::Late { rtt } => {
                self.stats.record(*rtt);
                Ok(*rtt)
            }
            Outcome::Timeout => Err(Cause::Timeout),
            Outcome::Failed(failure) | Outcome::FailedLate(failure) => {
                self.last_failure = Some(Box::new(failure.clone()));
                Err(failure.cause)
            }
        };
        match event.outcome {
            Outcome::Late { .. } => self.late += 1,
            Outcome::FailedLate(_) => {}
            _ => self.sent += 1,
        }
        if let Some(sequencer) = &mut self.sequencer {
            let sample = Sample { sent: event.sent, sent_at: event.sent_at, rtt };
            sequencer.place(event.seq, sample, changes);
            sequencer.settle(Some(now), changes);
        }
    }

    /// Lets time pass, so that an outage is reported when it is over and not only with the next probe.
    pub(crate) fn advance(&mut self, now: Duration, changes: &mut Vec<Change>) {
        if let Some(sequencer) = &mut self.sequencer {
            sequencer.settle(Some(now), changes);
        }
    }

    pub fn finish(self, changes: &mut Vec<Change>) -> Summary {
        let mut summary = Summary {
            sent: self.sent,
            received: self.stats.count(),
            late: self.late,
            duplicates: self.duplicates,
            rtts: self.stats.spread(),
            last_failure: self.last_failure.map(|failure| *failure),
            ..Summary::default()
        };
        if let Some(mut sequencer) = self.sequencer {
            sequencer.settle(None, changes);
            changes.extend(sequencer.outages.finish().map(Change::Outage));
            (summary.outage_count, summary.outages) = sequencer.outages.all.into_parts();
            (summary.shift_count, summary.shifts) = sequencer.shifts.all.into_parts();
            summary.timeline = sequencer.timeline.into_slices();
        }
        summary
    }
}

impl Sequencer {
    fn place(&mut self, seq: u64, sample: Sample, changes: &mut Vec<Change>) {
        let index = seq.checked_sub(self.settled + 1).and_then(|index| usize::try_from(index).ok());
        let Some(index) = index.filter(|&index| index < 2 * MOST_UNSETTLED) else { return };
        if index >= self.unsettled.len() {
            self.unsettled.resize(index + 1, None);
        }
        self.unsettled[index] = Some(sample);
        match (sample.rtt, &mut self.silence) {
            (Ok(rtt), _) => {
                self.latest_answered = self.latest_answered.max(seq);
                self.largest_rtt = self.largest_rtt.max(rtt);
                self.silence.take_if(|(.., announced)| !*announced);
            }
            (Err(_), _) if seq < self.latest_answered => {}
            (Err(_), None) => self.silence = Some((seq, sample.sent_at, false)),
            (Err(cause), Some((first, since, announced))) => {
                if seq == *first + 1 && !std::mem::replace(announced, true) {
                    changes.push(Change::Silent { since: *since, cause });
                }
            }
        }
    }

    /// With no time, the run is over and everything settles.
    fn settle(&mut self, now: Option<Duration>, changes: &mut Vec<Change>) {
        while let Some(&first) = self.unsettled.front() {
            let seq = self.settled + 1;
            // A queue keeps its order, so a later reply means that this one is not in it.
            let least_wait =
                if seq < self.latest_answered { Duration::ZERO } else { LATE_REPLY_TIMEOUT };
            let wait = least_wait.max((self.largest_rtt * 2).min(LATE_REPLY_TIMEOUT * 6));
            let is_final = now.is_none_or(|now| {
                first.is_some_and(|sample| sample.rtt.is_ok() || now >= sample.sent + wait)
            });
            if !is_final && self.unsettled.len() <= MOST_UNSETTLED {
                break;
            }
            self.unsettled.pop_front();
            self.settled = seq;
            let Some(sample) = first else { continue };
            self.timeline.add(sample.rtt.ok());
            let outage = self.outages.add(sample);
            if sample.rtt.is_ok() {
                let ended =
                    self.silence.take_if(|(first, _, announced)| *announced && seq >= *first);
                let false_alarm = ended.map(|(_, since, _)| Change::FalseAlarm { since });
                changes.extend(outage.map(Change::Outage).or(false_alarm));
            }
            changes.extend(self.shifts.add(sample).map(Change::Shift));
        }
    }
}

/// A count of all, and the latest few.
#[derive(Debug)]
struct Latest<T> {
    count: u64,
    kept: VecDeque<T>,
}

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self { count: 0, kept: VecDeque::new() }
    }
}

impl<T: Copy> Latest<T> {
    fn keep(&mut self, item: T) -> T {
        if self.kept.len() == KEPT_CHANGES {
            self.kept.pop_front();
        }
        self.count += 1;
        self.kept.push_back(item);
        item
    }

    fn into_parts(self) -> (u64, Vec<T>) {
        (self.count, self.kept.into())
    }
}

#[cfg(test)]
mod tests;
