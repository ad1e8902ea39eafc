//! The records of `load`, and how people see them.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use netdoc_core::analysis::load::{self, Limit, Verdict};
use netdoc_core::finding::Finding;
use netdoc_core::util::units::{milliseconds, seconds, show};
use netdoc_probe::load::{Run, Tally};
use schemars::JsonSchema;
use serde::Serialize;

use crate::render::{Cell, Column, Output, Record, Tone};

const BAR_COLUMNS: f64 = 12.0;

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(super) enum Entry<'a> {
    Listening {
        local: SocketAddr,
    },
    Progress {
        #[serde(flatten)]
        counts: Counts<'a>,
    },
    Step {
        #[serde(flatten)]
        step: &'a Step,
    },
    Summary {
        #[serde(flatten)]
        figures: Figures<'a>,
        processes: usize,
        findings: Vec<Finding>,
        #[serde(flatten)]
        ladder: Option<Ladder>,
    },
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Counts<'a> {
    elapsed_s: f64,
    connected: u64,
    open: u64,
    /// Every response, whatever its status.
    requests: u64,
    /// Without the responses whose status is 400 or more.
    throughput_per_s: f64,
    errors: &'a BTreeMap<String, u64>,
    statuses: &'a BTreeMap<u16, u64>,
    /// Kept-alive connections that the server closed.
    reopened: u64,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Figures<'a> {
    verdict: Option<Verdict>,
    #[serde(flatten)]
    counts: Counts<'a>,
    latency_p50_ms: Option<f64>,
    latency_p90_ms: Option<f64>,
    latency_p99_ms: Option<f64>,
    latency_max_ms: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Step {
    connections: u32,
    requests: u64,
    throughput_per_s: f64,
    latency_p50_ms: Option<f64>,
    latency_p99_ms: Option<f64>,
    errors: BTreeMap<String, u64>,
    limit: Option<Limit>,
}

/// The result of `--steps`.
#[derive(Serialize, JsonSchema)]
pub(super) struct Ladder {
    steps: Vec<Step>,
    /// The fewest connections with 90% of the best throughput. Null if it still rises at the last step.
    knee_connections: Option<u32>,
}

impl<'a> Counts<'a> {
    pub(super) fn new(elapsed: Duration, tally: &'a Tally) -> Self {
        Self {
            elapsed_s: seconds(elapsed),
            connected: tally.connected,
            open: tally.open,
            requests: tally.requests,
            throughput_per_s: tally.throughput_per_s(elapsed),
            errors: &tally.errors,
            statuses: &tally.statuses,
            reopened: tally.reopened,
        }
    }
}

impl<'a> Figures<'a> {
    pub(super) fn new(elapsed: Duration, tally: &'a Tally, verdict: Option<Verdict>) -> Self {
        let [latency_p50_ms, latency_p90_ms, latency_p99_ms, latency_max_ms] =
            [50.0, 90.0, 99.0, 100.0].map(|rank| tally.latency_at(rank).map(milliseconds));
        let counts = Counts::new(elapsed, tally);
        Self { verdict, counts, latency_p50_ms, latency_p90_ms, latency_p99_ms, latency_max_ms }
    }

    fn view_speed(&self, out: &mut Output) -> io::Result<()> {
        let Counts { connected, requests, elapsed_s, throughput_per_s, statuses, .. } = self.counts;
        let text = format!(
            "{} and {} in {} s: {} {}a second",
            show::plural(connected, "connection"),
            show::plural(requests, "request"),
            show::number(elapsed_s),
            show::number(throughput_per_s),
            if statuses.keys().any(|status| *status >= 400) { "successes " } else { "" }
        );
        out.prose(Tone::Strong, &text)?;
        let latencies = [
            ("p50", self.latency_p50_ms),
            ("p90", self.latency_p90_ms),
            ("p99", self.latency_p99_ms),
            ("max", self.latency_max_ms),
        ];
        let latencies =
            latencies.iter().filter_map(|(name, ms)| Some(format!("{name} {:.3}", (*ms)?)));
        labelled(out, "latency ms: ", Tone::Plain, &latencies.collect::<Vec<_>>().join("  "))
    }

