//! The sources and phrases for the rules of `netdoc path`.

use super::prelude::*;
use super::source::{Detect, Evidence, Input, Outcome, Source, Stage};
use crate::analysis::path::Stretch;
use crate::evidence::path::{Hop, Node};

const MOST_NODES: usize = 3;

impl Input for Path {
    const COMMAND: Command = Command::Path;

    fn is_saved(&self) -> bool {
        self.tool.is_some()
    }
}

/// The output of mtr, traceroute and tracepath in a paste.
pub(crate) struct PastedPaths;

impl Source for PastedPaths {
    type View<'a> = Path;
    const STAGE: Stage = Stage::Supporting;
    const NEEDS_PASTE: bool = true;

    fn run(&self, evidence: &Evidence<'_>, detect: Detect<'_, Self>) -> Option<Outcome> {
        let paths = Some(&evidence.paste()?.now.excerpts.paths).filter(|all| !all.is_empty())?;
        Some(paths.iter().map(detect).collect::<Known<Vec<_>>>().map(|all| all.concat()))
    }
}

impl Path {
    pub(crate) fn finding(&self, fault: &impl Fault) -> Finding {
        fault.seen(self.tool.is_none().then_some(true))
    }

    pub(crate) fn target_node(&self) -> Option<&Node> {
        self.target.as_ref().or_else(|| self.destination()?.nodes.first())
    }

    pub(crate) fn target_words(&self) -> String {
        self.target_node().map_or("the destination".into(), Node::word)
    }

    /// For a printed command. The address comes first, since mtr cuts names short.
    pub(crate) fn target_argument(&self) -> Words {
        Words::or_blank(self.target_node().map(Node::word), "HOST")
    }

    /// `between 10.0.1.1 (hop 1) and 10.0.2.2 (hop 2)`
    pub(crate) fn stretch_words(&self, stretch: Stretch<'_>) -> String {
        let sender = if self.tool.is_none() { "this host" } else { "the sender" };
        format!(
            "between {} and {}",
            stretch.from.map_or(sender.into(), hop_words),
            hop_words(stretch.to)
        )
    }
}

pub(crate) fn hop_words(hop: &Hop) -> String {
    let words: Vec<String> = hop.nodes.iter().take(MOST_NODES).map(Node::word).collect();
    let more = if hop.nodes.len() > MOST_NODES { " or others" } else { "" };
    format!("{}{more} (hop {})", words.join(" or "), hop.ttl)
}

pub(crate) fn subjects<'a>(
    nodes: impl IntoIterator<Item = &'a Node>,
) -> impl Iterator<Item = Subject> {
    nodes.into_iter().filter_map(|node| Some(Subject::peer((node.address?, 0).into())))
}

impl<'a> Stretch<'a> {
    pub(crate) fn subjects(self) -> impl Iterator<Item = Subject> + 'a {
        subjects(self.from.into_iter().chain([self.to]).flat_map(|hop| &hop.nodes))
    }
}
