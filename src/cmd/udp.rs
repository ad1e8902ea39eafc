use std::io;
use std::net::IpAddr;
use std::time::Duration;

use netdoc_core::units::show;
use netdoc_probe::Target;
use netdoc_probe::udp::{self, Answer, State};
use serde::Serialize;

use super::shared::values::{FamilyArgs, count_between, positive_duration};
use super::{Outcome, succeeded};
use crate::render::time::milliseconds;
use crate::render::{Cell, Column, Output, Report, Tone};

/// Find out whether UDP gets through to a port, without root
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc udp 10.0.0.2 4789
  netdoc udp -W 10s --json db 8125

Exits 0 only if the port is open. Silence is never taken for success.")]
pub(crate) struct Args {
    /// A name or an address
    host: String,
    /// The port to probe
    #[arg(value_parser = count_between(1_u16, 65_535, "53"))]
    port: u16,
    /// How long to wait; an absent host on the local network takes 3 s to show
    #[arg(short = 'W', short_alias = 'w', long, value_name = "TIME", default_value = "4s", value_parser = positive_duration)]
    timeout: Duration,
    #[command(flatten)]
    family: FamilyArgs,
}

#[derive(Serialize)]
struct Udp {
    results: Vec<PortResult>,
}

#[derive(Serialize)]
struct PortResult {
    target: String,
    address: IpAddr,
    port: u16,
    state: &'static str,
    reason: String,
    reported_by: Option<IpAddr>,
    rtt_ms: Option<f64>,
    #[serde(skip)]
    verdict: State,
}

pub(super) fn run(args: &Args, out: &mut Output) -> Outcome {
    let target = Target::resolve(&args.host, args.family.family(), &netdoc_probe::Source::Any)?;
    let to = target.at_port(args.port);
    let answer = netdoc_probe::block_on(udp::probe(to, args.timeout))??;
    let verdict = answer.state(to);
    let (reason, reported_by, rtt) = match answer {
        Answer::Reply { bytes, from, rtt } => {
            (format!("{} from {from}", show::plural(bytes as u64, "byte")), None, Some(rtt))
        }
        Answer::Failed { failure, rtt } => (failure.to_string(), failure.reported_by, rtt),
        Answer::Silence { probes } => (
            format!(
                "neither a reply nor an error came for {} in {}",
                show::plural(probes, "probe"),
                show::duration(args.timeout)
            ),
            None,
            None,
        ),
    };
    let (address, state, rtt_ms) = (target.ip(), verdict.name(), rtt.map(milliseconds));
    let result = PortResult {
        target: target.to_string(),
        address,
        port: args.port,
        state,
        reason,
        reported_by,
        rtt_ms,
        verdict,
    };
    out.report(&Udp { results: vec![result] })?;
    Ok(succeeded(verdict == State::Open))
}

impl Report for Udp {
    const COMMAND: &'static str = "udp";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        let columns = [
            Column::text("TARGET"),
            Column::number("PORT"),
            Column::text("STATE"),
            Column::number("RTT"),
            Column::prose("REASON"),
        ];
        let rows = self.results.iter().map(|result| {
            let tone = match result.verdict {
                State::Open => Tone::Good,
                State::NoAnswer => Tone::Warn,
                _ => Tone::Bad,
            };
            [
                Cell::new(&result.target),
                Cell::new(result.port.to_string()),
                Cell::new(result.state).tone(tone),
                Cell::maybe(result.rtt_ms.map(|rtt| format!("{rtt:.3} ms"))),
                Cell::new(&result.reason),
            ]
        });
        out.table(columns, rows)?;
        if self.results.iter().any(|result| result.verdict == State::NoAnswer) {
            out.blank()?;
            out.prose(Tone::Plain, "Silence proves nothing: a firewall may drop the probe or the answer, the service may ignore what it does not understand, or the host may be down.")?;
        }
        Ok(())
    }
}
