//! What the recorder prints. The recording goes on if that cannot be written.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use netdoc_core::evidence::capture::NotExamined;
use netdoc_core::util::text::shell_word;
use netdoc_core::util::units::show;
use netdoc_linux::signals::Cancel;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use schemars::JsonSchema;
use serde::Serialize;

use crate::render::{Output, Record, Tone};

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub(super) enum Event {
    /// The folder is locked, and the first sample begins.
    Start {
        /// The folder that the recorder writes to.
        dir: String,
        /// The time between two samples, in seconds.
        interval_s: f64,
    },
    /// Samples cannot be written, for example because the disk is full. The recorder keeps trying.
    WriteFailed {
        /// When the first write failed, in RFC 3339 format.
        time: String,
        /// The error that the system reported.
        reason: String,
    },
    /// Another program removed, moved or cut the folder or the current file. The recorder starts a
    /// new file.
    FilesRemoved {
        /// When the recorder noticed it, in RFC 3339 format.
        time: String,
        /// How many samples of this run the files held.
        samples: u64,
    },
    /// With `--all-netns`, some namespaces cannot be examined. The others are recorded.
    Incomplete {
        /// When the recorder first noticed it, in RFC 3339 format.
        time: String,
        /// What cannot be examined, and why.
        not_examined: Vec<NotExamined>,
    },
    /// The last record.
    Summary(Totals),
}

#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
// Its fields stand beside `type` in one object, so the schema describes them there.
#[schemars(inline)]
pub(super) struct Totals {
    /// How many samples were written, without `removed_samples`.
    pub(super) samples: u64,
    /// How many samples could not be written.
    pub(super) lost_samples: u64,
    /// How many samples were written, but then removed by another program.
    pub(super) removed_samples: u64,
    /// The size of `samples`, in bytes.
    pub(super) written_bytes: u64,
}

impl Event {
    /// Prints the event if that takes no waiting. A line that a full disk refuses stays in the
    /// buffer, and is written with a later one.
    pub(super) fn log(&self, out: &mut Output, cancel: &Cancel) {
        let stdout = io::stdout();
        let ready = poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO);
        if out.is_closed() || ready == Ok(0) {
            return;
        }
        out.record(self).ok();
        if out.is_closed() {
            cancel.ignore_closed_output();
        }
    }
}

impl Record for Event {
    fn view(&self, out: &mut Output) -> io::Result<()> {
        match self {
            Self::Start { dir, interval_s } => out.prose(
                Tone::Plain,
                &format!(
                    "Recording a sample every {}. To read the recording, now or later, run \
                     `netdoc doctor --from {}`.",
                    show::duration(Duration::from_secs_f64(*interval_s)),
                    shell_word(dir)
                ),
            ),
            Self::WriteFailed { time, reason } => {
                out.prose(Tone::Bad, &format!("{time}: {reason}. The recorder keeps trying."))
            }
            Self::FilesRemoved { time, samples } => out.prose(
                Tone::Bad,
                &format!(
                    "{time}: another program removed or changed the recording's files, which held {}.",
                    show::plural(*samples, "sample")
                ),
            ),
            Self::Incomplete { time, not_examined } => {
                out.prose(Tone::Warn, &format!("{time}: the recording is incomplete: netdoc cannot examine {}.", NotExamined::list(not_examined)))
            }
            Self::Summary(totals) => totals.view(out),
        }
    }
}

impl Totals {
    pub(super) fn is_complete(self) -> bool {
        self.lost_samples == 0 && self.removed_samples == 0
    }

    fn view(self, out: &mut Output) -> io::Result<()> {
        let samples = |count| show::plural(count, "sample");
        let sentences = [
            Some(format!(
                "Recorded {} ({} on disk).",
                samples(self.samples),
                show::bytes(self.written_bytes)
            )),
            (self.lost_samples > 0)
                .then(|| format!("{} could not be written.", samples(self.lost_samples))),
            (self.removed_samples > 0)
                .then(|| format!("Another program removed {}.", samples(self.removed_samples))),
        ];
        let tone = if self.is_complete() { Tone::Strong } else { Tone::Warn };
        out.prose(tone, &sentences.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}
