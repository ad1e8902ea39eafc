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

/// Check a load test's figures, and what more cores can give
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc capacity --concurrency 100 --latency 10ms     Gives the throughput
  netdoc capacity --concurrency 100 --latency 10ms --throughput 97
  netdoc capacity --serial 5% --cores 32
  netdoc capacity --fit 1=145551,2=249293,4=543061")]
pub(crate) struct Args {
    /// Requests in flight, or busy connections
    #[arg(long, value_name = "N", value_parser = positive_count)]
    concurrency: Option<u64>,
    /// Requests a second
    #[arg(long, value_name = "RATE", value_parser = units::per_second)]
    throughput: Option<f64>,
    /// The mean time of a request, such as 10ms
    #[arg(long, value_name = "TIME", value_parser = latency_s)]
    latency: Option<f64>,
    /// The share of the work that cannot run in parallel
    #[arg(long, value_name = "PCT", conflicts_with_all = ["concurrency", "throughput", "latency", "fit"])]
    serial: Option<Percent>,
    /// Fit that share to throughputs measured on several numbers of cores
    #[arg(long, value_name = "CORES=RATE", value_delimiter = ',', value_parser = point, conflicts_with_all = ["concurrency", "throughput", "latency"])]
    fit: Vec<(f64, f64)>,
    /// Give the speedup on this many cores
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
        ValueError::new("it needs cores, = and a rate with no commas in it", "1=145551,2=249293")
    })?;
    Ok((positive_count(cores)? as f64, units::per_second(rate)?))
}

#[derive(Serialize, JsonSchema)]
struct Flow {
    concurrency: f64,
    throughput_per_s: f64,
    latency_ms: f64,
    /// These three only if all were given.
    consistent: Option<bool>,
    effective_concurrency: Option<f64>,
    reason: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Scaling {
    serial_pct: f64,
    cores: Option<f64>,
    speedup: Option<f64>,
    /// Null if there is no limit. Never less than what was measured.
    max_speedup: Option<f64>,
    /// What each pair of cores costs the other, in the Universal Scalability Law. With 0 this is Amdahl's law.
    coherency_pct: f64,
    /// Null if more cores never make it slower.
    peak_cores: Option<f64>,
    /// The most by which the fit misses a measurement.
    fit_error_pct: Option<f64>,
    good_fit: Option<bool>,
    points: Vec<Point>,
}

#[derive(Serialize, JsonSchema)]
struct Point {
    cores: f64,
    measured_per_s: f64,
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
            let (has_all, reason) = (
                self.concurrency.is_some() && self.throughput.and(self.latency).is_some(),
                little.contradiction(),
            );
            out.report(&Flow {
                concurrency: little.concurrency,
                throughput_per_s: little.per_s,
                latency_ms: little.latency_s * 1000.0,
                consistent: has_all.then_some(reason.is_none()),
                effective_concurrency: has_all.then(|| little.effective_concurrency()),
                reason,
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
        out.prose(
            Tone::Strong,
            &format!("{rate} a second x {latency} ms = {concurrency} in flight"),
        )?;
        let given = show::number(self.concurrency);
        match (&self.reason, self.consistent) {
            (Some(reason), _) => out.prose(
                Tone::Warn,
                &format!("That is not {given}, so these cannot all be true: {reason}."),
            ),
            (None, Some(_)) => out.prose(
                Tone::Good,
                &format!("That is within a quarter of {given}, so all three can be true."),
            ),
            (None, None) => Ok(()),
        }
    }
}

impl Report for Scaling {
    const COMMAND: &'static str = "capacity";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        if let Some(error) = self.fit_error_pct.filter(|_| self.good_fit == Some(false)) {
            let warning = format!(
                "The fit is poor: it misses a measurement by {}%. Do not plan by the figures below. \
                 Measure again, and look for a limit other than the cores.",
                show::number(error)
            );
            out.prose(Tone::Warn, &warning)?;
        }
        let serial = show::number(self.serial_pct);
        let verdict = match (self.peak_cores, self.max_speedup.map(show::number)) {
            (Some(peak), Some(most)) => format!(
                "Throughput peaks at about {} cores, at {most}x, and falls with more. {serial}% of the work is \
                 serial, and each pair of cores costs {}% in coordination (Universal Scalability Law).",
                show::number(peak),
                show::number(self.coherency_pct)
            ),
            (_, Some(most)) => format!("With {serial}% serial, no number of cores passes {most}x."),
            (_, None) => format!("With {serial}% serial, nothing limits the speedup."),
        };
        out.prose(Tone::Strong, &verdict)?;
        if let Some((cores, speedup)) = self.cores.zip(self.speedup) {
            out.prose(
                Tone::Plain,
                &format!("{} cores give {}x.", show::number(cores), show::number(speedup)),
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
        out.prose(Tone::Faint, &format!("The speedup from 1 to {} cores.", show::number(most)))
    }
}
