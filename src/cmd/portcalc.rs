use std::io;
use std::process::ExitCode;
use std::time::Duration;

use netdoc_core::ports::{Budget, TIME_WAIT};
use netdoc_core::snapshot::Snapshot;
use netdoc_core::units::{PortRange, PortSet, show};
use netdoc_linux::{collect, procfs};
use serde::Serialize;

use super::Outcome;
use super::shared::values::positive_duration;
use crate::render::time::seconds;
use crate::render::{Cell, Column, Output, Report, Tone};

/// Work out how many new connections a second the local ports allow
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc portcalc                               This host's settings
  netdoc portcalc --range 10000-60000 --tw 60   Any other")]
pub(crate) struct Args {
    /// The local port range, both ends included
    #[arg(long, value_name = "LOW-HIGH")]
    range: Option<PortRange>,
    /// How long a closed connection keeps its port
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    tw: Option<Duration>,
}

#[derive(Serialize)]
struct Portcalc {
    ports: u32,
    time_wait_s: f64,
    per_destination_per_s: f64,
    total_per_s: f64,
    #[serde(skip)]
    budget: Budget,
}

pub(super) fn run(args: &Args, out: &mut Output) -> Outcome {
    let (range, reserved) = if let Some(range) = args.range {
        (range, 0)
    } else {
        let host =
            Snapshot { sysctls: procfs::sysctls(collect::PORT_SYSCTLS), ..Snapshot::default() };
        let range = host.sysctl("net.ipv4.ip_local_port_range")?;
        (
            range,
            host.sysctl::<PortSet>("net.ipv4.ip_local_reserved_ports")
                .unwrap_or_default()
                .count_within(range),
        )
    };
    let budget = Budget { range, reserved, time_wait: args.tw.unwrap_or(TIME_WAIT) };
    let rate = budget.per_destination_per_s();
    out.report(&Portcalc {
        ports: budget.ports(),
        time_wait_s: seconds(budget.time_wait),
        per_destination_per_s: rate,
        total_per_s: rate,
        budget,
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Report for Portcalc {
    const COMMAND: &'static str = "portcalc";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        let Budget { range, reserved, time_wait } = self.budget;
        let (ports, rate) = (show::count(self.ports), show::number(self.per_destination_per_s));
        out.prose(
            Tone::Strong,
            &format!("{ports} ports allow {rate} new connections a second toward one destination."),
        )?;
        out.blank()?;
        let rows = [
            [
                "Ports".into(),
                format!("{} - {} + 1 - {reserved} reserved", range.high(), range.low()),
                format!("= {ports}"),
            ],
            [
                "Each destination".into(),
                format!("{ports} / {}", show::duration(time_wait)),
                format!("= {rate} a second"),
            ],
        ];
        out.table(
            [Column::text(""), Column::prose(""), Column::text("")],
            rows.map(|row| row.map(Cell::new)),
        )
    }
}
