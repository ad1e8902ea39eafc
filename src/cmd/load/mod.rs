use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::ControlFlow;
use std::time::Duration;

use netdoc_core::evidence::probes::LoadResult;
use netdoc_core::finding::Finding;
use netdoc_core::rules::{self, Evidence};
use netdoc_core::util::units::{self, milliseconds, seconds, show};
use netdoc_linux::collect::{self, Plan, Sampler};
use netdoc_probe::load::{self, Config, Listener, Mode, Run, Tally};
use netdoc_probe::{Source, Target};
use schemars::JsonSchema;
use serde::Serialize;

use super::prelude::*;
use super::succeeded;
use crate::cmd::flags::values::{FamilyArgs, count_between, local_end, positive_duration};
use crate::failure::Usage;
use crate::render::{Output, Progress, Record, Tone};

/// Put a TCP echo load on a path, to prove a predicted ceiling
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc load --listen 7000                        At the far end, then:
  netdoc load 10.0.0.2:7000 --connections 100 --for 10s
  netdoc load 10.0.0.2:7000 --short --rate 2000    Do the ports hold?
  netdoc load 10.0.0.2:7000 --connections 100k --idle --for 1m

Exits 1 if anything failed. Aim it only at what is yours.")]
pub(crate) struct Args {
    /// An echo server, such as netdoc load --listen
    #[arg(value_name = "HOST:PORT", required_unless_present = "listen")]
    target: Option<String>,
    /// Be the echo server
    #[arg(short, long, value_name = "[ADDRESS:]PORT", value_parser = local_end, conflicts_with_all = ["target", "short", "idle", "rate", "source"])]
    listen: Option<(Option<IpAddr>, u16)>,
    /// How many at once
    #[arg(long, value_name = "N", default_value = "10", value_parser = count_between(1_u32, 10_000_000, "100"))]
    connections: u32,
    /// When to stop [default: 10s; for --listen, 1h]
    #[arg(long = "for", value_name = "TIME", value_parser = positive_duration)]
    duration: Option<Duration>,
    /// A new connection for each request
    #[arg(long)]
    short: bool,
    /// Hold the connections and send nothing
    #[arg(long, conflicts_with_all = ["short", "rate"])]
    idle: bool,
    /// Requests a second in all; latency counts from when each was due
    #[arg(long, value_parser = units::per_second)]
    rate: Option<f64>,
    /// Use this many processes, with the file limit as it is [default: as many as it takes]
    #[arg(long, value_name = "N", value_parser = count_between(1_u32, load::MOST_PROCESSES, "4"))]
    processes: Option<u32>,
    /// Spread over these addresses [default: the interface's, if the ports call for it]
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    source: Vec<IpAddr>,
    #[command(flatten)]
    family: FamilyArgs,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Entry<'a> {
    Listening {
        local: SocketAddr,
    },
    Progress {
        #[serde(flatten)]
        counts: Counts<'a>,
    },
    Summary {
        #[serde(flatten)]
        counts: Counts<'a>,
        latency_p50_ms: Option<f64>,
        latency_p90_ms: Option<f64>,
        latency_p99_ms: Option<f64>,
        latency_max_ms: Option<f64>,
        processes: usize,
        findings: Vec<Finding>,
    },
}

#[derive(Serialize, JsonSchema)]
struct Counts<'a> {
    elapsed_s: f64,
    connected: u64,
    open: u64,
    requests: u64,
    throughput_per_s: f64,
    errors: &'a BTreeMap<String, u64>,
}

