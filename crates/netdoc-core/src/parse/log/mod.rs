//! Finds the lines of a log that are about the network, and counts them.
//!
//! A line is recognised by a phrase anywhere in it, so the prefix that a logger adds does not
//! matter.

mod kernel;
mod programs;
mod time;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use crate::evidence::log::{Details, KernelMessage, Log, Occurrences, ProgramError};
use crate::evidence::socket::Owner;
pub use time::Moment;
pub(super) use time::split_time;

/// Beyond this many different lines, further lines are counted without their details.
const MOST_DIFFERENT_LINES: usize = 2000;
/// Each phrase takes a pass over the whole line.
const MOST_PHRASES_IN_A_LINE: usize = 16;
const LONGEST_DETAIL_CHARS: usize = 120;
const HOUR_S: f64 = 3600.0;
/// A driver, a bond and a network manager each report the same loss of a link.
const SAME_INCIDENT_S: f64 = 2.0;

/// The kernel's phrases, and then the programs'.
static PHRASES: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let all = kernel::PHRASES
        .iter()
        .map(|(phrase, _)| phrase)
        .chain(programs::PHRASES.iter().map(|(phrase, _)| phrase));
    let mut builder = AhoCorasick::builder();
    builder
        .ascii_case_insensitive(true)
        .match_kind(MatchKind::LeftmostLongest)
        .kind(Some(AhoCorasickKind::DFA));
    builder.prefilter(false).build(all).ok()
});

/// A line, split at the phrase that it has.
#[derive(Clone, Copy)]
struct Around<'a> {
    whole: &'a str,
    before: &'a str,
    phrase: &'a str,
    after: &'a str,
}

#[derive(Default)]
struct Count {
    occurrences: Occurrences,
    /// When the current incident was last logged.
    latest_s: Option<f64>,
    last_line_s: Option<f64>,
    /// The start of the current hour, and the lines in it.
    hour: (f64, u64),
}

struct Counts<Message>(BTreeMap<(Message, Details), Count>);

impl<Message> Default for Counts<Message> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<Message: Ord + Copy> Counts<Message> {
    fn entry(&mut self, key: (Message, Details)) -> &mut Count {
        let is_under_limit = self.0.len() < MOST_DIFFERENT_LINES || self.0.contains_key(&key);
        self.0.entry(if is_under_limit { key } else { (key.0, Details::default()) }).or_default()
    }

    fn finish(self, read_at_s: Option<f64>) -> Log<Message> {
        let whole = |((message, details), count): (_, Count)| {
            let since_s = read_at_s.zip(count.last_line_s).map(|(now, then)| (now - then).max(0.0));
            let since_last = since_s.and_then(|it| Duration::try_from_secs_f64(it.floor()).ok());
            (message, Occurrences { details, since_last, ..count.occurrences })
        };
        let mut log: Log<Message> = self.0.into_iter().map(whole).collect();
        log.sort_by_key(|(_, occurrences)| std::cmp::Reverse(occurrences.count));
        log
    }
}

impl Count {
    fn add(&mut self, moment: Option<Moment<'_>>, times: u64) {
        let Occurrences { count, most_in_an_hour, first_and_last_time, .. } = &mut self.occurrences;
        if let Some(moment) = moment {
            let first =
                first_and_last_time.take().map_or_else(|| moment.time(), |(first, _)| first);
            *first_and_last_time = Some((first, moment.time()));
            if (moment.seconds - self.hour.0).abs() > HOUR_S || *count == 0 {
                self.hour = (moment.seconds, 0);
            }
            (self.latest_s, self.last_line_s) = (Some(moment.seconds), Some(moment.seconds));
        }
        (*count, self.hour.1) = (count.saturating_add(times), self.hour.1.saturating_add(times));
        *most_in_an_hour = self.hour.1.max(*most_in_an_hour);
    }
}

#[derive(Default)]
pub struct LogReader {
    kernel: Counts<KernelMessage>,
    programs: Counts<ProgramError>,
    latest_of_kernel: Option<(KernelMessage, Details)>,
    /// Whether any line came from the kernel. If so, a missing kernel message means that the event
    /// did not happen in the time that the log covers.
    pub(super) has_kernel_lines: bool,
    read_at_s: Option<f64>,
}

