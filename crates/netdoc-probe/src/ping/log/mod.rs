//! Finds outages and shifts in a log of ping, a line at a time.

mod lines;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Change, Event, History, Outcome, Summary};
use lines::Line;

const WRAP: u64 = 1 << 16;
const MOST_RUNS: usize = 1 << 16;
/// Of the probes that a closing line counts and no other line mentions.
const MOST_UNMENTIONED: u64 = 10_000_000;
/// How many silent probes may yet get a late line.
const MOST_AWAITED: usize = 4096;

/// What a log yields. Without times, a probe's time is its sequence number in seconds since 1970.
#[derive(Debug)]
pub struct Entry {
    pub target: String,
    pub has_times: bool,
    pub news: News,
}

#[derive(Debug)]
pub enum News {
    Change(Change),
    Summary(Box<Summary>),
    /// In place of a summary: the closing line counts replies that have no line, so gaps are not losses.
    LinesMissing {
        sent: u64,
        received: u64,
        replies_shown: u64,
    },
}

#[derive(Default)]
struct Run {
    history: History,
    has_times: bool,
    /// The log's number of the first probe, less one. None until a line shows it.
    offset: Option<i64>,
    /// Our number of the latest probe, and when it was sent.
    latest: Option<(u64, Timestamp)>,
    began: Option<Timestamp>,
    spacing: Option<Duration>,
    awaited: BTreeSet<u64>,
    clock: Duration,
    replies_shown: u64,
}

#[derive(Default)]
pub struct Log {
    runs: BTreeMap<String, Run>,
    /// Other pings name their target only in their first line.
    current: Option<String>,
    entries: Vec<Entry>,
}

impl Log {
    /// False if the line was not understood.
    pub fn feed(&mut self, line: &str) -> bool {
        let (Some(line), mut changes) = (lines::read(line), Vec::new()) else { return false };
        let target = match line {
            Line::Other => return true,
            Line::End { target } => return self.end(&target),
            Line::Start { target, first_seq } => {
                self.end_current();
                self.run(&target).offset = Some(first_seq.cast_signed() - 1);
                self.current = Some(target);
                return true;
            }
            Line::Closing { sent, received } => {
                let Some(target) = self.current.clone() else { return true };
                let run = self.run(&target);
                let (is_from_start, replies_shown) = (run.offset <= Some(0), run.replies_shown);
                if is_from_start && replies_shown < received {
                    self.runs.remove(&target);
                    let news = News::LinesMissing { sent, received, replies_shown };
                    self.entries.push(Entry { target, has_times: false, news });
                } else if is_from_start {
                    run.fill_up_to(sent.min(MOST_UNMENTIONED) + 1, None, &mut changes);
                }
                if let Some(target) = self.current.clone() {
                    self.tell(&target, changes);
                }
                return self.end_current();
            }
            Line::Heard { from, seq, at, outcome } => {
                let target = self.current.get_or_insert(from).clone();
                self.run(&target).hear(seq, at, outcome, &mut changes);
                target
            }
            Line::Probe { target, seq, sent_at, outcome } => {
                let is_verdict =
                    !matches!(outcome, Outcome::Late { .. } | Outcome::Duplicate { .. });
                // A log that is appended to holds one run after another.
                if seq == 1
                    && is_verdict
                    && self
                        .runs
                        .get(&target)
                        .and_then(|run| run.latest)
                        .is_some_and(|(_, latest)| latest < sent_at)
                {
                    self.end(&target);
                }
                self.run(&target).take(seq, sent_at, outcome, &mut changes);
                target
            }
        };
        self.tell(&target, changes);
        true
    }

    fn run(&mut self, target: &str) -> &mut Run {
        if let Some(first) = self
            .runs
            .keys()
            .next()
            .filter(|_| self.runs.len() >= MOST_RUNS && !self.runs.contains_key(target))
            .cloned()
        {
            self.end(&first);
        }
        self.runs
            .entry(target.to_owned())
            .or_insert_with(|| Run { history: History::new(false), ..Run::default() })
    }

    fn tell(&mut self, target: &str, changes: Vec<Change>) {
        let has_times = self.runs.get(target).is_some_and(|run| run.has_times);
        self.entries.extend(changes.into_iter().map(|change| Entry {
            target: target.into(),
            has_times,
            news: News::Change(change),
        }));
    }

    fn end_current(&mut self) -> bool {
        self.current.take().is_none_or(|target| self.end(&target))
    }

    fn end(&mut self, target: &str) -> bool {
        if let Some(Run { history, has_times, .. }) = self.runs.remove(target) {
            let mut changes = Vec::new();
            let summary = Box::new(history.finish(&mut changes));
            let news = changes.into_iter().map(News::Change).chain([News::Summary(summary)]);
            self.entries.extend(news.map(|news| Entry { target: target.into(), has_times, news }));
        }
        true
    }

    pub fn finish(&mut self) {
        while let Some(target) = self.runs.keys().next().cloned() {
            self.end(&target);
        }
    }

