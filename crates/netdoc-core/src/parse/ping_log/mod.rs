//! Finds outages, glitches and shifts in a log of ping, a line at a time.

mod damage;
mod lines;
mod recorded;
mod run;
mod values;

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::tz::TimeZone;

use crate::analysis::ping::{Change, Summary};
use crate::evidence::ping::Outcome;
use damage::{Damage, Totals};
use lines::Line;
use run::{Heard, Run};

const MOST_RUNS: usize = 1 << 16;
/// The limit on other pings that write to the log at the same time.
const MOST_SIDE_BY_SIDE: usize = 256;
/// The limit on probes that a closing line counts but no other line mentions.
const MOST_UNMENTIONED: u64 = 10_000_000;
/// A few may come from rounding, or from lines that were pasted twice.
const MOST_IMPOSSIBLE_LINES: u64 = 4;

/// What a log yields. Without times, a probe's time is its sequence number in seconds since 1970.
#[derive(Debug)]
pub struct Entry {
    pub target: String,
    /// Only a summary has one.
    pub address: Option<IpAddr>,
    pub has_times: bool,
    pub event: LogEvent,
}

#[derive(Debug)]
pub enum LogEvent {
    Change(Change),
    Summary(Box<Summary>),
    /// In place of a summary: the closing line counts replies that have no line, so gaps are not losses.
    LinesMissing {
        sent: u64,
        received: u64,
        replies_shown: u64,
    },
    /// In place of a summary: the lines of several pings to this address are mixed.
    Mixed,
}

pub struct Log {
    /// The zone of times that have no offset.
    zone: TimeZone,
    runs: BTreeMap<String, Run>,
    /// The runs of other pings, whose lines do not name their target. The latest is last.
    open: Vec<String>,
    /// The run that the next closing line is about.
    closing: Option<String>,
    /// How often each target's sequence numbers restarted without a `PING` line.
    restarts: BTreeMap<String, u64>,
    entries: Vec<Entry>,
    damage: Damage,
    /// A line whose number skips some probes, with its target. It is judged with the line after it.
    after_gap: Option<(String, Heard)>,
}

