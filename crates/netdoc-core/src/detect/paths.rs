//! Phrases and helpers that the rules for `netdoc path` share.

use super::prelude::*;
use crate::analysis::path::Stretch;
use crate::evidence::path::{Hop, Node, Path};

const MOST_NODES: usize = 3;

/// None if the paste has no path.
pub(super) fn in_pasted_paths(
    window: &Window,
    detect: fn(&Path) -> Option<Finding>,
) -> Option<Vec<Finding>> {
    let paths = Some(&window.now.excerpts.paths).filter(|paths| !paths.is_empty())?;
    Some(paths.iter().filter_map(detect).collect())
}

impl Path {
    pub(super) fn finding(&self, severity: Severity, title: String) -> Finding {
        Finding::new(severity, self.tool.is_none().then_some(true), title)
    }

    fn target_node(&self) -> Option<&Node> {
        self.target.as_ref().or_else(|| self.destination()?.nodes.first())
    }

    pub(super) fn target_words(&self) -> String {
        self.target_node().map_or("the destination".into(), Node::word)
    }

    /// For a printed command. The address comes first, since mtr cuts names short.
    pub(super) fn target_argument(&self) -> Words {
        Words::or_blank(self.target_node().map(Node::word), "HOST")
    }

    /// `between 10.0.1.1 (hop 1) and 10.0.2.2 (hop 2)`
    pub(super) fn stretch_words(&self, stretch: Stretch<'_>) -> String {
        let sender = if self.tool.is_none() { "this host" } else { "the sender" };
        format!(
            "between {} and {}",
            stretch.from.map_or(sender.into(), hop_words),
            hop_words(stretch.to)
        )
    }
}

pub(super) fn hop_words(hop: &Hop) -> String {
    let words: Vec<String> = hop.nodes.iter().take(MOST_NODES).map(Node::word).collect();
    let more = if hop.nodes.len() > MOST_NODES { " or others" } else { "" };
    format!("{}{more} (hop {})", words.join(" or "), hop.ttl)
}

pub(super) fn subjects<'a>(
    nodes: impl IntoIterator<Item = &'a Node>,
) -> impl Iterator<Item = Subject> {
    nodes.into_iter().filter_map(|node| Some(Subject::peer((node.address?, 0).into())))
}

impl<'a> Stretch<'a> {
    pub(super) fn subjects(self) -> impl Iterator<Item = Subject> + 'a {
        subjects(self.from.into_iter().chain([self.to]).flat_map(|hop| &hop.nodes))
    }
}
