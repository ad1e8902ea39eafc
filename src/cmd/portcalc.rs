use std::io;
use std::ops::ControlFlow;
use std::time::Duration;

use netdoc_core::finding::Diagnosis;
use netdoc_core::ports::{Budget, Demand, Destination, Pool, TIME_WAIT};
use netdoc_core::rules::{self, Topic};
use netdoc_core::units::{self, PortRange, PortSet, seconds, show};
use netdoc_linux::collect::{Plan, Sampler};
use serde::Serialize;

use super::Outcome;
use super::shared::captures;
use super::shared::judging::FailOn;
use super::shared::values::{positive_count, positive_duration};
use crate::render::{Cell, Column, Listing, Output, Report, Tone};
use crate::render::{Metrics, remark};

const DESTINATIONS_SHOWN: usize = 10;

/// Work out how many new connections a second the local ports allow
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc portcalc                               This host, and what it uses now
  netdoc portcalc --range 10000-60000 --tw 60   Arithmetic only
  netdoc portcalc --clients 12 --rate 20k       Does it fit? What would make it?")]
pub(crate) struct Args {
    /// The local port range, both ends included; with it nothing is read from the host
    #[arg(long, value_name = "LOW-HIGH")]
    range: Option<PortRange>,
    /// How long a closed connection keeps its port [default: 60s, as in Linux]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    tw: Option<Duration>,
    /// Ports that are never handed out, such as 8080,30000-32767
    #[arg(long, value_name = "PORTS")]
    reserved: Option<PortSet>,
    /// Client machines
    #[arg(long, value_name = "N", default_value = "1", value_parser = positive_count)]
    clients: u64,
    /// Source addresses on each client
    #[arg(long, value_name = "N", default_value = "1", value_parser = positive_count)]
    source_ips: u64,
    /// Different addresses or ports that they connect to
    #[arg(long, value_name = "N", default_value = "1", value_parser = positive_count)]
    destinations: u64,
    /// How long each connection stays open
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = units::duration)]
    hold: Duration,
    /// The new connections a second that you want, over all clients
    #[arg(long, value_parser = units::per_second)]
    rate: Option<f64>,
    /// Read a paste, a snapshot or an unpacked sosreport in place of this host; - is stdin
    #[arg(long, value_name = "FILE|DIR", conflicts_with = "range")]
    from: Option<std::path::PathBuf>,
    #[command(flatten)]
    fail_on: FailOn,
}

#[derive(Serialize)]
struct Portcalc {
    range_low: u16,
    range_high: u16,
    reserved_ports: u32,
    bound_ports: u32,
    ports: u32,
    time_wait_s: f64,
    /// If `tcp_tw_reuse` ends TIME_WAIT early.
    reuse_after_s: Option<f64>,
    hold_s: f64,
    per_destination_per_s: f64,
    total_per_s: f64,
    #[serde(flatten)]
    demand: Option<Demand>,
    #[serde(flatten)]
    live: Option<Live>,
    #[serde(flatten)]
    diagnosis: Diagnosis,
    #[serde(skip)]
    budget: Budget,
}

#[derive(Serialize)]
struct Live {
    tcp_tw_reuse: u8,
    /// Unknown if the sockets could not be listed; `skipped` says why.
    destinations: Option<Vec<Destination>>,
}

pub(super) fn run(args: &Args, out: &mut Output) -> Outcome {
    let (base, live, mut diagnosis) = if let Some(range) = args.range {
        let reserved = args.reserved.as_ref().map_or(0, |ports| ports.count_within(range));
        (Budget { reserved, ..Budget::new(range) }, None, Diagnosis::default())
    } else {
        let window = match &args.from {
            Some(path) => {
                captures::read(path)
                    .inspect(|capture| capture.notes.iter().for_each(|note| remark(note)))?
                    .window
            }
            None => Sampler::new(Plan::default()).window(None, |_| ControlFlow::Continue(())),
        };
        let pool = Pool::of(&window.now)
            .map_err(|missing| anyhow::anyhow!("{missing}. Give the range with --range"))?;
        let live = Live {
            tcp_tw_reuse: pool.reuse_mode,
            destinations: pool.destinations(&window.now).ok(),
        };
        let pool = args.reserved.clone().into_iter().fold(pool, Pool::reserving);
        (pool.budget(), Some(live), rules::diagnose(&window, Some(Topic::Ports)))
    };
    let budget = Budget {
        time_wait: args.tw.unwrap_or(TIME_WAIT),
        // A time that was asked for is taken at its word.
        reuse_after: base.reuse_after.filter(|_| args.tw.is_none()),
        hold: args.hold,
        clients: args.clients,
        source_ips: args.source_ips,
        destinations: args.destinations,
        ..base
    };
    let demand = args.rate.map(|rate| budget.demand(rate));
    diagnosis.findings.extend(demand.as_ref().and_then(|demand| budget.shortfall(demand)));
    diagnosis.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    let report = Portcalc {
        range_low: budget.range.low(),
        range_high: budget.range.high(),
        reserved_ports: budget.reserved,
        bound_ports: budget.bound,
        ports: budget.ports(),
        time_wait_s: seconds(budget.time_wait),
        reuse_after_s: budget.reuse_after.map(seconds),
        hold_s: seconds(budget.hold),
        per_destination_per_s: budget.per_destination_per_s(),
        total_per_s: budget.total_per_s(),
        demand,
        live,
        diagnosis,
        budget,
    };
    out.report(&report)?;
    if let (Some(_), 0, true) = (&args.reserved, report.reserved_ports, out.is_table()) {
        out.prose(
            Tone::Warn,
            "No port of --reserved lies in the range. It takes ports, not a count.",
        )?;
    }
    Ok(args.fail_on.status(&report.diagnosis.findings))
}

