//! Sampling the host once, or round after round, for `doctor` and `drops`.

use std::io;
use std::ops::ControlFlow;
use std::time::Duration;

use jiff::Timestamp;
use netdoc_core::Missing;
use netdoc_core::finding::{Diagnosis, Finding, Severity, Subject};
use netdoc_core::rules::{self, Topic};
use netdoc_core::units::{self, show};
use netdoc_core::window::Window;
use netdoc_linux::collect::{Plan, Sampler};
use netdoc_linux::signals::Interrupts;
use serde::Serialize;

use super::judging::FailOn;
use super::values::positive_count;
use crate::cmd::Outcome;
use crate::failure::Usage;
use crate::render::{Cell, Column, Output, Record, Report, Tone, time};

/// Of a watch's summary, so that a week of it takes no more memory than a minute.
const MOST_SIGHTINGS: usize = 100;

#[derive(Debug, clap::Args)]
pub(crate) struct SamplingArgs {
    /// How long to sample; 0 gives the totals at once
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = units::duration)]
    interval: Duration,
    /// Keep sampling and print what changes, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// Stop watching after this many rounds
    #[arg(short, long, requires = "watch", value_parser = positive_count)]
    count: Option<u64>,
    #[command(flatten)]
    fail_on: FailOn,
}

pub(crate) trait Sampled: Report {
    fn diagnosis(&self) -> &Diagnosis;

    /// A line for one round of a watch, besides its findings.
    fn news(&self) -> Option<String> {
        None
    }
}

impl SamplingArgs {
    pub(crate) fn run<R: Sampled>(
        &self,
        out: &mut Output,
        topic: Option<Topic>,
        idle_timeout: Option<Duration>,
        build: impl Fn(&Window, Diagnosis) -> R,
    ) -> Outcome {
        if self.watch && self.interval.is_zero() {
            return Err(Usage(
                "--watch compares samples, so --interval cannot be 0. Example: --interval 2s"
                    .into(),
            )
            .into());
        }
        let interrupts = self.watch.then(Interrupts::catch).transpose()?;
        let mut sampler =
            Sampler::new(Plan { interval: self.interval, idle_timeout, track_lifetimes: false });
        let mut sample = || -> anyhow::Result<R> {
            let mut window = sampler.window(interrupts.as_ref(), |_| ControlFlow::Continue(()));
            if let (true, Some((_, Err(missing)))) =
                (window.counter("TcpInSegs").is_err(), window.now.sources.first())
            {
                let mounted = std::path::Path::new("/proc/net/snmp").exists();
                anyhow::bail!("{missing}{}", if mounted { "" } else { ". Is /proc mounted?" });
            }
            window.now.impairments =
                netdoc_netem::list().map_err(|error| Missing::new(error.to_string()));
            let report = build(&window, rules::diagnose(&window, topic));
            sampler.continue_from(window);
            Ok(report)
        };
        let Some(interrupts) = &interrupts else {
            let report = sample()?;
            out.report(&report)?;
            return Ok(self.fail_on.status(&report.diagnosis().findings));
        };
        let mut summary = Summary { kind: "summary", command: R::COMMAND, ..Summary::default() };
        while self.count.is_none_or(|count| summary.rounds < count) {
            let report = sample()?;
            // A round that was cut short is too brief to judge.
            if interrupts.caught() {
                break;
            }
            out.record(&summary.round(&report, Timestamp::now()))?;
        }
        out.record(&summary)?;
        Ok(self.fail_on.status_at(summary.worst))
    }
}

#[derive(Serialize, Default)]
struct Summary {
    #[serde(rename = "type")]
    kind: &'static str,
    command: &'static str,
    rounds: u64,
    /// Each at its worst.
    findings: Vec<Sighting>,
    #[serde(skip)]
    worst: Option<Severity>,
    #[serde(skip)]
    previous: Vec<Finding>,
}

#[derive(Serialize)]
struct Sighting {
    #[serde(flatten)]
    finding: Finding,
    first_at: String,
    last_at: String,
    rounds: u64,
}