    fn view_outcomes(&self, out: &mut Output) -> io::Result<()> {
        let Counts { statuses, errors, reopened, .. } = self.counts;
        let each =
            statuses.iter().map(|(status, count)| format!("{} with {status}", show::count(*count)));
        labelled(out, "statuses: ", Tone::Plain, &each.collect::<Vec<_>>().join(", "))?;
        let each = errors.iter().map(|(cause, count)| format!("{} {cause}", show::count(*count)));
        labelled(out, "errors: ", Tone::Bad, &each.collect::<Vec<_>>().join(", "))?;
        let redirects = !statuses.is_empty()
            && statuses.keys().all(|status| (300..400).contains(status) && *status != 304);
        let notes = [
            (reopened > 0).then(|| format!("The server closed {} between requests, and netdoc connected again.", show::plural(reopened, "connection"))),
            redirects.then(|| "Every response is a redirect. netdoc does not follow it, so this measures only the redirect.".into()),
        ];
        out.notes(&notes.into_iter().flatten().collect::<Vec<_>>())
    }
}

fn labelled(out: &mut Output, label: &str, tone: Tone, text: &str) -> io::Result<()> {
    if text.is_empty() { Ok(()) } else { out.hanging((Tone::Plain, label), tone, text) }
}

impl Step {
    pub(super) fn new(connections: u32, run: &Run, verdict: Option<&Verdict>) -> Self {
        Self {
            connections,
            requests: run.tally.requests,
            throughput_per_s: run.tally.throughput_per_s(run.elapsed),
            latency_p50_ms: run.tally.latency_at(50.0).map(milliseconds),
            latency_p99_ms: run.tally.latency_at(99.0).map(milliseconds),
            errors: run.tally.errors.clone(),
            limit: verdict.map(|verdict| verdict.limit),
        }
    }
}

impl Ladder {
    pub(super) fn of(steps: Vec<Step>) -> Option<Self> {
        let points: Vec<_> = steps.iter().map(|it| (it.connections, it.throughput_per_s)).collect();
        (!steps.is_empty()).then(|| Self { steps, knee_connections: load::knee(&points) })
    }

    fn view(&self, out: &mut Output) -> io::Result<()> {
        let bar = |step: &Step, figure: fn(&Step) -> f64| {
            let share =
                figure(step) / self.steps.iter().map(figure).fold(f64::MIN_POSITIVE, f64::max);
            let columns = (0..).take_while(|column| f64::from(*column) < share * BAR_COLUMNS);
            Cell::new("#".repeat(columns.count())).tone(Tone::Faint)
        };
        let row = |step: &Step| {
            [
                Cell::new(show::count(step.connections)),
                Cell::new(show::number(step.throughput_per_s)),
                bar(step, |step| step.throughput_per_s),
                Cell::maybe(step.latency_p50_ms.map(show::number)),
                bar(step, |step| step.latency_p50_ms.unwrap_or(0.0)),
                Cell::maybe(step.latency_p99_ms.map(show::number)),
                Cell::new(show::count(step.errors.values().sum::<u64>())),
            ]
        };
        let [connections, throughput, p50, p99, errors] =
            ["CONNECTIONS", "A SECOND", "P50 MS", "P99 MS", "ERRORS"].map(Column::number);
        let columns =
            [connections, throughput, Column::text(" "), p50, Column::text(" "), p99, errors];
        out.table(columns, self.steps.iter().map(row))?;
        let knee = match self.knee_connections {
            Some(knee) => format!(
                "The knee is at {}: the later steps add less than 10% of throughput.",
                show::plural(knee, "connection")
            ),
            None if self.steps.len() > 1
                && self.steps.iter().all(|step| step.throughput_per_s > 0.0) =>
            {
                "There is no knee yet: throughput still rises at the last step.".into()
            }
            None => "These steps are too few to show a knee.".into(),
        };
        out.blank()?;
        out.prose(Tone::Strong, &knee)
    }
}

impl Record for Entry<'_> {
    fn view(&self, out: &mut Output) -> io::Result<()> {
        match self {
            Self::Listening { local } => out.prose(
                Tone::Plain,
                &format!(
                    "Echoing on {local}. At the other end: `netdoc load HOST:{}`",
                    local.port()
                ),
            ),
            Self::Progress { .. } | Self::Step { .. } => Ok(()),
            Self::Summary { figures, findings, ladder, .. } => {
                if let Some(verdict) = &figures.verdict {
                    let last = ladder.as_ref().and_then(|ladder| ladder.steps.last());
                    let at = last.map(|step| {
                        format!("At {}: ", show::plural(step.connections, "connection"))
                    });
                    out.prose(Tone::Strong, &(at.unwrap_or_default() + &verdict.text))?;
                    out.blank()?;
                }
                out.findings(findings)?;
                match ladder {
                    Some(ladder) => ladder.view(out)?,
                    None => figures.view_speed(out)?,
                }
                figures.view_outcomes(out)
            }
        }
    }
}