impl Portcalc {
    fn arithmetic(&self) -> Vec<[String; 3]> {
        let budget = &self.budget;
        let (ports, each) = (show::count(self.ports), show::number(self.per_destination_per_s));
        let less = |count: u32, what: &str| {
            if count > 0 { format!(" - {} {what}", show::count(count)) } else { String::new() }
        };
        let range = format!(
            "{} - {} + 1{}{}",
            self.range_high,
            self.range_low,
            less(budget.reserved, "reserved"),
            less(budget.bound, "bound")
        );
        let wait = match budget.reuse_after {
            Some(after) => format!("{} until reuse", show::duration(after)),
            None => format!("{} in TIME_WAIT", show::duration(budget.time_wait)),
        };
        let cycle = if budget.hold.is_zero() {
            wait
        } else {
            format!("({} open + {wait})", show::duration(budget.hold))
        };
        let mut rows = vec![
            ["Ports".into(), range, format!("= {ports}")],
            ["Each destination".into(), format!("{ports} / {cycle}"), format!("= {each} a second")],
        ];
        let factors = [
            (budget.clients, "client"),
            (budget.source_ips, "source IP"),
            (budget.destinations, "destination"),
        ];
        let factors: Vec<String> = factors
            .iter()
            .filter(|(count, _)| *count > 1)
            .map(|&(count, noun)| show::plural(count, noun))
            .collect();
        if !factors.is_empty() {
            rows.push([
                "In all".into(),
                format!("{each} x {}", factors.join(" x ")),
                format!("= {} a second", show::number(self.total_per_s)),
            ]);
        }
        rows.extend(self.demand.iter().map(|demand| {
            let sum = format!(
                "{} a second x {}",
                show::number(demand.rate_per_s / budget.pairs()),
                show::duration(budget.cycle())
            );
            ["Each needs".into(), sum, format!("= {} ports", show::count(demand.ports_needed))]
        }));
        rows
    }
}

impl Report for Portcalc {
    const COMMAND: &'static str = "portcalc";

    fn metrics(&self, metrics: &mut Metrics) {
        metrics.add(
            "netdoc_local_ports",
            "The local ports that connect() may choose from.",
            [([], self.ports.into())],
        );
        metrics.add(
            "netdoc_port_ceiling_per_second",
            "The most new connections a second toward one destination.",
            [([], self.per_destination_per_s)],
        );
        if let Some(Live { destinations, .. }) = &self.live {
            let fullest = destinations
                .as_ref()
                .map(|all| ([], all.first().map_or(0.0, |fullest| fullest.used_pct / 100.0)));
            metrics.add(
                "netdoc_fullest_destination_ports_ratio",
                "The share of the ports in use toward the fullest destination.",
                fullest,
            );
            metrics.diagnosis(&self.diagnosis);
        }
    }

    fn view(&self, out: &mut Output) -> io::Result<()> {
        let (ports, each) =
            (show::plural(self.ports, "port"), show::number(self.per_destination_per_s));
        out.prose(
            Tone::Strong,
            &format!("{ports} allow {each} new connections a second toward one destination."),
        )?;
        out.blank()?;
        out.table(
            [Column::text(""), Column::prose(""), Column::text("")],
            self.arithmetic().into_iter().map(|row| row.map(Cell::new)),
        )?;
        if let Some(demand) = self.demand.as_ref().filter(|demand| demand.fits) {
            let used = show::share(demand.ports_needed as f64 / f64::from(self.ports));
            out.blank()?;
            out.prose(
                Tone::Good,
                &format!(
                    "{} a second fits, with {used} of the ports in use.",
                    show::number(demand.rate_per_s)
                ),
            )?;
        }
        if let Some(live) = &self.live {
            out.blank()?;
            live.view(out)?;
        }
        if !self.diagnosis.findings.is_empty() {
            out.blank()?;
        }
        out.findings(&self.diagnosis.findings)?;
        out.skipped(&self.diagnosis.skipped)
    }
}

impl Live {
    fn view(&self, out: &mut Output) -> io::Result<()> {
        let reuse = match self.tcp_tw_reuse {
            1 => "tcp_tw_reuse is on. Toward a peer without TCP timestamps the wait is still 60s.",
            2 => "tcp_tw_reuse is 2: ports in TIME_WAIT are reused on loopback only.",
            _ => "tcp_tw_reuse is off, or has no TCP timestamps to work with.",
        };
        out.prose(Tone::Plain, reuse)?;
        let Some(destinations) = &self.destinations else { return Ok(()) };
        if destinations.is_empty() {
            return out.prose(Tone::Plain, "No outbound connection uses a port now.");
        }
        out.blank()?;
        let columns = [
            Column::text("DESTINATION"),
            Column::text("SOURCE").folds(1),
            Column::number("USED"),
            Column::number("TIME-WAIT"),
            Column::number("FULL"),
        ];
        let row = |destination: &Destination| {
            let Destination { peer, source, used, time_wait, used_pct, .. } = destination;
            [
                peer.to_string(),
                source.to_string(),
                show::count(*used),
                show::count(*time_wait),
                format!("{used_pct:.1}%"),
            ]
            .map(Cell::new)
        };
        Listing::print(out, columns, destinations.iter().take(DESTINATIONS_SHOWN).map(row))?;
        match destinations.len().saturating_sub(DESTINATIONS_SHOWN) {
            0 => Ok(()),
            more => out.prose(
                Tone::Faint,
                &format!("and {} more; --json lists them", show::count(more as u64)),
            ),
        }
    }
}
