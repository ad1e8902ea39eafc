//! `--from` and `--since`: evidence that is not the running kernel's.

use std::io;
use std::path::Path;
use std::time::Duration;

use netdoc_core::evidence::capture::Capture;
use netdoc_core::parse::paste::Paste;
use netdoc_core::parse::proc_files::is_utf16;
use netdoc_core::store::snapshot::Saved;
use netdoc_core::util::units::show;
use schemars::JsonSchema;
use serde::Serialize;

use super::bundle;
use super::text::{Input, LARGEST_WHOLE_BYTES};
use crate::failure::Unreadable;
use crate::render::{Output, Tone};

/// A million sockets from `ss -tanpoemi` take about half of it.
pub(super) const LARGEST_TEXT_BYTES: u64 = 1 << 30;

pub(crate) fn read(path: &Path) -> anyhow::Result<Capture> {
    if path != "-" && path.is_dir() {
        return bundle::read(path);
    }
    let (mut input, mut paste) = (Input::open(path)?, Paste::default());
    let start = input.start()?;
    // A snapshot is one long line, perhaps after a prompt or in a code fence.
    let is_whole = is_utf16(start)
        || start.trim_ascii_start().starts_with(b"{")
        || String::from_utf8_lossy(start).contains(r#""snapshot""#);
    let mut saved = None;
    if is_whole {
        let text = input.whole(LARGEST_WHOLE_BYTES)?;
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

/// Also applies the idle timeout, which a capture was taken without.
pub(crate) fn read_with(path: &Path, idle_timeout: Option<Duration>) -> anyhow::Result<Capture> {
    let mut capture = read(path)?;
    if let (Ok(summary), Some(_)) = (&mut capture.window.now.tcp, idle_timeout) {
        summary.set_idle_timeout(idle_timeout);
    }
    Ok(capture)
}

/// What a report was made from, where that is not just the running kernel.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub(crate) struct Provenance {
    /// Empty for the running kernel.
    read_from: Vec<&'static str>,
    lines_not_understood: u64,
    notes: Vec<String>,
}

impl From<&Capture> for Provenance {
    fn from(capture: &Capture) -> Self {
        Self {
            read_from: capture.kinds.clone(),
            lines_not_understood: capture.lines_not_understood,
            notes: capture.notes.clone(),
        }
    }
}

impl Provenance {
    pub(crate) fn is_capture(&self) -> bool {
        !self.read_from.is_empty()
    }

    pub(crate) fn view(&self, out: &mut Output) -> io::Result<()> {
        if self.is_capture() {
            out.hanging((Tone::Faint, "read     "), Tone::Faint, &show::list(&self.read_from))?;
        }
        out.notes(&self.notes)
    }
}