impl LogReader {
    /// For a log that is read at this time of its own clock.
    pub fn at(now: Duration) -> Self {
        Self { read_at_s: Some(now.as_secs_f64()), ..Self::default() }
    }

    /// Whether the line is about the network. `text` is what follows its time.
    pub fn read(&mut self, moment: Option<Moment<'_>>, text: &str) -> bool {
        let mut found =
            PHRASES.iter().flat_map(|phrases| phrases.find_iter(text).take(MOST_PHRASES_IN_A_LINE));
        found.any(|found| {
            let line = Around {
                whole: text,
                before: &text[..found.start()],
                phrase: &text[found.range()],
                after: &text[found.end()..],
            };
            let index = found.pattern().as_usize();
            match kernel::PHRASES.get(index) {
                Some(&(_, meaning)) => self.of_kernel(moment, line, meaning),
                None => programs::read(line, programs::PHRASES[index - kernel::PHRASES.len()].1)
                    .map(|key| self.programs.entry(key).add(moment, repeats(line)))
                    .is_some(),
            }
        })
    }

    fn of_kernel(
        &mut self,
        moment: Option<Moment<'_>>,
        line: Around<'_>,
        meaning: kernel::Meaning,
    ) -> bool {
        match kernel::read(line, meaning) {
            None => return false,
            Some(kernel::Entry::Suppressed(count)) => {
                let Some(key) = self.latest_of_kernel.clone() else { return false };
                let suppressed = &mut self.kernel.entry(key).occurrences.suppressed;
                *suppressed = suppressed.saturating_add(count);
            }
            Some(kernel::Entry::LinkUp(details)) => {
                if let Some(down) = self.kernel.0.get_mut(&(KernelMessage::LinkDown, details)) {
                    down.latest_s = None;
                }
            }
            Some(kernel::Entry::Message(message, details)) => {
                let has_several_lines =
                    matches!(message, KernelMessage::LinkDown | KernelMessage::TransmitHang);
                // The kernel's rate limit does not apply to those two kinds or to firewall lines,
                // so a "suppressed" line is not about them.
                self.latest_of_kernel = (!has_several_lines
                    && message != KernelMessage::FirewallDrop)
                    .then(|| (message, details.clone()));
                let count = self.kernel.entry((message, details));
                let is_same = count
                    .latest_s
                    .zip(moment)
                    .is_some_and(|(then, now)| (now.seconds - then).abs() < SAME_INCIDENT_S);
                if !(has_several_lines && is_same) {
                    count.add(moment, repeats(line));
                }
            }
        }
        self.has_kernel_lines = true;
        true
    }

    pub fn finish(self) -> (Log<KernelMessage>, Log<ProgramError>) {
        (self.kernel.finish(self.read_at_s), self.programs.finish(self.read_at_s))
    }
}

/// rsyslog's `message repeated 12 times: [ ... ]`.
fn repeats(line: Around<'_>) -> u64 {
    let count = || line.before.split_once("message repeated ")?.1.split(' ').next()?.parse().ok();
    count().unwrap_or(1)
}

fn detail(text: &str) -> String {
    text.chars().take(LONGEST_DETAIL_CHARS).collect()
}

/// What follows `web1 nginx[812]:` or `kern.warn kernel:`, if the text begins so.
pub(super) fn after_syslog_tag(text: &str) -> Option<&str> {
    let text = text.strip_prefix(' ')?;
    let host_end = text.bytes().position(|byte| byte == b' ')?;
    if &text[..host_end] == "kernel:" {
        return Some(&text[host_end..]);
    }
    let tag_end = host_end + 1 + text[host_end + 1..].bytes().position(|byte| byte == b' ')?;
    (host_end > 0 && text[..tag_end].ends_with(':') && !text[..host_end].ends_with(':'))
        .then(|| &text[tag_end..])
}

/// From syslog's `haproxy[812]:` or nginx's `1764#1764:`.
fn owner(before: &str) -> Option<Owner> {
    before.split(' ').filter_map(|word| word.strip_suffix(':')).find_map(|word| {
        let in_nginx = word.split_once('#').map(|(pid, _)| ("nginx", pid));
        let (name, pid) =
            word.strip_suffix(']').and_then(|word| word.split_once('[')).or(in_nginx)?;
        Some(Owner { pid: pid.parse().ok()?, name: detail(name).into() })
    })
}