    pub fn take_entries(&mut self) -> impl Iterator<Item = Entry> + '_ {
        self.entries.drain(..)
    }
}

fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(time)
}

impl Run {
    fn record(
        &mut self,
        seq: u64,
        sent_at: Timestamp,
        outcome: Outcome,
        changes: &mut Vec<Change>,
    ) {
        let sent = Duration::try_from(sent_at.duration_since(*self.began.get_or_insert(sent_at)))
            .unwrap_or_default();
        self.clock = self.clock.max(sent);
        self.latest = self.latest.max(Some((seq, sent_at)));
        self.history.record(&Event { target: 0, seq, sent, sent_at, outcome }, self.clock, changes);
    }

    fn take(&mut self, seq: u64, sent_at: Timestamp, outcome: Outcome, changes: &mut Vec<Change>) {
        self.has_times = true;
        // A log may begin anywhere, and verdicts at the start of a run come out of order.
        let offset = *self.offset.get_or_insert(if seq < 1000 {
            0
        } else {
            seq.cast_signed().saturating_sub(1)
        });
        if let Some(seq) = seq.checked_add_signed(offset.saturating_neg()).filter(|&seq| seq > 0) {
            self.record(seq, sent_at, outcome, changes);
        }
    }

    /// The probes before this one that no line has mentioned were lost. Their times lie evenly between their neighbours'.
    fn fill_up_to(&mut self, seq: u64, sent_at: Option<Timestamp>, changes: &mut Vec<Change>) {
        let steps = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let gap = self.latest.zip(sent_at).and_then(|((latest, then), now)| {
            Duration::try_from(now.duration_since(then))
                .ok()?
                .checked_div(steps(seq.saturating_sub(latest)))
        });
        self.spacing = gap.or(self.spacing);
        let spacing = self.spacing.unwrap_or(Duration::from_secs(1));
        let before_first =
            || sent_at.and_then(|time| time.checked_sub(spacing.saturating_mul(steps(seq))).ok());
        let (latest, then) =
            self.latest.unwrap_or_else(|| (0, before_first().unwrap_or(Timestamp::UNIX_EPOCH)));
        for lost in latest + 1..seq {
            self.lose(lost, after(then, spacing.saturating_mul(steps(lost - latest))), changes);
        }
    }

    fn lose(&mut self, seq: u64, sent_at: Timestamp, changes: &mut Vec<Change>) {
        self.awaited.insert(seq);
        if self.awaited.len() > MOST_AWAITED {
            self.awaited.pop_first();
        }
        self.record(seq, sent_at, Outcome::Timeout, changes);
    }

    fn hear(
        &mut self,
        printed: u64,
        at: Option<Timestamp>,
        outcome: Outcome,
        changes: &mut Vec<Change>,
    ) {
        let offset = *self.offset.get_or_insert(printed.cast_signed() - 1);
        let (latest, latest_at) = self.latest.unwrap_or((0, Timestamp::UNIX_EPOCH));
        // Of the numbers with these 16 bits: one a little behind the latest is late, and any other lies ahead.
        let ahead = printed.wrapping_add_signed(-offset).wrapping_sub(latest) % WRAP;
        let behind =
            Some(WRAP - ahead).filter(|&behind| behind <= MOST_AWAITED as u64 && behind < latest);
        let seq = behind.map_or(latest + ahead, |behind| latest - behind);
        let spacing = self.spacing.unwrap_or(Duration::from_secs(1));
        let waited = match outcome {
            Outcome::Reply { rtt, .. } | Outcome::Duplicate { rtt } => rtt,
            // The line comes just before the next probe.
            Outcome::Timeout => spacing,
            _ => Duration::ZERO,
        };
        self.has_times |= at.is_some();
        self.replies_shown += u64::from(matches!(outcome, Outcome::Reply { .. }));
        let estimate = if self.has_times {
            latest_at
        } else {
            after(Timestamp::UNIX_EPOCH, Duration::from_secs(seq.saturating_add_signed(offset)))
        };
        let sent_at = at.and_then(|at| at.checked_sub(waited).ok()).unwrap_or(estimate);
        if seq > latest {
            self.fill_up_to(seq, Some(sent_at), changes);
        }
        let outcome = match outcome {
            Outcome::Timeout if seq > latest => return self.lose(seq, sent_at, changes),
            outcome if seq > latest => outcome,
            Outcome::Reply { rtt, .. } if self.awaited.remove(&seq) => Outcome::Late { rtt },
            Outcome::Reply { rtt, .. } | Outcome::Duplicate { rtt } => Outcome::Duplicate { rtt },
            Outcome::Failed(failure) if self.awaited.remove(&seq) => Outcome::FailedLate(failure),
            _ => return,
        };
        let behind = spacing.saturating_mul(latest.saturating_sub(seq).try_into().unwrap_or(0));
        let sent_at = if matches!(outcome, Outcome::FailedLate(_)) {
            latest_at.checked_sub(behind).unwrap_or(sent_at)
        } else {
            sent_at
        };
        self.record(seq, sent_at, outcome, changes);
    }
}
