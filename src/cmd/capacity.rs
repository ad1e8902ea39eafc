use std::io;
use std::process::ExitCode;

use netdoc_core::analysis::capacity::Little;
use netdoc_core::analysis::scaling::{Fit, Model};
use netdoc_core::util::units::{self, Percent, ValueError, show};
use schemars::JsonSchema;
use serde::Serialize;

use super::prelude::*;
use crate::cmd::flags::values::positive_count;
use crate::failure::Usage;
use crate::render::{Cell, Column, Output, Report, Tone};

const PLOTTED_COLUMNS: u32 = 48;

/// Check that load test figures agree, and predict what cores add
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc capacity --concurrency 100 --latency 10ms     Calculate the throughput
  netdoc capacity --concurrency 100 --latency 10ms --throughput 97
  netdoc capacity --serial 5% --cores 32
  netdoc capacity --fit 1=145551,2=249293,4=543061")]
pub(crate) struct Args {
    /// The number of requests in flight, or of busy connections
    #[arg(long, value_name = "N", value_parser = positive_count)]
    concurrency: Option<u64>,
    /// Requests per second
    #[arg(long, value_name = "RATE", value_parser = units::per_second)]
    throughput: Option<f64>,
    /// The mean time of a request, such as 10ms
    #[arg(long, value_name = "TIME", value_parser = latency_s)]
    latency: Option<f64>,
    /// The share of the work that cannot run in parallel
    #[arg(long, value_name = "PCT", conflicts_with_all = ["concurrency", "throughput", "latency", "fit"])]
    serial: Option<Percent>,
    /// Estimate the serial share from throughputs measured on different numbers of cores
    #[arg(long, value_name = "CORES=RATE", value_delimiter = ',', value_parser = point, conflicts_with_all = ["concurrency", "throughput", "latency"])]
    fit: Vec<(f64, f64)>,
    /// Calculate the speedup on this many cores
    #[arg(long, value_name = "N", value_parser = positive_count, conflicts_with_all = ["concurrency", "throughput", "latency"])]
    cores: Option<u64>,
}

fn latency_s(text: &str) -> Result<f64, ValueError> {
    Some(units::duration_with_unit(text)?.as_secs_f64())
        .filter(|seconds| *seconds > 0.0)
        .ok_or_else(|| ValueError::new("it must be more than 0", "10ms"))
}

fn point(text: &str) -> Result<(f64, f64), ValueError> {
    let (cores, rate) = text.split_once('=').ok_or_else(|| {
        ValueError::new(
            "write each measurement as CORES=RATE, with no commas in the rate",
            "1=145551,2=249293",
        )
    })?;
    Ok((positive_count(cores)? as f64, units::per_second(rate)?))
}

#[derive(Clone, Copy)]
enum Quantity {
    Concurrency,
    Throughput,
    Latency,
}

#[derive(Serialize, JsonSchema)]
struct Flow {
    /// The number of requests in flight, as given or as calculated from the other two values.
    concurrency: f64,
    /// Requests per second, as given or as calculated from the other two values.
    throughput_per_s: f64,
    /// The mean time of a request in milliseconds, as given or as calculated from the other two
    /// values.
    latency_ms: f64,
    /// Whether the three values agree with Little's law, within 25%. Null unless `--concurrency`,
    /// `--throughput` and `--latency` were all given.
    consistent: Option<bool>,
    /// Throughput multiplied by latency: the number of requests that are really in flight. Null
    /// unless `--concurrency`, `--throughput` and `--latency` were all given.
    effective_concurrency: Option<f64>,
    /// The likely reason why the three values disagree. Null if they agree.
    reason: Option<String>,
    /// The value that the user left out, if any.
    #[serde(skip)]
    calculated: Option<Quantity>,
}

