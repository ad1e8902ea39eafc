//! One run of ping in a log. Other pings print no line for a lost probe, and their sequence numbers
//! have only 16 bits.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::damage::{Damage, Totals, with_unknown};
use crate::analysis::ping::{Change, History, Summary};
use crate::evidence::failure::Failure;
use crate::evidence::ping::{Event, Outcome};

const WRAP: u64 = 1 << 16;
/// How many silent probes may yet get a late line.
const MOST_AWAITED: usize = 4096;

#[derive(Default)]
pub(super) struct Run {
    history: History,
    pub(super) has_times: bool,
    /// From the first line of another ping.
    pub(super) address: Option<String>,
    /// The log's number of the first probe, less one. None until a line shows it.
    pub(super) offset: Option<i64>,
    /// Our number of the latest probe, and when it was sent.
    pub(super) latest: Option<(u64, Timestamp)>,
    pub(super) replies_shown: u64,
    /// Lines that one ping cannot have printed in this order.
    pub(super) impossible_lines: u64,
    /// The changes that the log itself has, while it has shown no probe.
    pub(super) recorded: Summary,
    /// The number of local send errors that are not yet assigned to a probe, and the latest of
    /// them.
    pub(super) unsent: Option<(u64, Failure)>,
    /// The damage of the log when the run began, at its latest line, and now.
    damage_at_start: Damage,
    damage_at_latest: Damage,
    pub(super) damage: Damage,
    /// In the log of another ping, the probes that an unreadable line may have been about.
    unknown: u64,
    /// The latest of them, which may yet get a line.
    passed_over: BTreeSet<u64>,
    /// In netdoc's own log, our number of the first probe that has a line.
    first_taken: Option<u64>,
    /// What the run's last lines state.
    pub(super) totals: Option<Totals>,
    latest_rtt: Duration,
    began: Option<Timestamp>,
    spacing: Option<Duration>,
    awaited: BTreeSet<u64>,
    clock: Duration,
}

/// A line of another ping about one probe.
pub(super) struct Heard {
    pub(super) printed: u64,
    pub(super) at: Option<Timestamp>,
    pub(super) outcome: Outcome,
}

fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(time)
}

impl Run {
    pub(super) fn of_many_probes(damage: Damage) -> Self {
        Self {
            history: History::new(false),
            damage_at_start: damage,
            damage_at_latest: damage,
            ..Self::default()
        }
    }

    /// Only for a run that has probes.
    pub(super) fn finish(self, changes: &mut Vec<Change>) -> Summary {
        let is_damaged = self.damage != self.damage_at_start;
        let summary = self.history.finish(changes);
        // netdoc prints a line for every probe, so a gap in its numbers is never a loss.
        let unknown = match (self.first_taken, self.latest) {
            (Some(first), Some((latest, _))) => {
                let may_lack_start =
                    first - 1 <= self.damage_at_start.probes_since(Damage::default());
                let last_hidden =
                    latest.saturating_add(self.damage.probes_since(self.damage_at_latest));
                let stated =
                    self.totals.map(|totals| totals.sent).filter(|&sent| sent <= last_hidden);
                let left_out = if may_lack_start { 0 } else { first - 1 };
                (latest.max(stated.unwrap_or(0)) - left_out).saturating_sub(summary.sent)
            }
            _ => self.unknown,
        };
        with_unknown(summary, unknown, self.totals.filter(|_| is_damaged || unknown > 0))
    }

    /// The most replies that unreadable lines can account for, if this many probes were sent.
    pub(super) fn most_hidden_replies(&self, sent: u64) -> u64 {
        let unmentioned = sent.saturating_sub(self.latest.map_or(0, |(seq, _)| seq));
        let at_end = unmentioned.min(self.damage.probes_since(self.damage_at_latest));
        // A damaged line may also be a late reply, which leaves no gap.
        let of_lines = self.damage.lines_since(self.damage_at_start);
        of_lines.max(self.unknown.saturating_add(at_end))
    }

    /// The 16 bits that the log would print next.
    pub(super) fn next_printed(&self) -> Option<u64> {
        Some((self.latest.map_or(0, |(seq, _)| seq) + 1).wrapping_add_signed(self.offset?) % WRAP)
    }

    /// The line after a gap may have a damaged number, which would invent an outage. And if the gap
    /// is at the start of the run, only the next line shows the time between probes.
    pub(super) fn learn_from_next(&mut self, heard: &mut Heard, next: &Heard) {
        const SHORTEST_USUAL_SPACING: Duration = Duration::from_millis(1);
        let (Outcome::Reply { rtt, .. }, Outcome::Reply { rtt: next_rtt, .. }) =
            (&heard.outcome, &next.outcome)
        else {
            return;
        };
        let sent = |line: &Heard, rtt: &Duration| line.at?.checked_sub(*rtt).ok();
        let apart = sent(next, next_rtt).zip(sent(heard, rtt)).map(|(a, b)| a.duration_since(b));
        let steps = |from: u64, to: u64| u32::try_from(to.saturating_sub(from)).unwrap_or(u32::MAX);
        let as_late_reply = SHORTEST_USUAL_SPACING * steps(next.printed, heard.printed);
        let was_sent_later = apart
            .map_or(*next_rtt < rtt.saturating_add(as_late_reply), |apart| apart.is_positive());
        match self.next_printed() {
            Some(expected) if next.printed == (expected + 1) % WRAP && was_sent_later => {
                heard.printed = expected
            }
            _ if self.latest.is_none() => {
                let apart = apart.and_then(|apart| Duration::try_from(apart).ok());
                self.spacing =
                    apart.and_then(|it| it.checked_div(steps(heard.printed, next.printed)));
            }
            _ => {}
        }
    }

