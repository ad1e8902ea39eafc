//! `ping --from`: the outages, glitches, shifts and summaries of a log.

use std::io;
use std::path::Path;

use netdoc_core::parse::paste::plain_lines;
use netdoc_core::parse::ping_log::{Entry, Log, LogEvent};
use netdoc_core::util::units::show;
use netdoc_probe::ping::Summary;

use super::Args;
use super::changes::ChangeRecord;
use super::probes::Layout;
use super::summary::SummaryRecord;
use crate::cmd::{Outcome, succeeded};
use crate::failure::Unreadable;
use crate::input::text;
use crate::render::{Output, remark, time};

const LINES_MISSING: &str = "Lines are missing, so netdoc cannot tell which gaps are outages. This \
                             happens if ping ran with -q or -f, or if the log was cut";
const MOST_LINES_KEPT: usize = 100;
const MOST_LINES_NAMED: usize = 10;

/// The lines that could not be read. Their text is never shown, since it may hold a password.
#[derive(Default)]
struct UnreadableLines {
    count: u64,
    first_numbers: Vec<u64>,
}

impl UnreadableLines {
    fn add(&mut self, number: u64) {
        self.count += 1;
        if self.first_numbers.len() < MOST_LINES_KEPT {
            self.first_numbers.push(number);
        }
    }

    fn note(&self) -> Option<String> {
        let named = self.first_numbers.iter().take(MOST_LINES_NAMED);
        let mut numbers: Vec<String> = named.map(ToString::to_string).collect();
        let more = self.count - numbers.len() as u64;
        numbers.extend((more > 0).then(|| format!("{} more", show::count(more))));
        let noun = if self.count == 1 { "line" } else { "lines" };
        (self.count > 0)
            .then(|| format!("netdoc could not read {noun} {} of the log.", show::list(&numbers)))
    }
}

struct Replay<'a> {
    args: &'a Args,
    log: Log,
    unreadable: UnreadableLines,
    has_probes: bool,
    has_changes: bool,
    has_failed: bool,
    /// Why a run has no summary.
    incomplete: Option<String>,
    /// Why it is unknown whether a run passes.
    undecided: Option<String>,
}

pub(super) fn run(args: &Args, path: &Path, out: &mut Output) -> Outcome {
    let mut replay = Replay {
        args,
        log: Log::new(time::local_zone().clone()),
        unreadable: UnreadableLines::default(),
        has_probes: false,
        has_changes: false,
        has_failed: false,
        incomplete: None,
        undecided: None,
    };
    let mut number = 0;
    let read = text::each_line(path, u64::MAX, |raw| {
        // A text without LF may end its lines with CR.
        let separator = if raw.ends_with('\n') { '\n' } else { '\r' };
        for raw in raw.split_terminator(separator) {
            number += 1;
            let mut is_read = true;
            plain_lines(raw, |_, line| is_read &= replay.log.feed(line));
            if !is_read {
                replay.unreadable.add(number);
            }
        }
        replay.print(out)?;
        // The input may never end, as with `tail -f`.
        anyhow::ensure!(!out.is_closed());
        Ok(())
    });
    read.or_else(|error| if out.is_closed() { Ok(()) } else { Err(error) })?;
    replay.log.finish();
    replay.print(out)?;
    if !replay.has_probes && !replay.has_changes && replay.incomplete.is_none() {
        let wanted =
            "it has no probe. netdoc reads the output of ping from iputils, BusyBox or netdoc";
        return Err(Unreadable::new(path, wanted).into());
    }
    if let Some(note) = replay.unreadable.note() {
        remark(&note);
    }
    if let Some(reason) = replay.incomplete.or(replay.undecided.filter(|_| !replay.has_failed)) {
        return Err(Unreadable::new(path, reason).into());
    }
    if !replay.has_probes {
        remark("The log has no probe lines and no summary, so the number of probes is unknown.");
    }
    Ok(succeeded(!replay.has_failed))
}

impl Replay<'_> {
    fn print(&mut self, out: &mut Output) -> io::Result<()> {
        let entries: Vec<Entry> = self.log.take_entries().collect();
        entries.into_iter().try_for_each(|entry| self.print_entry(entry, out))
    }

    fn print_entry(&mut self, entry: Entry, out: &mut Output) -> io::Result<()> {
        let Entry { target, address, has_times, event } = entry;
        let layout = Layout {
            times: self.args.times(),
            has_times,
            target_width: 0,
            timeout: std::time::Duration::ZERO,
        };
        match event {
            LogEvent::Change(change) => {
                self.has_changes = true;
                let record = ChangeRecord::new(&target, change, layout);
                if record.is_final() && !self.args.quiet {
                    out.record(&record)?;
                }
            }
            LogEvent::LinesMissing { sent, received, replies_shown } => {
                self.incomplete.get_or_insert(format!(
                    "ping counted {received} of {sent} probes to {target} as answered, but the log \
                     shows {replies_shown}. {LINES_MISSING}"
                ));
            }
            LogEvent::Mixed => {
                self.incomplete.get_or_insert(format!(
                    "the sequence numbers for {target} go back and forth, so several pings to that \
                     address wrote to this log. netdoc cannot tell their lines apart. Give each \
                     ping its own file"
                ));
            }
            LogEvent::Summary(summary) if summary.sent == 0 => {}
            LogEvent::Summary(summary) => {
                self.judge(&target, &summary);
                let mut record = SummaryRecord::new((&target, address), &summary, layout);
                record.unreadable_lines = &self.unreadable.first_numbers;
                out.record(&record)?;
            }
        }
        Ok(())
    }

    fn judge(&mut self, target: &str, summary: &Summary) {
        self.has_probes = true;
        let with_unknown_as = |received| Summary { received, unknown: 0, ..summary.clone() };
        let at_best = with_unknown_as(summary.received.saturating_add(summary.unknown));
        if !self.args.passes(&at_best) {
            self.has_failed = true;
        } else if !self.args.passes(&with_unknown_as(summary.received)) {
            let what = if summary.received == 0 { "answered" } else { "lost more than --max-loss" };
            self.undecided.get_or_insert(format!(
                "whether {target} {what} depends on {} without a readable line",
                show::plural(summary.unknown, "probe")
            ));
        }
    }
}