#[derive(Serialize, JsonSchema)]
struct Scaling {
    /// The percentage of the work that cannot run in parallel, as given or as fitted.
    serial_pct: f64,
    /// The number of cores that `speedup` is for: `--cores`, or else the highest number in `--fit`.
    /// Null without either flag.
    cores: Option<f64>,
    /// The throughput on `cores` cores, as a multiple of the throughput on one core. Null if
    /// `cores` is null.
    speedup: Option<f64>,
    /// The highest speedup on any number of cores. It is never less than the measured speedup. Null
    /// if there is no limit.
    max_speedup: Option<f64>,
    /// The cost of coordination between each pair of cores, in percent: the coherency term of the
    /// Universal Scalability Law. With 0, the model is Amdahl's law.
    coherency_pct: f64,
    /// The number of cores that gives the highest throughput. Null if more cores never lower the
    /// throughput.
    peak_cores: Option<f64>,
    /// The largest difference between the model and a measurement, in percent. Null without
    /// `--fit`.
    fit_error_pct: Option<f64>,
    /// Whether the model is close enough to the measurements to plan with. Null without `--fit`.
    good_fit: Option<bool>,
    /// The measurements from `--fit`, each with the model's value.
    points: Vec<Point>,
}

#[derive(Serialize, JsonSchema)]
struct Point {
    /// The number of cores in this measurement.
    cores: f64,
    /// The measured throughput, in requests per second.
    measured_per_s: f64,
    /// The throughput that the model predicts, in requests per second.
    fitted_per_s: f64,
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Load;
    const RESOLVER: Resolver = Resolver::Unused;
    const SCHEMA: Schema = Some(|shapes| _ = shapes.report::<Flow>().report::<Scaling>());

