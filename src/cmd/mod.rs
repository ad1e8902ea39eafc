//! A file for each subcommand, with its arguments, its work and its view.

mod capacity;
mod completions;
mod conns;
mod cpu;
mod dns;
mod doctor;
mod drops;
mod explain;
mod flags;
mod keepalive;
mod limits;
mod load;
mod man;
mod mtu;
mod netem;
mod pcap;
mod ping;
mod portcalc;
mod sampling;
mod schema;
mod snapshot;
mod udp;

use std::process::ExitCode;

use netdoc_linux::netns::Namespace;

use crate::failure::Usage;
use crate::render::{Format, Output, remark};

type Outcome = anyhow::Result<ExitCode>;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Doctor(doctor::Args),
    Drops(drops::Args),
    Conns(conns::Args),
    Keepalive(keepalive::Args),
    Portcalc(portcalc::Args),
    Ping(ping::Args),
    Udp(udp::Args),
    Mtu(mtu::Args),
    Dns(dns::Args),
    Pcap(pcap::Args),
    Netem(netem::Args),
    Limits(limits::Args),
    Cpu(cpu::Args),
    Capacity(capacity::Args),
    Load(load::Args),
    Snapshot(snapshot::Args),
    Explain(explain::Args),
    Schema(schema::Args),
    Completions(completions::Args),
    Man(man::Args),
}

/// Every command, under the question that it answers.
pub(crate) const BY_QUESTION: [(&str, &[&str]); 6] = [
    ("What is wrong with this host?", &["doctor", "drops", "conns", "keepalive", "snapshot"]),
    ("Does the path work?", &["ping", "udp", "mtu", "dns"]),
    ("Who is slow?", &["pcap"]),
    ("Will it take the load?", &["portcalc", "limits", "cpu", "capacity", "load"]),
    ("What if the network were worse?", &["netem"]),
    ("Reference:", &["explain", "schema", "completions", "man"]),
];

impl Command {
    /// Before anything is sent or changed.
    pub(crate) fn check_output(&self, format: Format, to_file: bool) -> Result<(), Usage> {
        let (has_metrics, is_report) = match self {
            Self::Doctor(args) => (args.is_one_report(), !args.sampling.watch),
            Self::Drops(args) => (!args.is_stream(), !args.is_stream()),
            Self::Portcalc(_) => (true, true),
            Self::Cpu(args) => (false, !args.sampling.watch),
            Self::Ping(_) | Self::Udp(_) | Self::Netem(_) | Self::Load(_) => (false, false),
            _ => (false, true),
        };
        if format == Format::Prometheus && !has_metrics {
            Err(Usage(
                "--format prometheus is for one run of doctor, drops or portcalc, on one host. \
                 Use --json here"
                    .into(),
            ))
        } else if to_file && !is_report {
            Err(Usage(
                "-o writes a finished report, and this output comes as it goes. Redirect it with \
                 > instead"
                    .into(),
            ))
        } else {
            Ok(())
        }
    }

    /// Only `dns` depends on it enough to say when it cannot be had.
    pub(crate) fn adopt_resolver_of(&self, namespace: &Namespace) {
        if !matches!(
            self,
            Self::Dns(_) | Self::Ping(_) | Self::Udp(_) | Self::Mtu(_) | Self::Load(_)
        ) {
            return;
        }
        let reason = match namespace.adopt_resolver() {
            Ok(true) => return,
            Ok(false) => {
                "the namespace has none in /etc/netns. For a container's, give its pid".to_owned()
            }
            Err(error) => error.to_string(),
        };
        if matches!(self, Self::Dns(_)) {
            remark(&format!(
                "note: this host's resolver files are used, not the namespace's own: {reason}"
            ));
        }
    }

    /// `definition` gives the whole command line, for the commands that describe it.
    pub(crate) fn run(self, definition: fn() -> clap::Command, out: &mut Output) -> Outcome {
        match self {
            Self::Doctor(args) => doctor::run(&args, out),
            Self::Limits(args) => limits::run(&args, out),
            Self::Cpu(args) => cpu::run(&args, out),
            Self::Capacity(args) => capacity::run(&args, out),
            Self::Load(args) => load::run(&args, out),
            Self::Snapshot(args) => snapshot::run(&args, out),
            Self::Explain(args) => explain::run(&args, out),
            Self::Drops(args) => drops::run(&args, out),
            Self::Conns(args) => conns::run(&args, out),
            Self::Keepalive(args) => keepalive::run(&args, out),
            Self::Portcalc(args) => portcalc::run(&args, out),
            Self::Ping(args) => ping::run(&args, out),
            Self::Udp(args) => udp::run(&args, out),
            Self::Mtu(args) => mtu::run(&args, out),
            Self::Dns(args) => dns::run(&args, out),
            Self::Pcap(args) => pcap::run(&args, out),
            Self::Netem(args) => netem::run(&args, out),
            Self::Completions(args) => completions::run(&args, definition(), out),
            Self::Man(args) => man::run(&args, definition(), out),
            Self::Schema(args) => schema::run(&args, out),
        }
    }
}

fn succeeded(success: bool) -> ExitCode {
    if success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