/// Whether netdoc's ping printed this line, about a probe, a change or the whole run.
pub(crate) fn is_own_line(line: &str) -> bool {
    // Most lines of other tools are ruled out without parsing them.
    let may_be = match line.bytes().next() {
        Some(b'{') => line.contains(r#""target":"#),
        Some(b'0'..=b'9') if ["  seq ", "  outage  "].iter().any(|mark| line.contains(mark)) => {
            true
        }
        _ => line.ends_with("% lost"),
    };
    may_be
        && matches!(
            lines::read(line, &TimeZone::UTC),
            Some(Line::Probe { .. } | Line::Change { .. } | Line::End { summary: Some(_), .. })
        )
}

impl Log {
    pub fn new(zone: TimeZone) -> Self {
        let (runs, open, closing, restarts, entries, damage) = Default::default();
        Self { zone, runs, open, closing, restarts, entries, damage, after_gap: None }
    }

    /// For a line that the caller could not read. It may have been about a probe.
    pub fn skip(&mut self, line: &str) {
        self.end_gap(None);
        if !self.runs.is_empty() || self.damage == Damage::default() {
            self.damage.add(lines::may_hide_several(line));
        }
    }

    /// False if the line was not understood.
    pub fn feed(&mut self, line: &str) -> bool {
        let (Some(line), mut changes) = (lines::read(line, &self.zone), Vec::new()) else {
            self.skip(line);
            return false;
        };
        self.end_gap(Some(&line));
        let target = match line {
            Line::Other => None,
            Line::End { target, address, summary } => {
                if let Some(address) = address {
                    self.run(&target).address = Some(address.to_string());
                }
                self.end(&target, summary);
                None
            }
            Line::Start { target, address, first_seq } => {
                self.begin(&target, address).offset = Some(first_seq.cast_signed() - 1);
                None
            }
            Line::Statistics { target } => {
                self.closing = self.open.contains(&target).then_some(target);
                None
            }
            Line::Unsent(failure) => {
                let target = self.open.last().cloned().or_else(|| self.target_of(None, 0));
                if let Some(run) = target.map(|target| self.run(&target)) {
                    run.unsent =
                        Some((run.unsent.take().map_or(1, |(count, _)| count + 1), failure));
                }
                None
            }
            Line::Closing { sent, received } => {
                if let Some(target) = self.closing.take().or(self.open.last().cloned()) {
                    self.close(&target, sent, received);
                }
                None
            }
            Line::Heard { from, seq, at, outcome } => {
                let heard = Heard { printed: seq, at, outcome };
                match self.target_of(from, seq) {
                    Some(target)
                        if self.run(&target).next_printed().is_some_and(|it| it != seq) =>
                    {
                        self.after_gap = Some((target, heard))
                    }
                    Some(target) => self.hear(&target, heard),
                    None => {}
                }
                None
            }
            Line::Change { target, change } => {
                let run = self.run(&target);
                // Otherwise it repeats what the probes show.
                if run.latest.is_none() {
                    run.has_times = true;
                    run.recorded.keep(&change);
                    changes.push(change);
                }
                Some(target)
            }
            Line::Probe { target, seq, sent_at, outcome, waited_for_link } => {
                let is_verdict =
                    !matches!(outcome, Outcome::Late { .. } | Outcome::Duplicate { .. });
                let latest = self.runs.get(&target).and_then(|run| run.latest);
                // A log that is appended to holds one run after another.
                if seq == 1 && is_verdict && latest.is_some_and(|(_, latest)| latest < sent_at) {
                    self.end(&target, None);
                }
                self.run(&target).take(seq, sent_at, (outcome, waited_for_link), &mut changes);
                Some(target)
            }
        };
        if let Some(target) = target {
            self.tell(&target, changes);
        }
        true
    }

    fn end_gap(&mut self, next: Option<&Line>) {
        let Some((target, mut heard)) = self.after_gap.take() else { return };
        let is_alone = self.open.len() == 1;
        if let Some(Line::Heard { from, seq, at, outcome }) = next
            && (is_alone || *from == self.run(&target).address)
        {
            let next = Heard { printed: *seq, at: *at, outcome: outcome.clone() };
            self.run(&target).learn_from_next(&mut heard, &next);
        }
        self.hear(&target, heard);
    }

    fn hear(&mut self, target: &str, Heard { printed, at, outcome }: Heard) {
        if self.run(target).is_restarted_by(printed, at) {
            let address = self.run(target).address.clone().unwrap_or_default();
            let restarts = self.restarts.entry(target.into()).or_default();
            *restarts += 1;
            let impossible_lines = *restarts;
            self.begin(target, address).impossible_lines = impossible_lines;
        }
        let (run, mut changes) = (self.run(target), Vec::new());
        if run.impossible_lines <= MOST_IMPOSSIBLE_LINES {
            run.hear(printed, at, outcome, &mut changes);
        }
        self.tell(target, changes);
    }

    fn begin(&mut self, target: &str, address: String) -> &mut Run {
        let is_same = |open: &&String| {
            *open == target
                || self.runs.get(*open).is_some_and(|run| run.address.as_ref() == Some(&address))
        };
        let oldest = self.open.first().filter(|_| self.open.len() == MOST_SIDE_BY_SIDE);
        for ended in self.open.iter().filter(is_same).chain(oldest).cloned().collect::<Vec<_>>() {
            self.end(&ended, None);
        }
        self.open.push(target.into());
        let run = self.run(target);
        run.address = Some(address);
        run
    }

    /// A reply goes to the run for its sender. An error names no target, so it goes by its number.
    fn target_of(&mut self, from: Option<String>, seq: u64) -> Option<String> {
        let with = |test: &dyn Fn(&Run) -> bool| {
            self.open
                .iter()
                .filter(|open| self.runs.get(*open).is_some_and(test))
                .collect::<Vec<_>>()
        };
        let known = match (&from, &self.open[..]) {
            (None, [only]) => vec![only],
            (None, [_, ..]) => match with(&|run| run.next_printed() == Some(seq))[..] {
                [only] => vec![only],
                // The gap in its run's numbers will still count it as lost.
                _ => return None,
            },
            (Some(from), [only]) if self.is_answered_by_others(only, from) => vec![only],
            _ => with(&|run| run.address == from),
        };
        known.first().copied().cloned().or_else(|| {
            let target = from.clone().unwrap_or_else(|| "the target".into());
            self.begin(&target, from.unwrap_or_default());
            Some(target)
        })
    }

    /// True for a broadcast or multicast address, and for a target whose address the log has not
    /// shown.
    fn is_answered_by_others(&self, target: &str, from: &str) -> bool {
        let address =
            self.runs.get(target).and_then(|run| run.address.as_deref()).unwrap_or_default();
        match address.parse::<IpAddr>() {
            Ok(ip) => {
                ip.is_multicast()
                    || ip.is_unspecified()
                    || address.ends_with(".255")
                    || address.ends_with(".0")
            }
            // A link-local address has its interface after it in one place and not in the other.
            Err(_) => {
                address.is_empty()
                    || address.split('%').next() == from.split('%').next()
                    || address.starts_with("ff")
            }
        }
    }

    fn close(&mut self, target: &str, sent: u64, received: u64) {
        let (run, mut changes) = (self.run(target), Vec::new());
        let (is_from_start, replies_shown) = (
            run.offset <= Some(0) && run.impossible_lines <= MOST_IMPOSSIBLE_LINES,
            run.replies_shown,
        );
        if is_from_start && replies_shown.saturating_add(run.most_hidden_replies(sent)) < received {
            self.runs.remove(target);
            let event = LogEvent::LinesMissing { sent, received, replies_shown };
            self.entries.push(Entry {
                target: target.into(),
                address: None,
                has_times: false,
                event,
            });
        } else if is_from_start {
            run.fill_up_to(sent.min(MOST_UNMENTIONED) + 1, None, &mut changes);
            run.totals = Some(Totals { sent, received });
        }
        self.runs.get_mut(target).into_iter().for_each(|run| run.unsent = None);
        self.tell(target, changes);
        self.end(target, None);
    }

    fn run(&mut self, target: &str) -> &mut Run {
        let is_full = self.runs.len() >= MOST_RUNS && !self.runs.contains_key(target);
        if let Some(first) = self.runs.keys().next().filter(|_| is_full).cloned() {
            self.end(&first, None);
        }
        let damage = self.damage;
        let run = self.runs.entry(target.to_owned()).or_insert_with(|| Run::of_many_probes(damage));
        run.damage = damage;
        run
    }

    fn tell(&mut self, target: &str, changes: Vec<Change>) {
        let has_times = self.runs.get(target).is_some_and(|run| run.has_times);
        self.entries.extend(changes.into_iter().map(|change| Entry {
            target: target.into(),
            address: None,
            has_times,
            event: LogEvent::Change(change),
        }));
    }

    /// The log's own summary is used only where it has no probes.
    fn end(&mut self, target: &str, stated: Option<Box<Summary>>) {
        self.open.retain(|open| open != target);
        let (mut run, mut changes) = (self.runs.remove(target).unwrap_or_default(), Vec::new());
        run.damage = self.damage;
        let stated_totals = stated.as_ref().filter(|stated| stated.unknown == 0);
        run.totals =
            run.totals.or(stated_totals.map(|it| Totals { sent: it.sent, received: it.received }));
        // A link-local address has its interface after it.
        let address = [run.address.as_deref(), Some(target)]
            .into_iter()
            .find_map(|text| text?.split('%').next()?.parse().ok());
        if let Some((count, _)) = run.unsent {
            run.fill_up_to(run.latest.map_or(0, |(seq, _)| seq) + count + 1, None, &mut changes);
        }
        let (has_times, last) = match stated {
            _ if run.impossible_lines > MOST_IMPOSSIBLE_LINES => (false, LogEvent::Mixed),
            _ if run.latest.is_some() => {
                (run.has_times, LogEvent::Summary(run.finish(&mut changes).into()))
            }
            Some(stated)
                if [stated.outage_count, stated.glitch_count, stated.shift_count] != [0; 3] =>
            {
                (true, LogEvent::Summary(stated))
            }
            Some(stated) => {
                let Summary { sent, received, late, duplicates, unread, unknown, rtts, .. } =
                    *stated;
                (
                    true,
                    LogEvent::Summary(Box::new(Summary {
                        sent,
                        received,
                        late,
                        duplicates,
                        unread,
                        unknown,
                        rtts,
                        ..run.recorded
                    })),
                )
            }
            None => return,
        };
        let event = changes.into_iter().map(LogEvent::Change).chain([last]);
        self.entries.extend(event.map(|event| Entry {
            target: target.into(),
            address,
            has_times,
            event,
        }));
    }

    pub fn finish(&mut self) {
        self.end_gap(None);
        for target in self.open.iter().chain(self.runs.keys()).cloned().collect::<Vec<_>>() {
            self.end(&target, None);
        }
    }

    pub fn take_entries(&mut self) -> impl Iterator<Item = Entry> + '_ {
        self.entries.drain(..)
    }
}
