//! A file for each subcommand, with its arguments, its work and its view.

mod completions;
mod conns;
mod dns;
mod doctor;
mod drops;
mod explain;
mod keepalive;
mod mtu;
mod netem;
mod ping;
mod portcalc;
mod shared;
mod udp;

use std::process::ExitCode;

use crate::render::Output;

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
    Netem(netem::Args),
    Explain(explain::Args),
    Completions(completions::Args),
}

impl Command {
    pub(crate) fn run(self, out: &mut Output) -> Outcome {
        match self {
            Self::Doctor(args) => doctor::run(&args, out),
            Self::Explain(args) => explain::run(&args, out),
            Self::Drops(args) => drops::run(&args, out),
            Self::Conns(args) => conns::run(&args, out),
            Self::Keepalive(args) => keepalive::run(&args, out),
            Self::Portcalc(args) => portcalc::run(&args, out),
            Self::Ping(args) => ping::run(&args, out),
            Self::Udp(args) => udp::run(&args, out),
            Self::Mtu(args) => mtu::run(&args, out),
            Self::Dns(args) => dns::run(&args, out),
            Self::Netem(args) => netem::run(&args, out),
            Self::Completions(args) => completions::run(&args, out),
        }
    }
}

fn succeeded(success: bool) -> ExitCode {
    if success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
