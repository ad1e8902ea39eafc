//! One file of evidence: a snapshot or a paste.

use std::path::Path;

use netdoc_core::evidence::capture::Capture;
use netdoc_core::parse::paste::Paste;
use netdoc_core::store::snapshot::Saved;

use super::text::Input;
use crate::failure::Unreadable;

/// A million sockets from `ss -tanpoemi` take about half of it.
pub(super) const LARGEST_TEXT_BYTES: u64 = 1 << 30;
const LARGEST_SNAPSHOT_BYTES: u64 = 64 << 20;

pub(super) fn read(path: &Path) -> anyhow::Result<Capture> {
    let (mut input, mut paste) = (Input::open(path)?, Paste::default());
    let start = input.start()?;
    // A snapshot is one long line, perhaps after a prompt or in a code fence.
    let is_whole = start.trim_start().starts_with('{') || start.contains(r#""snapshot""#);
    let mut saved = None;
    if is_whole {
        let text = input.whole(LARGEST_SNAPSHOT_BYTES)?;
        saved = text.find('{').and_then(|start| Saved::open(&text[start..]));
        text.lines().filter(|_| saved.is_none()).for_each(|line| paste.feed(line));
    } else {
        input.each_line(LARGEST_TEXT_BYTES, |line| {
            paste.feed(line);
            Ok(())
        })?;
    }
    Ok(saved
        .unwrap_or_else(|| paste.finish())
        .map_err(|missing| Unreadable::new(path, missing.to_string()))?)
}