impl<'a> Counts<'a> {
    fn new(elapsed: Duration, Tally { connected, open, requests, errors, .. }: &'a Tally) -> Self {
        let elapsed_s = seconds(elapsed);
        Self {
            elapsed_s,
            connected: *connected,
            open: *open,
            requests: *requests,
            throughput_per_s: *requests as f64 / elapsed_s,
            errors,
        }
    }
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Load;
    const RESOLVER: Resolver = Resolver::Preferred;
    const SCHEMA: Schema = Some(|shapes| _ = shapes.record::<Entry<'_>>());

    fn output_kind(&self) -> OutputKind {
        OutputKind::Stream
    }

    fn run(&self, context: &Context, out: &mut Output) -> Outcome {
        let cancel_on_interrupt = || context.signals.cancel_on_interrupt();
        let listener =
            self.listen.map(|(address, port)| Listener::bind(address, port)).transpose()?;
        // A server catches signals before it says that it listens. A client waits until it has an address.
        let listener = listener
            .map(|listener| cancel_on_interrupt().map(|cancel| (listener, cancel)))
            .transpose()?;
        listener.iter().try_for_each(|(listener, _)| {
            out.record(&Entry::Listening { local: listener.local })
        })?;
        let (line, to) = (Progress::default(), &mut *out);
        let progress = move |elapsed: Duration, tally: &Tally| {
            if to.is_json() {
                return to.record(&Entry::Progress { counts: Counts::new(elapsed, tally) });
            }
            let errors = show::plural(tally.errors.values().sum::<u64>(), "error");
            line.show(&format!(
                "{} open, {}, {errors}",
                show::count(tally.open),
                show::plural(tally.requests, "request")
            ));
            Ok(())
        };
        let (run, target) = if let Some((listener, cancel)) = listener {
            let duration = self.duration.unwrap_or(Duration::from_hours(1));
            (listener.serve(duration, self.processes, &cancel, progress)?, None)
        } else {
            let config = self.config()?;
            (load::run(&config, &cancel_on_interrupt()?, progress)?, Some(config.to))
        };
        let [latency_p50_ms, latency_p90_ms, latency_p99_ms, latency_max_ms] =
            [50.0, 90.0, 99.0, 100.0].map(|rank| run.tally.latency_at(rank).map(milliseconds));
        let (counts, mut findings) =
            (Counts::new(run.elapsed, &run.tally), self.ceilings(&run, target)?);
        context.adapt(&mut findings);
        out.record(&Entry::Summary {
            counts,
            latency_p50_ms,
            latency_p90_ms,
            latency_p99_ms,
            latency_max_ms,
            processes: run.processes,
            findings,
        })?;
        Ok(succeeded(run.tally.errors.is_empty()))
    }
}

impl Args {
    fn config(&self) -> anyhow::Result<Config> {
        let typed = self.target.as_deref().unwrap_or_default();
        let end = typed
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host, port.parse().ok().filter(|&port| port != 0)?)));
        let (host, port) = end
            .filter(|(host, _)| !host.contains(':') || host.ends_with(']'))
            .ok_or_else(|| {
                Usage(format!(
                    "'{typed}' is not a host and a port. Example: 10.0.0.2:7000 or [fd00::2]:7000"
                ))
            })?;
        Ok(Config {
            to: Target::resolve(
                host,
                self.family.family(),
                &self.source.first().copied().map_or(Source::Any, Source::Address),
            )?
            .at_port(port),
            connections: self.connections,
            mode: if self.short {
                Mode::Short
            } else if self.idle {
                Mode::Idle
            } else {
                Mode::Long
            },
            rate: self.rate,
            duration: self.duration.unwrap_or(Duration::from_secs(10)),
            processes: self.processes,
            sources: self.source.clone(),
        })
    }

    fn ceilings(
        &self,
        Run { tally, processes, .. }: &Run,
        target: Option<SocketAddr>,
    ) -> anyhow::Result<Vec<Finding>> {
        let (met, limit) =
            (|cause| tally.errors.contains_key(cause), load::file_limit(self.processes)?);
        let result = LoadResult {
            connected: tally.connected,
            processes: *processes,
            is_short: self.short,
            file_limit_reached: met(load::OUT_OF_FILES).then_some(limit),
            out_of_ports: met(load::OUT_OF_PORTS).then(collect::settings),
            refused: target.zip(tally.errors.get(load::REFUSED).copied()),
        };
        let evidence = Evidence { load: Some(&result), ..Evidence::default() };
        let mut findings = rules::diagnose(evidence, rules::Command::Load).findings;
        if findings.is_empty() && !tally.errors.is_empty() {
            let window = Sampler::new(Plan::default()).window(None, |_| ControlFlow::Continue(()));
            findings = rules::diagnose(&window, rules::Command::Load).findings;
        }
        Ok(findings)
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
            Self::Progress { .. } => Ok(()),
            Self::Summary {
                counts,
                latency_p50_ms,
                latency_p90_ms,
                latency_p99_ms,
                latency_max_ms,
                findings,
                ..
            } => {
                out.findings(findings)?;
                let (connected, requests) = (
                    show::plural(counts.connected, "connection"),
                    show::plural(counts.requests, "request"),
                );
                out.prose(
                    Tone::Strong,
                    &format!(
                        "{connected} and {requests} in {} s: {} a second",
                        show::number(counts.elapsed_s),
                        show::number(counts.throughput_per_s)
                    ),
                )?;
                let latencies = [
                    ("p50", latency_p50_ms),
                    ("p90", latency_p90_ms),
                    ("p99", latency_p99_ms),
                    ("max", latency_max_ms),
                ];
                let latencies: Vec<String> = latencies
                    .iter()
                    .filter_map(|(name, value)| value.map(|value| format!("{name} {value:.3}")))
                    .collect();
                let errors: Vec<String> = counts
                    .errors
                    .iter()
                    .map(|(cause, count)| format!("{} {cause}", show::count(*count)))
                    .collect();
                let lines = [
                    ("latency ms: ", Tone::Plain, latencies.join("  ")),
                    ("errors: ", Tone::Bad, errors.join(", ")),
                ];
                lines.iter().filter(|(.., text)| !text.is_empty()).try_for_each(
                    |(label, tone, text)| out.hanging((Tone::Plain, label), *tone, text),
                )
            }
        }
    }
}
