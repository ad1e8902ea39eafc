use std::process::ExitCode;

use super::Outcome;
use crate::render::{Output, Shapes};

/// Print the JSON Schema of a command's output
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc schema doctor > doctor.schema.json
  netdoc schema ping                 For a stream, each line fits it")]
pub(crate) struct Args {
    /// The command whose --json it describes
    #[arg(value_parser = COMMANDS.map(|(name, _)| name))]
    command: String,
}

type Describe = fn(&mut Shapes);

const COMMANDS: [(&str, Describe); 17] = [
    ("doctor", super::doctor::shapes),
    ("drops", super::drops::shapes),
    ("conns", super::conns::shapes),
    ("keepalive", super::keepalive::shapes),
    ("snapshot", super::snapshot::shapes),
    ("ping", super::ping::shapes),
    ("udp", super::udp::shapes),
    ("mtu", super::mtu::shapes),
    ("dns", super::dns::shapes),
    ("pcap", super::pcap::shapes),
    ("portcalc", super::portcalc::shapes),
    ("limits", super::limits::shapes),
    ("cpu", super::cpu::shapes),
    ("capacity", super::capacity::shapes),
    ("load", super::load::shapes),
    ("netem", super::netem::shapes),
    ("explain", super::explain::shapes),
];

pub(super) fn run(args: &Args, out: &mut Output) -> Outcome {
    let mut shapes = Shapes::new();
    for (_, describe) in COMMANDS.iter().filter(|(name, _)| *name == args.command) {
        describe(&mut shapes);
    }
    out.verbatim(format!("{:#}\n", shapes.finish(&args.command)).as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