    /// Whether this line is of another run: its number is far ahead, and too little time has passed for that.
    pub(super) fn is_restarted_by(&self, printed: u64, at: Option<Timestamp>) -> bool {
        let Some((next, (_, then))) = self.next_printed().zip(self.latest) else { return false };
        let ahead = printed.wrapping_sub(next) % WRAP;
        let needed = self.spacing.map(|spacing| spacing.mul_f64(ahead as f64 / 4.0));
        let passed = at.map(|at| at.duration_since(then).unsigned_abs());
        (MOST_AWAITED as u64..WRAP - MOST_AWAITED as u64).contains(&ahead)
            && passed.zip(needed).map_or(printed <= 1, |(passed, needed)| passed < needed)
    }

    /// Takes note of a probe, and returns when it was sent, since the run began.
    fn note(&mut self, seq: u64, sent_at: Timestamp) -> Duration {
        let sent = Duration::try_from(sent_at.duration_since(*self.began.get_or_insert(sent_at)))
            .unwrap_or_default();
        self.clock = self.clock.max(sent);
        self.latest = self.latest.max(Some((seq, sent_at)));
        sent
    }

    fn record(
        &mut self,
        seq: u64,
        sent_at: Timestamp,
        outcome: Outcome,
        changes: &mut Vec<Change>,
    ) {
        let sent = self.note(seq, sent_at);
        let event = Event { target: 0, seq, sent, sent_at, outcome, waited_for_link: false };
        self.history.record(&event, self.clock, changes);
    }

    pub(super) fn take(
        &mut self,
        seq: u64,
        sent_at: Timestamp,
        (outcome, waited_for_link): (Outcome, bool),
        changes: &mut Vec<Change>,
    ) {
        self.has_times = true;
        self.damage_at_latest = self.damage;
        // A log may begin anywhere, and verdicts at the start of a run come out of order.
        let offset = *self.offset.get_or_insert(if seq < 1000 {
            0
        } else {
            seq.cast_signed().saturating_sub(1)
        });
        if let Some(seq) = seq.checked_add_signed(offset.saturating_neg()).filter(|&seq| seq > 0) {
            self.first_taken = Some(self.first_taken.map_or(seq, |first| first.min(seq)));
            let sent = self.note(seq, sent_at);
            let event = Event { target: 0, seq, sent, sent_at, outcome, waited_for_link };
            self.history.record(&event, self.clock, changes);
        }
    }

    /// The probes before this one that no line has mentioned were lost, except those that an
    /// unreadable line may have been about. Their times lie evenly between their neighbours'.
    pub(super) fn fill_up_to(
        &mut self,
        seq: u64,
        sent_at: Option<Timestamp>,
        changes: &mut Vec<Change>,
    ) {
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
        let hidden = self.damage.probes_since(self.damage_at_latest);
        self.damage_at_latest = self.damage;
        for silent in latest + 1..seq {
            let sent_at = after(then, spacing.saturating_mul(steps(silent - latest)));
            if silent - latest <= hidden && self.unsent.is_none() {
                self.pass_over(silent, sent_at);
            } else {
                self.lose(silent, sent_at, changes);
            }
        }
    }

    fn pass_over(&mut self, seq: u64, sent_at: Timestamp) {
        self.unknown += 1;
        self.passed_over.insert(seq);
        if self.passed_over.len() > MOST_AWAITED {
            self.passed_over.pop_first();
        }
        let sent = self.note(seq, sent_at);
        self.history.pass_over(seq, sent, sent_at);
    }

    fn lose(&mut self, seq: u64, sent_at: Timestamp, changes: &mut Vec<Change>) {
        if let Some((count, failure)) = self.unsent.take() {
            self.unsent = (count > 1).then(|| (count - 1, failure.clone()));
            return self.record(seq, sent_at, Outcome::Failed(failure), changes);
        }
        self.awaited.insert(seq);
        if self.awaited.len() > MOST_AWAITED {
            self.awaited.pop_first();
        }
        self.record(seq, sent_at, Outcome::Timeout, changes);
    }

    pub(super) fn hear(
        &mut self,
        printed: u64,
        at: Option<Timestamp>,
        outcome: Outcome,
        changes: &mut Vec<Change>,
    ) {
        let offset = *self.offset.get_or_insert(printed.cast_signed() - 1);
        let (latest, latest_at) = self.latest.unwrap_or((0, Timestamp::UNIX_EPOCH));
        // Many numbers share these 16 bits. One that is a little behind the latest is a late reply,
        // and any other is taken to be ahead.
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
        if matches!(outcome, Outcome::Reply { .. }) && self.passed_over.remove(&seq) {
            self.unknown -= 1;
            return self.record(seq, sent_at, outcome, changes);
        }
        if let Outcome::Reply { rtt, .. } = outcome {
            // A late reply is slower than the one that overtook it, and ping marks a duplicate.
            let is_possible = seq > latest || self.awaited.contains(&seq) && rtt > self.latest_rtt;
            let is_far_ahead = seq > latest + MOST_AWAITED as u64 && at.is_none();
            self.impossible_lines += u64::from(!is_possible || is_far_ahead);
            self.latest_rtt = if seq > latest { rtt } else { self.latest_rtt };
        }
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