    fn run(&self, _: &Context, out: &mut Output) -> Outcome {
        let cores = self.cores.map(|cores| cores as f64);
        if self.serial.is_none() && self.fit.is_empty() {
            let little = Little::complete(
                self.concurrency.map(|count| count as f64),
                self.throughput,
                self.latency,
            )
            .ok_or_else(|| {
                Usage(
                "give two of --concurrency, --throughput and --latency, or else --serial or --fit"
                    .into(),
            )
            })?;
            let calculated = match (self.concurrency, self.throughput, self.latency) {
                (None, ..) => Some(Quantity::Concurrency),
                (_, None, _) => Some(Quantity::Throughput),
                (.., None) => Some(Quantity::Latency),
                _ => None,
            };
            let (has_all, reason) = (calculated.is_none(), little.contradiction());
            out.report(&Flow {
                concurrency: little.concurrency,
                throughput_per_s: little.per_s,
                latency_ms: little.latency_s * 1000.0,
                consistent: has_all.then_some(reason.is_none()),
                effective_concurrency: has_all.then(|| little.effective_concurrency()),
                reason,
                calculated,
            })?;
            return Ok(ExitCode::SUCCESS);
        }
        let fit = Fit::of(&self.fit);
        let given = self.serial.map(|share| Model { serial: share.fraction(), coherency: 0.0 });
        let model = given.or(fit.map(|fit| fit.model)).ok_or_else(|| {
            Usage(
                "--fit needs at least two different numbers of cores. Example: --fit 1=1000,4=3200"
                    .into(),
            )
        })?;
        let cores = cores.or(self.fit.iter().map(|(cores, _)| *cores).reduce(f64::max));
        let one_core = fit.map_or(1.0, |fit| fit.one_core_per_s);
        let point = |&(cores, measured_per_s): &(f64, f64)| Point {
            cores,
            measured_per_s,
            fitted_per_s: one_core * model.speedup(cores),
        };
        let base =
            self.fit.iter().find(|(cores, _)| *cores <= 1.0).map_or(one_core, |(_, per_s)| *per_s);
        let measured_speedup = self.fit.iter().map(|(_, per_s)| per_s / base).fold(0.0, f64::max);
        out.report(&Scaling {
            serial_pct: model.serial * 100.0,
            cores,
            speedup: cores.map(|cores| model.speedup(cores)),
            max_speedup: model.max_speedup().map(|most| most.max(measured_speedup)),
            coherency_pct: model.coherency * 100.0,
            peak_cores: model.peak_cores(),
            fit_error_pct: fit.map(|fit| fit.largest_error * 100.0),
            good_fit: fit.map(Fit::is_good),
            points: self.fit.iter().map(point).collect(),
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Report for Flow {
    const COMMAND: &'static str = "capacity";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        let [concurrency, rate, latency] = [
            self.effective_concurrency.unwrap_or(self.concurrency),
            self.throughput_per_s,
            self.latency_ms,
        ]
        .map(show::number);
        let given = show::number(self.concurrency);
        let verdict = match (&self.reason, self.calculated) {
            (Some(reason), _) => format!("These three figures cannot all be true: {reason}."),
            (_, None) => "These three figures can all be true: they agree within 25%.".into(),
            (_, Some(Quantity::Concurrency)) => format!("The concurrency is {concurrency}."),
            (_, Some(Quantity::Throughput)) => {
                format!("The throughput is {rate} requests per second.")
            }
            (_, Some(Quantity::Latency)) => format!("The mean latency is {latency} ms."),
        };
        out.verdict(if self.reason.is_some() { Tone::Warn } else { Tone::Strong }, &verdict)?;
        let compared = self.consistent.map(|_| format!(" You gave a concurrency of {given}."));
        out.prose(
            Tone::Plain,
            &format!(
                "By Little's law, {rate}/s x {latency} ms = {concurrency} requests in flight.{}",
                compared.unwrap_or_default()
            ),
        )
    }
}

impl Report for Scaling {
    const COMMAND: &'static str = "capacity";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        if let Some(error) = self.fit_error_pct.filter(|_| self.good_fit == Some(false)) {
            let warning = format!(
                "The fit is poor: it differs from a measurement by {}%. Do not plan with the figures \
                 below. Measure again, and look for a limit other than the cores.",
                show::number(error)
            );
            out.prose(Tone::Warn, &warning)?;
        }
        let serial = show::number(self.serial_pct);
        let verdict = match (self.peak_cores, self.max_speedup.map(show::number)) {
            (Some(peak), Some(most)) => format!(
                "Throughput peaks at about {} cores, at {most} times that of one core, and falls \
                 with more cores. {serial}% of the work is serial, and coordination costs {}% for \
                 each pair of cores (Universal Scalability Law).",
                show::number(peak),
                show::number(self.coherency_pct)
            ),
            (_, Some(most)) => format!(
                "{serial}% of the work is serial, so no number of cores gives more than {most} \
                 times the throughput of one core."
            ),
            (_, None) => format!("{serial}% of the work is serial, so the speedup has no limit."),
        };
        out.prose(Tone::Strong, &verdict)?;
        if let Some((cores, speedup)) = self.cores.zip(self.speedup) {
            out.prose(
                Tone::Plain,
                &format!(
                    "{} cores give {} times the throughput of one core.",
                    show::number(cores),
                    show::number(speedup)
                ),
            )?;
        }
        out.blank()?;
        if !self.points.is_empty() {
            let row = |point: &Point| {
                [point.cores, point.measured_per_s, point.fitted_per_s]
                    .map(show::number)
                    .map(Cell::new)
            };
            out.table(
                ["CORES", "MEASURED/S", "FITTED/S"].map(Column::number),
                self.points.iter().map(row),
            )?;
            out.blank()?;
        }
        let most = self.cores.unwrap_or(64.0).max(2.0);
        let model =
            Model { serial: self.serial_pct / 100.0, coherency: self.coherency_pct / 100.0 };
        let cores_at =
            |column| 1.0 + (most - 1.0) * f64::from(column) / f64::from(PLOTTED_COLUMNS - 1);
        let curve: Vec<_> =
            (0..PLOTTED_COLUMNS).map(|column| Some(model.speedup(cores_at(column)))).collect();
        out.plot(&curve, &vec![false; curve.len()], |top| format!("{}x", show::number(top)))?;
        out.prose(
            Tone::Faint,
            &format!("The plot shows the speedup from 1 to {} cores.", show::number(most)),
        )
    }
}
