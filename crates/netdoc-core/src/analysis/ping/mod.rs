//! What one target's probes add up to: figures, outages, glitches and shifts, in bounded memory.
//!
//! It sees only events, so a live run and a log give the same answers.

mod glitches;
mod outages;
mod shifts;
mod timeline;

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;

pub use glitches::{Glitch, GlitchKind};
pub use outages::Outage;
pub use shifts::Shift;
pub use timeline::Slice;

use crate::evidence::failure::{Cause, Failure};
use crate::evidence::ping::{Event, Outcome};
use crate::util::durations::{Durations, Spread};
use glitches::Spikes;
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
    /// The replies did arrive, but late.
    FalseAlarm {
        since: Timestamp,
    },
    Outage(Outage),
    Glitch(Glitch),
    Shift(Shift),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Summary {
    pub sent: u64,
    /// Includes late replies.
    pub received: u64,
    pub late: u64,
    pub duplicates: u64,
    /// Probes whose reply was dropped because netdoc's own socket was full. They count as neither
    /// received nor lost.
    pub unread: u64,
    /// Probes whose line in a log is missing or cannot be read. They too count as neither.
    pub unknown: u64,
    pub rtts: Option<Spread>,
    pub last_failure: Option<Failure>,
    pub outage_count: u64,
    /// How many of the outages were a loss of this host's link.
    pub link_outage_count: u64,
    /// The most recent outages, oldest first.
    pub outages: Vec<Outage>,
    pub glitch_count: u64,
    pub glitches: Vec<Glitch>,
    pub shift_count: u64,
    pub shifts: Vec<Shift>,
    /// The whole run in equal parts.
    pub timeline: Vec<Slice>,
}

impl Summary {
    pub fn lost(&self) -> u64 {
        self.sent
            .saturating_sub(self.received.saturating_add(self.unread).saturating_add(self.unknown))
    }

    /// Counts a change, and keeps it among the latest.
    pub(crate) fn keep(&mut self, change: &Change) {
        fn add<T>(count: &mut u64, latest: &mut Vec<T>, item: T) {
            *count += 1;
            latest.drain(..(latest.len() + 1).saturating_sub(KEPT_CHANGES));
            latest.push(item);
        }
        match *change {
            Change::Outage(outage) => {
                self.link_outage_count += u64::from(outage.cause == Cause::LinkDown);
                add(&mut self.outage_count, &mut self.outages, outage);
            }
            Change::Glitch(glitch) => add(&mut self.glitch_count, &mut self.glitches, glitch),
            Change::Shift(shift) => add(&mut self.shift_count, &mut self.shifts, shift),
            Change::Silent { .. } | Change::FalseAlarm { .. } => {}
        }
    }

    /// Of the probes whose result is known.
    pub fn loss_pct(&self) -> Option<f64> {
        let known = self.sent.saturating_sub(self.unknown);
        (known > 0).then(|| self.lost() as f64 * 100.0 / known as f64)
    }
}

/// A probe's state, as far as it is known.
#[derive(Debug, Clone, Copy)]
struct Sample {
    sent: Duration,
    sent_at: Timestamp,
    rtt: Result<Duration, Cause>,
    /// netdoc's own socket dropped the reply, or a log lacks the result. So the probe says nothing
    /// about the path.
    is_unread: bool,
    /// This host's link was down when it was sent. A later reply does not undo that.
    is_link_down: bool,
}

#[derive(Debug, Default)]
pub struct History {
    sent: u64,
    late: u64,
    duplicates: u64,
    unread: u64,
    stats: Durations,
    last_failure: Option<Box<Failure>>,
    /// None if there will be one probe only, as in a sweep.
    sequencer: Option<Box<Sequencer>>,
}

