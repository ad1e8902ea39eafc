//! What the reader of one tool's output declares, and what it is given.

use std::collections::BTreeMap;

use super::counter_table::CounterTable;
use super::socket_table::SocketTable;
use crate::evidence::device::Link;
use crate::evidence::snapshot::Snapshot;
use crate::parse::proc_files::cpu::CpuFiles;

const MOST_LINKS: usize = 20_000;

pub struct Tool {
    /// As a report lists it in `read_from`.
    pub name: &'static str,
    /// The command that gives the most evidence.
    pub collect: &'static str,
    pub(super) reader: fn() -> Box<dyn Reader>,
}

/// The reader that claimed the last line has an open block, and is offered the next line first.
///
/// Outside its block, a reader may claim only a line that no other tool could have printed.
pub(super) trait Reader {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim>;

    /// The output of this command follows. True opens this reader's block, for output without a heading.
    fn begin(&mut self, _command: &str, _found: &mut Found) -> bool {
        false
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    Evidence,
    /// A heading, or a row that no rule needs.
    Understood,
    /// Part of a block that netdoc cannot read. It is counted, and no other reader gets it.
    NotUnderstood,
}

/// A line without the prefixes that terminals and tickets add.
pub(super) struct Line<'a> {
    /// Without its indentation.
    pub(super) text: &'a str,
    /// Never empty.
    pub(super) words: &'a [&'a str],
    pub(super) indent: usize,
    /// The open block, if it is this reader's.
    pub(super) block: Option<Block>,
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    /// The least of its lines so far.
    pub(super) indent: usize,
    pub(super) has_indented_lines: bool,
}

impl Line<'_> {
    pub(super) fn is_in_block(&self) -> bool {
        self.block.is_some()
    }

    /// In the block, and indented under its heading unless the paste has lost its indentation.
    pub(super) fn is_under_heading(&self) -> bool {
        self.block.is_some_and(|block| self.indent > block.indent || !block.has_indented_lines)
    }
}

/// The evidence so far. Several tools can report the same counter, socket or interface.
pub(super) struct Found {
    pub(super) snapshot: Snapshot,
    pub(super) counters: CounterTable,
    pub(super) sockets: SocketTable,
    pub(super) cpus: CpuFiles,
    pub(super) links: BTreeMap<String, Link>,
}

impl Default for Found {
    fn default() -> Self {
        let (counters, sockets, cpus, links) = Default::default();
        Self { snapshot: Snapshot::of_text(), counters, sockets, cpus, links }
    }
}

impl Found {
    pub(super) fn link(&mut self, name: &str) -> Option<&mut Link> {
        let fresh = || Link { name: name.to_owned(), up: true, carrier: true, ..Link::default() };
        (self.links.len() < MOST_LINKS)
            .then(|| self.links.entry(name.to_owned()).or_insert_with(fresh))
    }
}