/// The same fault, though its figures and the connections that show it change.
fn is_same(a: &Finding, b: &Finding) -> bool {
    let culprit = |subject: &Subject| {
        (
            subject.pid,
            subject.interface.clone(),
            subject.peer.map(|peer| peer.ip()),
            subject.local.filter(|_| subject.peer.is_none()),
        )
    };
    a.id == b.id && a.subjects.first().map(culprit) == b.subjects.first().map(culprit)
}

impl Summary {
    fn round<'a, R: Sampled>(&mut self, report: &'a R, at: Timestamp) -> Round<'a, R> {
        let all = &report.diagnosis().findings;
        let current: Vec<Finding> =
            all.iter().filter(|finding| finding.active != Some(false)).cloned().collect();
        let is_news = |finding: &&Finding| {
            let known = self
                .previous
                .iter()
                .any(|old| is_same(old, finding) && old.severity >= finding.severity);
            self.rounds == 0 || !known && finding.active != Some(false)
        };
        let new = all.iter().filter(is_news).collect();
        let mut over = std::mem::replace(&mut self.previous, current);
        over.retain(|old| !self.previous.iter().any(|finding| is_same(old, finding)));
        self.worst = all.iter().map(|finding| finding.severity).max().max(self.worst);
        self.rounds += 1;
        let stamp = time::rfc3339(at);
        for finding in &self.previous {
            if let Some(sighting) =
                self.findings.iter_mut().find(|seen| is_same(&seen.finding, finding))
            {
                (sighting.last_at, sighting.rounds) = (stamp.clone(), sighting.rounds + 1);
                if finding.severity > sighting.finding.severity {
                    sighting.finding = finding.clone();
                }
            } else if self.findings.len() < MOST_SIGHTINGS {
                self.findings.push(Sighting {
                    finding: finding.clone(),
                    first_at: stamp.clone(),
                    last_at: stamp.clone(),
                    rounds: 1,
                });
            }
        }
        self.findings.sort_by_key(|sighting| std::cmp::Reverse(sighting.finding.severity));
        Round {
            kind: "sample",
            command: R::COMMAND,
            at: stamp,
            report,
            time: at,
            first: self.rounds == 1,
            new,
            over,
        }
    }
}

#[derive(Serialize)]
struct Round<'a, R> {
    #[serde(rename = "type")]
    kind: &'static str,
    command: &'static str,
    at: String,
    #[serde(flatten)]
    report: &'a R,
    #[serde(skip)]
    time: Timestamp,
    #[serde(skip)]
    first: bool,
    #[serde(skip)]
    new: Vec<&'a Finding>,
    #[serde(skip)]
    over: Vec<Finding>,
}

impl<R: Sampled> Record for Round<'_, R> {
    fn view(&self, out: &mut Output) -> io::Result<()> {
        let stamp = time::line_start(self.time);
        if self.first {
            out.hanging(
                (Tone::Faint, &stamp),
                Tone::Plain,
                "Watching. Only changes are printed; Ctrl-C ends it.",
            )?;
            out.skipped(&self.report.diagnosis().skipped)?;
        }
        self.report
            .news()
            .iter()
            .try_for_each(|news| out.hanging((Tone::Faint, &stamp), Tone::Plain, news))?;
        for finding in &self.over {
            out.hanging(
                (Tone::Faint, &stamp),
                Tone::Good,
                &format!("over: {} [{}]", finding.title, finding.id),
            )?;
        }
        if !self.new.is_empty() && !self.first {
            out.line(&[(Tone::Faint, &stamp), (Tone::Strong, "new:")])?;
        }
        out.findings(self.new.iter().copied())
    }
}

impl Record for Summary {
    fn view(&self, out: &mut Output) -> io::Result<()> {
        out.blank()?;
        let rounds = show::plural(self.rounds, "round");
        if self.findings.is_empty() {
            return out.prose(Tone::Good, &format!("No fault was active in {rounds}."));
        }
        out.prose(Tone::Strong, &format!("Active during {rounds}:"))?;
        let row = |Sighting { finding, rounds, .. }: &Sighting| {
            [
                Cell::new(finding.severity.name()).tone(Tone::of(finding.severity)),
                Cell::new(show::count(*rounds)),
                Cell::new(&finding.title),
            ]
        };
        out.table(
            [Column::text("SEVERITY"), Column::number("ROUNDS"), Column::prose("FINDING")],
            self.findings.iter().map(row),
        )
    }
}
