//! `keepalive --measure`: its report, and its progress line.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use netdoc_core::analysis::check::connect_words;
use netdoc_core::analysis::idle::{EndedBy, Failure, IdleLimit};
use netdoc_core::evidence::check::Ending;
use netdoc_core::evidence::idle::{self, IdleTrials, Trial};
use netdoc_core::finding::Place::Examined;
use netdoc_core::finding::{Runnable, ShellCommand, Text};
use netdoc_core::util::units::{self, ValueError, seconds, show};
use netdoc_core::{look, text};
use netdoc_linux::{procfs, site};
use netdoc_probe::{Family, Source, Target, secrets};
use schemars::JsonSchema;
use serde::Serialize;

use crate::cmd::flags::values::host_and_port;
use crate::cmd::prelude::*;
use crate::render::{Cell, Column, Listing, Output, Progress, Report, Tone};

const USUAL_LENGTH: Duration = Duration::from_mins(20);
const LONGEST: Duration = Duration::from_hours(7 * 24);

pub(super) fn length(text: &str) -> Result<Duration, ValueError> {
    Some(units::duration(text)?)
        .filter(|length| (Duration::from_secs(1)..=LONGEST).contains(length))
        .ok_or_else(|| ValueError::new("it must be from 1s to 7d", "20m"))
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct Measured {
    /// The host and the port, as they were given.
    target: String,
    /// The address and the port that netdoc connected to.
    address: String,
    /// The longest idle time that a connection survived, in seconds. Null if none did.
    survived_idle_s: Option<f64>,
    /// The shortest idle time that a connection did not survive, in seconds. Null if none was lost
    /// because it was idle.
    lost_idle_s: Option<f64>,
    /// What ended that connection: `path` if it was forgotten, and `server` if a FIN or a reset
    /// arrived while it was idle. Null if `lost_idle_s` is null.
    ended_by: Option<&'static str>,
    /// A value for both `TCP_KEEPIDLE` and `TCP_KEEPINTVL` that would survive, in seconds. Null if
    /// TCP keepalive is not known to help.
    suggested_keepalive_s: Option<f64>,
    /// True if a signal ended the run early.
    interrupted: bool,
    /// Why the idle timeout is unknown: `connect-failed`, `not-accepted`, `never-idle`,
    /// `inconclusive` or `interrupted`. Null if there is a result.
    error: Option<&'static str>,
    /// The result in words. The wording may change.
    verdict: String,
    /// The test connections, the shortest first.
    trials: Vec<TrialRow>,
    /// What to do, one suggestion per item. Commands are in backticks.
    fix: Vec<Text>,
    /// The commands in `fix`, in the same order.
    commands: Vec<Runnable>,
    /// Sentences about what the measurement does not show.
    caveats: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct TrialRow {
    /// How long the connection was meant to stay idle, in seconds.
    planned_idle_s: f64,
    /// How long it had been idle at its probe, or when it was closed, in seconds. Null if neither
    /// happened.
    idle_s: Option<f64>,
    /// `survived`, `no-answer`, `reset-at-probe`, `closed`, `reset-while-idle`, `unconfirmed`,
    /// `never-idle`, `not-accepted` or `untested`.
    result: &'static str,
    #[serde(skip)]
    words: (&'static str, Option<Tone>),
}

pub(super) fn run(
    typed: &str,
    length: Option<Duration>,
    context: &Context,
    out: &mut Output,
) -> Outcome {
    // The error about a wrong form repeats the argument.
    let typed = &secrets::typed::shown(typed);
    let (host, port) = host_and_port(typed)?;
    let to = Target::resolve(host, Family::Any, &Source::Any)?.at_port(port);
    let length = length.unwrap_or(USUAL_LENGTH);
    let cancel = context.signals.cancel_on_interrupt()?;
    let progress = Progress::bar(length.as_secs());
    let measured = netdoc_probe::idle::measure(to, length, &cancel, move |elapsed, so_far| {
        progress.advance(elapsed.as_secs(), || progress_words(elapsed, length, so_far));
    })?;
    let mut report = match measured {
        Ok(trials) => Measured::of_trials(typed, &trials),
        Err(ending) => Measured::of_failed_connect(typed, to, &ending),
    };
    report.fix.iter_mut().for_each(|fix| fix.locate(&site::current()));
    let commands = report.fix.iter().flat_map(Text::commands).filter_map(ShellCommand::runnable);
    let report = Measured {
        target: typed.clone(),
        address: to.to_string(),
        interrupted: cancel.is_requested(),
        commands: commands.collect(),
        ..report
    };
    out.report(&report)?;
    Ok(crate::cmd::succeeded(report.error.is_none()))
}

fn progress_words(elapsed: Duration, length: Duration, so_far: &IdleTrials) -> String {
    let limit = IdleLimit::of(so_far);
    let known = [("survived", limit.survived), ("lost at", limit.lost())].map(|(label, time)| {
        time.map_or(String::new(), |time| format!(", {label} {}", show::duration(time)))
    });
    let left = Duration::from_secs(length.as_secs().saturating_sub(elapsed.as_secs()));
    format!("{} left{}", show::duration(left), known.concat())
}

impl Measured {
    fn of_trials(target: &str, measured: &IdleTrials) -> Self {
        let limit = IdleLimit::of(measured);
        Self {
            survived_idle_s: limit.survived.map(seconds),
            lost_idle_s: limit.lost().map(seconds),
            ended_by: limit.ended_by().map(|by| match by {
                EndedBy::Path => "path",
                EndedBy::Server => "server",
            }),
            suggested_keepalive_s: limit.keepalive().map(seconds),
            error: limit.failure().map(Failure::name),
            verdict: limit.verdict(target),
            trials: measured.trials.iter().map(TrialRow::of).collect(),
            fix: limit.fixes(target, |key| procfs::sysctl(key).ok()?.parse().ok()),
            caveats: limit.caveats(),
            ..Self::default()
        }
    }

    fn of_failed_connect(target: &str, to: SocketAddr, ending: &Ending) -> Self {
        let reason = connect_words(to, ending, netdoc_probe::idle::CONNECT_TIMEOUT);
        Self {
            error: Some("connect-failed"),
            verdict: format!("The idle timeout toward {target} is unknown: {reason}."),
            fix: vec![text!("Find the cause with {}", look!(Examined, "netdoc check {}", target))],
            ..Self::default()
        }
    }
}

impl TrialRow {
    fn of(trial: &Trial) -> Self {
        use idle::Outcome::{
            Closed, NeverIdle, NotAccepted, ResetAtProbe, Silent, Survived, Unconfirmed, Untested,
        };
        let (good, bad) = (Some(Tone::Good), Some(Tone::Bad));
        let (result, words, tone) = match trial.outcome {
            Survived => ("survived", "survived", good),
            Silent => ("no-answer", "lost: its probes got no answer", bad),
            ResetAtProbe => ("reset-at-probe", "lost: its probe got a reset", bad),
            Closed { by_reset: false } => ("closed", "closed before its probe", bad),
            Closed { by_reset: true } => ("reset-while-idle", "reset before its probe", bad),
            Unconfirmed => {
                ("unconfirmed", "failed, but so did a connection that was not idle", None)
            }
            NeverIdle => ("never-idle", "not tested: the server kept sending", None),
            NotAccepted => ("not-accepted", "not tested: not opened, or closed at once", None),
            Untested => ("untested", "no result: the run ended first", None),
        };
        Self {
            planned_idle_s: seconds(trial.planned),
            idle_s: trial.idle.map(seconds),
            result,
            words: (words, tone),
        }
    }

    fn cells(&self) -> [Cell; 3] {
        let time = |seconds: f64| show::duration(Duration::from_secs_f64(seconds));
        [
            Cell::new(time(self.planned_idle_s)),
            Cell::maybe(self.idle_s.map(time)),
            Cell::new(self.words.0).tone(self.words.1.unwrap_or(Tone::Faint)),
        ]
    }
}

impl Report for Measured {
    const COMMAND: &'static str = "keepalive";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        let is_bad = self.error.is_some() || self.ended_by.is_some();
        out.verdict(if is_bad { Tone::Bad } else { Tone::Strong }, &self.verdict)?;
        if !self.trials.is_empty() {
            let columns =
                [Column::number("PLANNED"), Column::number("IDLE FOR"), Column::text("RESULT")];
            Listing::print(out, columns, self.trials.iter().map(TrialRow::cells))?;
            out.blank()?;
        }
        for fix in &self.fix {
            out.hanging((Tone::Good, "    fix: "), Tone::Plain, &fix.printed())?;
        }
        out.blank()?;
        if self.interrupted {
            out.footnote("note", "The run was interrupted, so this is the result so far.")?;
        }
        out.notes(&self.caveats)
    }
}