/// Puts results back in the order of sending, and delays reporting a loss while the reply may still
/// come.
#[derive(Debug, Default)]
struct Sequencer {
    /// How many probes have left `unsettled`.
    settled: u64,
    /// None for a probe with no verdict yet.
    unsettled: VecDeque<Option<Sample>>,
    latest_answered: u64,
    largest_rtt: Duration,
    /// The current run of probes without a reply: the first one's number and sending time, and
    /// whether the run has been announced.
    silence: Option<(u64, Timestamp, bool)>,
    outages: Outages,
    shifts: Shifts,
    spikes: Spikes,
    timeline: Timeline,
    /// Only its changes are filled in.
    kept: Summary,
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
            Outcome::Timeout | Outcome::Unread => Err(Cause::Timeout),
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
        let is_unread = event.outcome == Outcome::Unread;
        self.unread += u64::from(is_unread);
        if let Some(sequencer) = &mut self.sequencer {
            let is_link_down = event.waited_for_link || rtt == Err(Cause::LinkDown);
            let sample =
                Sample { sent: event.sent, sent_at: event.sent_at, rtt, is_unread, is_link_down };
            sequencer.place(event.seq, sample, changes);
            sequencer.settle(Some(now), changes);
        }
    }

    /// For a probe whose result is unknown, so that later probes do not wait for it. It is not counted.
    pub(crate) fn pass_over(&mut self, seq: u64, sent: Duration, sent_at: Timestamp) {
        if let Some(sequencer) = &mut self.sequencer {
            let rtt = Err(Cause::Timeout);
            let sample = Sample { sent, sent_at, rtt, is_unread: true, is_link_down: false };
            sequencer.place(seq, sample, &mut Vec::new());
        }
    }

    /// Lets time pass, so that an outage is reported when it is over and not only with the next probe.
    pub fn advance(&mut self, now: Duration, changes: &mut Vec<Change>) {
        if let Some(sequencer) = &mut self.sequencer {
            sequencer.settle(Some(now), changes);
        }
    }

    pub fn finish(self, changes: &mut Vec<Change>) -> Summary {
        let of_changes = self.sequencer.map(|mut sequencer| {
            sequencer.settle(None, changes);
            let spike = sequencer.shifts.level().and_then(|level| sequencer.spikes.finish(level));
            let last = spike.map(Change::Glitch).into_iter().chain(sequencer.outages.finish());
            changes.extend(last.inspect(|change| sequencer.kept.keep(change)));
            Summary { timeline: sequencer.timeline.into_slices(), ..sequencer.kept }
        });
        Summary {
            sent: self.sent,
            received: self.stats.count(),
            late: self.late,
            duplicates: self.duplicates,
            unread: self.unread,
            rtts: self.stats.spread(),
            last_failure: self.last_failure.map(|failure| *failure),
            ..of_changes.unwrap_or_default()
        }
    }
}

impl Sequencer {
    fn place(&mut self, seq: u64, sample: Sample, changes: &mut Vec<Change>) {
        let index = seq.checked_sub(self.settled + 1).and_then(|index| usize::try_from(index).ok());
        let Some(index) = index.filter(|&index| index < 2 * MOST_UNSETTLED) else { return };
        if index >= self.unsettled.len() {
            self.unsettled.resize(index + 1, None);
        }
        let is_link_down =
            sample.is_link_down || self.unsettled[index].is_some_and(|before| before.is_link_down);
        self.unsettled[index] = Some(Sample { is_link_down, ..sample });
        match (sample.rtt, &mut self.silence) {
            (Ok(rtt), _) => {
                self.latest_answered = self.latest_answered.max(seq);
                self.largest_rtt = self.largest_rtt.max(rtt);
                self.silence.take_if(|(.., announced)| !*announced);
            }
            (Err(_), _) if seq < self.latest_answered || sample.is_unread => {}
            (Err(_), None) => self.silence = Some((seq, sample.sent_at, false)),
            (Err(cause), Some((first, since, announced))) => {
                if seq == *first + 1 && !std::mem::replace(announced, true) {
                    changes.push(Change::Silent { since: *since, cause });
                }
            }
        }
    }

    /// If `now` is None, the run is over and every result becomes final.
    fn settle(&mut self, now: Option<Duration>, changes: &mut Vec<Change>) {
        while let Some(&first) = self.unsettled.front() {
            let seq = self.settled + 1;
            // A queue keeps its order, so a reply to a later probe means that this probe is not
            // waiting in one.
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
            let Some(sample) = first.filter(|sample| !sample.is_unread) else { continue };
            self.timeline.add(sample.rtt.ok());
            let has_waited = self.outages.has_waited_for_link(sample);
            let loss = self.outages.add(sample);
            // Its round trip measures the outage, and not the path.
            if has_waited {
                continue;
            }
            if sample.rtt.is_ok() {
                let ended =
                    self.silence.take_if(|(first, _, announced)| *announced && seq >= *first);
                if !matches!(loss, Some(Change::Outage(_))) {
                    changes.extend(ended.map(|(_, since, _)| Change::FalseAlarm { since }));
                }
            }
            let before = self.shifts.level();
            let shift = self.shifts.add(sample);
            let level = if shift.is_some() { self.shifts.level() } else { before };
            let spike = level.and_then(|level| self.spikes.add(sample, level));
            let new = [loss, spike.map(Change::Glitch), shift.map(Change::Shift)];
            changes.extend(new.into_iter().flatten().inspect(|change| self.kept.keep(change)));
        }
    }
}

#[cfg(test)]
mod tests;
