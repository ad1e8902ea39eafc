//! `--from` and `--since`: evidence that is not the running kernel's.

use std::io;
use std::path::Path;
use std::time::Duration;

use netdoc_core::evidence::capture::Capture;
use netdoc_core::util::units::show;
use netdoc_linux::Context;
use schemars::JsonSchema;
use serde::Serialize;

pub(crate) use super::bundle::snapshots_in;
pub(crate) use super::paste::Sockets;
use super::{archive, bundle, file, text};
use crate::render::{Output, Tone};

pub(crate) fn read(path: &Path) -> anyhow::Result<Capture> {
    read_with(path, None, Sockets::Summarised)
}

/// Also applies the idle timeout, which a capture was taken without.
pub(crate) fn read_with(
    path: &Path,
    idle_timeout: Option<Duration>,
    sockets: Sockets,
) -> anyhow::Result<Capture> {
    let mut capture = if path != "-" && path.is_dir() {
        bundle::read_folder(path, sockets)?
    } else {
        match archive::kind_of(archive::open(path)?).doing(text::action(path))? {
            (Some(kind), source) => bundle::read_archive(path, (kind, source), sockets)?,
            (None, source) => file::read(path, source, sockets)?,
        }
    };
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
    pub(crate) fn note(&mut self, note: String) {
        self.notes.push(note);
    }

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
