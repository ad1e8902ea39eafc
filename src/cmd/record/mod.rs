mod folder;

use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use netdoc_core::evidence::window::Window;
use netdoc_core::store::recording::{Sample, Span};
use netdoc_core::util::text::shell_word;
use netdoc_core::util::units::{self, ValueError, seconds, show};
use netdoc_linux::collect::{self, Plan, Sampler};
use schemars::JsonSchema;
use serde::Serialize;

use self::folder::Folder;
use super::prelude::*;
use crate::cmd::flags::values::positive_duration;
use crate::cmd::sampling::{self, ScopeArgs};
use crate::render::{Output, Record, Tone, time};

/// A larger difference between the wall clock and the uptime is a step of the clock.
pub(super) const CLOCK_STEP: Duration = Duration::from_millis(500);
/// A sample on a busy machine may be this much later before it counts as a pause.
const ALLOWED_DELAY: Duration = Duration::from_secs(1);

/// Record what doctor reads, to find out later what happened
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc record --dir /var/lib/netdoc                until Ctrl-C
  netdoc record --dir rec --all-netns --for 12h      with every container
  netdoc doctor --from rec                           when each fault began and ended
  netdoc doctor --from rec --at 03:12                the full report for that minute

A recording holds the raw evidence, so a later release of netdoc can diagnose it
with newer rules. The files contain addresses and process names, but no packet
payloads. Only their owner can read them.")]
pub(crate) struct Args {
    /// The folder to write to; it is created if it does not exist
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
    /// The time between two samples
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = positive_duration)]
    interval: Duration,
    /// Stop after this long
    #[arg(long = "for", value_name = "TIME", value_parser = positive_duration)]
    duration: Option<Duration>,
    /// Delete the recorder's own files when they are older than this
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = positive_duration)]
    keep: Duration,
    /// Delete the oldest files when the recording is larger than this
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = folder_size)]
    max_size: u64,
    #[command(flatten)]
    scope: ScopeArgs,
}

fn folder_size(text: &str) -> Result<u64, ValueError> {
    Some(units::bytes(text)?)
        .filter(|bytes| *bytes >= 16_000)
        .ok_or_else(|| ValueError::new("it must be at least 16kB", "200MB"))
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
enum Event {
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
    /// The last record.
    Summary {
        /// How many samples were written.
        samples: u64,
        /// How many samples could not be written.
        lost_samples: u64,
        /// The size of the written samples, in bytes.
        written_bytes: u64,
    },
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Host;
    const RESOLVER: Resolver = Resolver::Unused;
    const SCHEMA: Schema = Some(|shapes| _ = shapes.record::<Event>());

    fn output_kind(&self) -> OutputKind {
        OutputKind::Stream
    }

    fn run(&self, context: &Context, out: &mut Output) -> Outcome {
        let interval = self.duration.map_or(self.interval, |whole| whole.min(self.interval));
        let mut sampler = Sampler::new(Plan {
            interval,
            scope: self.scope.scope()?,
            saves_cpu: true,
            ..Plan::default()
        });
        let mut folder = Folder::lock(&self.dir, self.keep, self.max_size)?;
        let (cancel, began) = (context.signals.cancel_on_interrupt()?, Instant::now());
        out.record(&Event::Start {
            dir: self.dir.display().to_string(),
            interval_s: seconds(interval),
        })?;
        let (mut clock, run) = (Clock::default(), fastrand::u64(..));
        let (mut kept, mut lost_samples, mut written_bytes, mut is_failing) = (0, 0, 0, false);
        while self.duration.is_none_or(|whole| began.elapsed() + interval / 2 <= whole) {
            let capture = sampling::live_capture(context, &mut sampler, Some(&cancel), |_| {
                ControlFlow::Continue(())
            })?;
            // A sample that was cut short is too brief to judge.
            if cancel.is_requested() {
                break;
            }
            let Some(span) = clock.span_of(&capture.window, interval) else {
                folder.end_file();
                sampler.continue_from(capture);
                continue;
            };
            let sample = Sample { span, run, capture };
            match folder.append(&sample) {
                Ok(bytes) => {
                    (kept, written_bytes, is_failing) = (kept + 1, written_bytes + bytes, false)
                }
                Err(error) => {
                    lost_samples += 1;
                    if !std::mem::replace(&mut is_failing, true) {
                        let reason =
                            netdoc_linux::Error::of_io("write a sample", &error).to_string();
                        out.record(&Event::WriteFailed {
                            time: time::rfc3339(Timestamp::now()),
                            reason,
                        })?;
                    }
                }
            }
            sampler.continue_from(sample.capture);
        }
        out.record(&Event::Summary { samples: kept, lost_samples, written_bytes })?;
        Ok(if lost_samples == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

#[derive(Default)]
struct Clock {
    /// The end of the last sample.
    end_us: Option<i64>,
    cpu_time: Duration,
}

impl Clock {
    /// Returns None if the clock was changed or the recorder was paused. That time becomes a gap.
    fn span_of(&mut self, window: &Window, interval: Duration) -> Option<Span> {
        let (uptime_now, wall_now) = (collect::uptime()?, Timestamp::now());
        let counted_at = window.now.uptime?;
        let length = counted_at.checked_sub(window.earlier.as_ref()?.uptime?)?;
        let end_us =
            wall_now.checked_sub(uptime_now.saturating_sub(counted_at)).ok()?.as_microsecond();
        let expected_start_us = end_us - i64::try_from(length.as_micros()).ok()?;
        let start_us = self.end_us.replace(end_us).unwrap_or(expected_start_us);
        let worked = collect::cpu_time()
            .saturating_sub(std::mem::replace(&mut self.cpu_time, collect::cpu_time()));
        let was_paused = length > interval.saturating_mul(2) + ALLOWED_DELAY + 3 * worked;
        let has_stepped = u128::from(start_us.abs_diff(expected_start_us)) > CLOCK_STEP.as_micros();
        (!was_paused && !has_stepped).then_some(Span { start_us, end_us })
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
            Self::Summary { samples, lost_samples, written_bytes } => {
                let lost = (*lost_samples > 0).then(|| {
                    format!(" {} could not be written.", show::plural(*lost_samples, "sample"))
                });
                let tone = if lost.is_some() { Tone::Warn } else { Tone::Strong };
                out.prose(
                    tone,
                    &format!(
                        "Recorded {} ({} on disk).{}",
                        show::plural(*samples, "sample"),
                        show::bytes(*written_bytes),
                        lost.unwrap_or_default()
                    ),
                )
            }
        }
    }
}
