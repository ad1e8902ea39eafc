//! One file of evidence: a snapshot or a paste.

use std::io::Read;
use std::path::Path;

use netdoc_core::evidence::capture::{Capture, NotExamined};
use netdoc_core::store::snapshot::Saved;
use serde::de::IgnoredAny;

use super::paste::{MixedText, Sockets};
use super::text::Input;
use crate::failure::Unreadable;

const LARGEST_SNAPSHOT_BYTES: u64 = 64 << 20;

pub(super) enum Parsed {
    Snapshot(Box<Capture>),
    Text(Box<MixedText>),
}

pub(super) fn read(path: &Path, source: impl Read, sockets: Sockets) -> anyhow::Result<Capture> {
    match parse(path, Input::of(path, source), MixedText::new(sockets))? {
        Parsed::Snapshot(capture) => Ok(*capture),
        Parsed::Text(text) => text.finish(path),
    }
}

/// Feeds `text`, unless the file is a snapshot.
pub(super) fn parse(
    path: &Path,
    mut input: Input<'_>,
    mut text: MixedText,
) -> anyhow::Result<Parsed> {
    let start = input.start()?;
    // A log in JSON has a whole object on its first line.
    let is_one_object = start.trim_start().starts_with('{') && !start.contains("}\n{");
    // A snapshot is one long line, perhaps after a prompt or in a code fence.
    if !is_one_object && !start.contains(r#""snapshot""#) {
        text.feed_all(input)?;
        return Ok(Parsed::Text(Box::new(text)));
    }
    let whole = input.whole(LARGEST_SNAPSHOT_BYTES)?;
    let (before, json) = whole.split_at(whole.find('{').unwrap_or(whole.len()));
    let Some(saved) = Saved::open(json) else {
        whole.lines().for_each(|line| text.feed(line));
        return Ok(Parsed::Text(Box::new(text)));
    };
    let mut capture = saved.map_err(|missing| Unreadable::new(path, missing.to_string()))?;
    let mut values = serde_json::Deserializer::from_str(json).into_iter::<IgnoredAny>();
    values.next();
    before.lines().chain(json[values.byte_offset()..].lines()).for_each(|line| text.feed(line));
    if text.finish(path).is_ok() {
        let reason = "save it in a file of its own";
        capture
            .not_examined
            .push(NotExamined::new("the output that is pasted beside the snapshot", reason));
    }
    Ok(Parsed::Snapshot(Box::new(capture)))
}
