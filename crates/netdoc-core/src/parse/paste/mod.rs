//! Works out what a paste or a support bundle holds, and makes a snapshot of it.
//!
//! Each tool has a [`Reader`] that claims its blocks of lines. A line that none claims is counted.

mod clean;
mod counter_table;
mod foreign;
mod netstat_sentences;
mod reader;
mod socket_columns;
mod socket_table;

use std::collections::BTreeSet;

use crate::evidence::capture::Capture;
use crate::evidence::device::Link;
use crate::evidence::window::Window;
use crate::util::units::show;
use crate::{Known, Missing};
pub use clean::plain_lines;
pub use reader::Tool;
use reader::{Block, Claim, Found, Line, Reader};

/// What every reader uses.
mod prelude {
    pub(super) use super::reader::{Claim, Found, Line, Reader, Tool};
    pub(super) use crate::parse::proc_files;
}

macro_rules! declare_readers {
    ($($file:ident,)*) => {
        mod readers { $(pub(super) mod $file;)* }
        pub static TOOLS: &[&Tool] = &[$(&readers::$file::TOOL),*];
    };
}

// A line for each file in `readers/`.
declare_readers! {
    nstat,
    netstat_statistics,
    ss,
    netstat_sockets,
    sysctl,
    ethtool_statistics,
    proc_snmp,
    proc_snmp6,
    proc_softnet,
    proc_conntrack,
    proc_sockstat,
    proc_dev,
    proc_sockets,
    proc_stat,
    proc_interrupts,
    proc_limits,
}

#[derive(Default)]
pub struct Paste {
    readers: Readers,
    /// With the index of its reader.
    open_block: Option<(usize, Block)>,
    found: Found,
    /// The names of the tools that gave evidence.
    kinds: BTreeSet<&'static str>,
    /// The hosts that prompts name.
    prompts: BTreeSet<String>,
    lookalike: Option<foreign::Lookalike>,
    lines: u64,
    not_understood: u64,
    first_not_understood: Option<String>,
}

/// In the order of [`TOOLS`].
struct Readers(Vec<Box<dyn Reader>>);

impl Default for Readers {
    fn default() -> Self {
        Self(TOOLS.iter().map(|tool| (tool.reader)()).collect())
    }
}

impl Paste {
    /// Takes a line as it was saved, which may hold several.
    pub fn feed(&mut self, raw: &str) {
        plain_lines(raw, |indent, text| {
            self.lines += 1;
            let claim = self
                .offer(indent, text)
                .or_else(|| self.offer(indent, clean::without_comment(text)?));
            if claim.map_or_else(|| self.read_context(text), |claim| claim != Claim::NotUnderstood)
            {
                return;
            }
            // An unknown line under a heading is still part of that block.
            self.open_block.take_if(|(_, block)| claim.is_none() && indent <= block.indent);
            self.lookalike = self.lookalike.max(foreign::recognise(text));
            self.not_understood += 1;
            self.first_not_understood.get_or_insert_with(|| text.chars().take(60).collect());
        });
    }

    /// What follows is the output of this command.
    pub fn begin(&mut self, command: &str) {
        self.open_block = None;
        for (index, reader) in self.readers.0.iter_mut().enumerate() {
            if reader.begin(command, &mut self.found) {
                self.open_block = Some((index, Block { indent: 0, has_indented_lines: false }));
            }
        }
    }

    fn offer(&mut self, indent: usize, text: &str) -> Option<Claim> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let owner = self.open_block.map(|(index, block)| (index, Some(block)));
        let others = (0..TOOLS.len()).filter(|&index| owner.is_none_or(|owner| owner.0 != index));
        owner.into_iter().chain(others.map(|index| (index, None))).find_map(|(index, block)| {
            let line = Line { text, words: &words, indent, block };
            let claim = self.readers.0[index].read(&line, &mut self.found)?;
            let block = block.unwrap_or(Block { indent, has_indented_lines: false });
            let has_indented_lines = block.has_indented_lines || indent > block.indent;
            self.open_block =
                Some((index, Block { indent: indent.min(block.indent), has_indented_lines }));
            self.kinds.extend((claim == Claim::Evidence).then_some(TOOLS[index].name));
            Some(claim)
        })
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
        self.found.snapshot.uptime = Some(uptime);
    }

    /// Or what the text looks like, if it holds nothing to go by.
    pub fn finish(mut self) -> Known<Capture> {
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
        self.begin("");
        let Found { snapshot: mut now, counters, sockets, cpus, links } = self.found;
        let mut notes = Vec::new();
        if self.prompts.len() > 1 {
            let hosts = show::list(&self.prompts.iter().collect::<Vec<_>>());
            notes.push(format!(
                "The prompts name {hosts}, but all is read as one host's. Give each host a --from \
                 of its own."
            ));
        }
        counters.finish(&mut now, &mut notes);
        if !links.is_empty() {
            now.links = Ok((1..)
                .zip(links.into_values())
                .map(|(index, link)| Link { index, ..link })
                .collect());
        }
        if !cpus.sample.cpus.is_empty() {
            now.cpu = Ok(cpus.sample);
        }
        let sockets = sockets.finish(&mut now, &mut notes);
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
