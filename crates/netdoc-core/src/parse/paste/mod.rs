//! Works out what a paste or a support bundle holds, line by line, and makes a snapshot of it.
//!
//! Each line is recognised by its own shape, so fragments without headings and several outputs in a row both work.

mod clean;
mod counter_table;
mod foreign;
mod host;
mod netstat_sentences;
mod socket_columns;
mod socket_table;

use std::collections::BTreeSet;

use crate::evidence::capture::Capture;
use crate::evidence::snapshot::Snapshot;
use crate::evidence::window::Window;
use crate::util::units::show;
use crate::{Known, Missing};
use counter_table::CounterLines;
use host::HostLines;
use socket_table::Listing;

/// The kinds of text that were met, by the command or file that gives them.
type Kinds = BTreeSet<&'static str>;

/// The lines in one that was saved, without what terminals and tickets put on them.
pub fn plain_lines(raw: &str, each: impl FnMut(&str)) {
    clean::text(raw)
        .split('\n')
        .map(clean::unquoted)
        .filter(|line| !line.is_empty())
        .for_each(each);
}

#[derive(Default)]
pub struct Paste {
    counters: CounterLines,
    host: HostLines,
    listing: Listing,
    cpus: crate::parse::proc_files::cpu::Reader,
    kinds: Kinds,
    /// The hosts that prompts name.
    prompts: BTreeSet<String>,
    lookalike: Option<foreign::Lookalike>,
    lines: u64,
    not_understood: u64,
    first_not_understood: Option<String>,
}

impl Paste {
    /// Takes a line as it was saved, which may hold several.
    pub fn feed(&mut self, raw: &str) {
        plain_lines(raw, |line| {
            self.lines += 1;
            if self.read(line)
                || clean::without_comment(line).is_some_and(|bare| self.read(bare))
                || self.read_context(line)
            {
                return;
            }
            self.lookalike = self.lookalike.max(foreign::recognise(line));
            self.not_understood += 1;
            self.first_not_understood.get_or_insert_with(|| line.chars().take(60).collect());
        });
    }

    /// What follows is the output of this command.
    pub fn begin(&mut self, command: &str) {
        self.counters.begin();
        self.host.begin(command);
        self.listing.begin(command);
    }

    fn read(&mut self, line: &str) -> bool {
        let kinds = &mut self.kinds;
        self.listing.read(line, kinds)
            || self.host.read(line, kinds)
            || self.counters.read(line, kinds, &mut self.cpus)
            || self.cpus.line(line).inspect(|kind| _ = kinds.insert(kind)).is_some()
    }

    fn read_context(&mut self, line: &str) -> bool {
        let Some((host, command)) = clean::command(line) else { return clean::is_decoration(line) };
        if self.prompts.len() < 8 {
            self.prompts.extend(host.map(str::to_owned));
        }
        self.begin(command);
        true
    }

    pub fn set_uptime(&mut self, uptime: std::time::Duration) {
        self.host.uptime = Some(uptime);
    }

    /// Or what the text looks like, if it holds nothing to go by.
    pub fn finish(self) -> Known<Capture> {
        let is_usable = !self.kinds.is_empty();
        match self.lookalike {
            // BSD's netstat shares a few sentences with Linux's.
            Some(lookalike)
                if !is_usable || lookalike.is_foreign() && self.not_understood * 2 > self.lines =>
            {
                return Err(Missing::new(lookalike.words()));
            }
            _ if !is_usable => {
                let start = self
                    .first_not_understood
                    .map_or("it is empty, or only headings".into(), |line| {
                        format!("it starts with '{line}'")
                    });
                return Err(Missing::new(format!(
                    "{start}. netdoc reads netstat -s, nstat, ss, netstat, sysctl -a, files of \
                     /proc/net and its own snapshots"
                )));
            }
            _ => {}
        }
        let (mut now, mut notes) = (Snapshot::of_text(), Vec::new());
        if self.prompts.len() > 1 {
            let hosts = show::list(&self.prompts.iter().collect::<Vec<_>>());
            notes.push(format!(
                "The prompts name {hosts}, but all is read as one host's. Give each host a --from \
                 of its own."
            ));
        }
        self.counters.finish(&mut now, &mut notes);
        self.host.finish(&mut now);
        if !self.cpus.sample.cpus.is_empty() {
            now.cpu = Ok(self.cpus.sample);
        }
        let sockets = self.listing.finish(&mut now, &mut notes);
        if let Some(first) = self.first_not_understood {
            notes.push(format!(
                "{} not understood, the first being '{first}'.",
                match self.not_understood {
                    1 => "1 line was".to_owned(),
                    count => format!("{} lines were", show::count(count)),
                }
            ));
        }
        Ok(Capture {
            window: Window::new(None, now),
            sockets,
            kinds: self.kinds.into_iter().collect(),
            lines_not_understood: self.not_understood,
            notes,
        })
    }
}
