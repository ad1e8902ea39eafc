//! One file of evidence: a snapshot or a paste.

use std::io::Read;
use std::path::Path;

use netdoc_core::evidence::capture::Capture;
use netdoc_core::store::snapshot::Saved;

use super::paste::{MixedText, Sockets};
use super::text::Input;
use crate::failure::Unreadable;

const LARGEST_SNAPSHOT_BYTES: u64 = 64 << 20;

/// A snapshot is one long line, perhaps after a prompt or in a code fence.
pub(super) fn may_be_snapshot(start: &str) -> bool {
    start.contains(r#""snapshot""#)
}

pub(super) fn read(path: &Path, source: impl Read, sockets: Sockets) -> anyhow::Result<Capture> {
    let (mut input, mut text) = (Input::of(path, source), MixedText::new(sockets));
    let start = input.start()?;
    // A log in JSON has a whole object on its first line.
    let is_one_object = start.trim_start().starts_with('{') && !start.contains("}\n{");
    if !is_one_object && !may_be_snapshot(&start) {
        text.feed_all(input)?;
        return text.finish(path);
    }
    let whole = input.whole(LARGEST_SNAPSHOT_BYTES)?;
    if let Some(saved) = whole.find('{').and_then(|start| Saved::open(&whole[start..])) {
        return Ok(saved.map_err(|missing| Unreadable::new(path, missing.to_string()))?);
    }
    whole.lines().for_each(|line| text.feed(line));
    text.finish(path)
}
