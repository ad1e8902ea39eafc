//! `--from` and `--since`: evidence from files instead of the running kernel.

use std::io;
use std::path::Path;
use std::time::Duration;

use netdoc_core::evidence::capture::{Capture, NotExamined};
use netdoc_core::util::units::show;
use netdoc_linux::Context;
use schemars::JsonSchema;
use serde::Serialize;

pub(crate) use super::hosts::Hosts;
use super::members::{self, Members};
use super::moment::TypedTime;
pub(crate) use super::paste::Sockets;
use super::{archive, bundle, file, recording};
use crate::failure::{Unreadable, Usage};
use crate::render::{Output, Tone};

pub(crate) fn read(path: &Path) -> anyhow::Result<Capture> {
    AtArgs::default().read(path, None, Sockets::Summarised)
}

/// `--at`
#[derive(Debug, Default, clap::Args)]
pub(crate) struct AtArgs {
    /// The moment of a recording to report on, such as 03:12, '2026-12-24 03:12' or '20m ago'
    #[arg(long, value_name = "TIME", requires = "from")]
    pub(crate) at: Option<TypedTime>,
}

impl AtArgs {
    /// For a command that reports on one host.
    pub(crate) fn read(
        &self,
        path: &Path,
        idle_timeout: Option<Duration>,
        sockets: Sockets,
    ) -> anyhow::Result<Capture> {
        self.read_hosts(path, idle_timeout, sockets)?.into_only(path)
    }

    /// Also applies the idle timeout, which was not known when the capture was taken.
    pub(crate) fn read_hosts(
        &self,
        path: &Path,
        idle_timeout: Option<Duration>,
        sockets: Sockets,
    ) -> anyhow::Result<Hosts> {
        recording::ensure_listable(path)?;
        let mut hosts = match (recording::files(path), &self.at) {
            (files, None) if files.is_empty() => read_saved(path, sockets)?,
            (files, Some(at)) if !files.is_empty() => Hosts::one(path, recording::capture_at(path, &files, at)?),
            (_, None) => return Err(Usage(format!("{} is a recording, so it needs a time, such as --at 03:12. To see when faults occurred, run `netdoc doctor --from` on it", path.display())).into()),
            (_, Some(_)) => return Err(Unreadable::new(path, "--at needs a folder that `netdoc record` has written").into()),
        };
        let windows = hosts.captures.iter_mut().flat_map(|(_, capture)| capture.windows_mut());
        for window in windows.filter(|_| idle_timeout.is_some()) {
            window.now.tcp.iter_mut().for_each(|summary| summary.set_idle_timeout(idle_timeout));
        }
        Ok(hosts)
    }
}

fn read_saved(path: &Path, sockets: Sockets) -> anyhow::Result<Hosts> {
    let mut members = Members::default();
    let listed = if path != "-" && path.is_dir() {
        members.add_folder(path)
    } else {
        match archive::kind_of(archive::open(path)?).doing(archive::action(path))? {
            (Some(kind), source) => members.add_archive(path, kind, source),
            (None, source) => return Ok(Hosts::one(path, file::read(path, source, sockets)?)),
        }
    };
    listed.map_err(|error| Unreadable::new(path, members::cause(&error)))?;
    bundle::read(path, members, sockets)
}

/// The sources of a report, and notes about them.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub(crate) struct Provenance {
    /// The kinds of saved input that the report is based on, such as `sysctl`. Empty if netdoc read
    /// the running kernel.
    read_from: Vec<&'static str>,
    /// How many lines of the saved input netdoc could not parse.
    lines_not_understood: u64,
    /// Remarks about the input or about how the report was made.
    notes: Vec<String>,
    /// The parts of the input that netdoc could not examine. The report says nothing about them.
    pub(crate) not_examined: Vec<NotExamined>,
}

impl From<&Capture> for Provenance {
    fn from(capture: &Capture) -> Self {
        Self {
            read_from: capture.kinds.clone(),
            lines_not_understood: capture.lines_not_understood,
            notes: capture.notes.clone(),
            not_examined: capture.not_examined.clone(),
        }
    }
}

/// The first sentence of a verdict, if a part was not examined. Call it just before the verdict.
pub(crate) fn view_not_examined(parts: &[NotExamined], out: &mut Output) -> io::Result<()> {
    if parts.is_empty() {
        return Ok(());
    }
    let parts = NotExamined::list(parts);
    out.prose(Tone::Warn, &format!("This report is incomplete: netdoc could not examine {parts}."))
}

impl Provenance {
    pub(crate) fn view_not_examined(&self, out: &mut Output) -> io::Result<()> {
        view_not_examined(&self.not_examined, out)
    }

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
