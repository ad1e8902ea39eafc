//! What the readers of mtr, traceroute and tracepath share.

use std::time::Duration;

use super::reader::Found;
use crate::evidence::check::IcmpKind;
use crate::evidence::path::{Hop, Node, Path, Protocol, Rejection};

pub(crate) const MOST_PATHS: usize = 100;

/// The path that a reader is adding to.
#[derive(Default)]
pub(super) struct OpenPath {
    /// What the command and the heading say about the next path, before its first row.
    pub(super) next: Path,
    index: Option<usize>,
}

impl OpenPath {
    /// `protocols` lists the flags that choose a protocol, each in its short and its long form.
    pub(super) fn begin(
        &mut self,
        command: &str,
        program: &str,
        protocols: &[(char, &str, Protocol)],
    ) {
        *self = Self::default();
        let words = command.split('|').next().unwrap_or_default().split_whitespace();
        let is_program = |word: &&str| {
            word.rsplit('/').next().is_some_and(|name| name.trim_end_matches('6') == program)
        };
        let mut words = words
            .skip_while(|word| !is_program(word))
            .skip(1)
            .take_while(|word| !word.starts_with('>'));
        let mut previous = "";
        for word in &mut words {
            let letters = word.strip_prefix('-').filter(|letters| !letters.starts_with('-'));
            let flag = protocols.iter().find(|(letter, long, _)| {
                word == *long || letters.is_some_and(|all| all.contains(*letter))
            });
            self.next.protocol = flag.map(|(.., protocol)| *protocol).or(self.next.protocol);
            let is_source =
                ["-a", "--address", "-s", "-g"].contains(&std::mem::replace(&mut previous, word));
            if !word.starts_with('-')
                && word.contains(['.', ':'])
                && word.parse::<f64>().is_err()
                && !is_source
            {
                self.next.target = Some(Node::of(word));
            }
        }
    }

    /// The next row belongs to a new path.
    pub(super) fn close(&mut self) {
        self.index = None;
    }

    pub(super) fn current<'a>(&self, found: &'a mut Found) -> Option<&'a mut Path> {
        found.snapshot.excerpts.paths.get_mut(self.index?)
    }

    /// Adds the hop. A hop number that does not increase begins a new path.
    pub(super) fn add_hop<'a>(
        &mut self,
        found: &'a mut Found,
        tool: &'static str,
        hop: Hop,
    ) -> Option<&'a mut Path> {
        let goes_on = self
            .current(found)
            .is_some_and(|path| path.hops.last().is_none_or(|last| last.ttl < hop.ttl));
        let paths = &mut found.snapshot.excerpts.paths;
        if !goes_on {
            self.index = (paths.len() < MOST_PATHS).then_some(paths.len());
            paths.extend(
                self.index.map(|_| Path { tool: Some(tool), ..std::mem::take(&mut self.next) }),
            );
        }
        let path = paths.get_mut(self.index?)?;
        path.hops.push(hop);
        Some(path)
    }
}

/// `name (address)`, a name or an address, perhaps with an AS number. Gives the words after it too.
pub(super) fn node<'a>(words: &'a [&'a str]) -> Option<(Node, &'a [&'a str])> {
    let is_as_number = |word: &str| {
        let number = word.trim_start_matches('[').strip_prefix("AS");
        word == "[*]"
            || number
                .is_some_and(|number| number.starts_with(|c: char| c.is_ascii_digit() || c == '?'))
    };
    let skip_as =
        |words: &'a [&'a str]| &words[words.iter().take_while(|word| is_as_number(word)).count()..];
    let (first, rest) = skip_as(words).split_first()?;
    if !first.chars().all(|c| c.is_ascii_alphanumeric() || ".:-_%?".contains(c))
        || first.len() > 255
    {
        return None;
    }
    let mut node = if *first == "???" { Node::default() } else { Node::of(first) };
    let Some(in_brackets) = rest.first().and_then(|word| word.strip_prefix('(')) else {
        return (node != Node::default()).then(|| (node, skip_as(rest)));
    };
    // mtr cuts a long name or address short.
    node.address = in_brackets
        .trim_end_matches(',')
        .strip_suffix(')')
        .and_then(|word| Node::of(word).address)
        .or(node.address);
    Some((node, skip_as(&rest[1..])))
}

pub(super) fn milliseconds(word: &str) -> Option<Duration> {
    let value: f64 = word.parse().ok().filter(|value| (0.0..1e7).contains(value))?;
    Some(Duration::from_secs_f64(value / 1000.0))
}

/// The marks of traceroute and tracepath, such as `!H`.
pub(super) fn rejection(mark: &str, by: &Node) -> Option<Rejection> {
    let (kind, words) = match mark.strip_prefix('!')? {
        "H" => (IcmpKind::HostUnreachable, "host unreachable"),
        "N" => (IcmpKind::NoRoute, "no route to that network"),
        "X" | "A" | "Z" => (IcmpKind::Filtered, "prohibited by a filter"),
        "P" => (IcmpKind::Filtered, "protocol unreachable"),
        _ => return None,
    };
    Some(Rejection { by: by.clone(), kind, words: words.into() })
}

impl Path {
    /// Decides from the last hop so far whether the target was reached. That stays unknown if a
    /// name would have to be compared with an address.
    pub(super) fn note_arrival(&mut self) {
        let Some(last) = self.hops.last() else { return };
        let is_target = |node: &Node| self.target.as_ref()?.is(node);
        self.is_reached = if last.is_silent() {
            Some(false)
        } else {
            last.nodes.iter().filter_map(is_target).max()
        };
    }
}
