use std::process::ExitCode;

use netdoc_core::finding::Diagnosis;
use netdoc_core::socket::Protocol;
use netdoc_core::units::show;
use netdoc_linux::processes::Owners;
use netdoc_linux::sock_diag::Query;

use super::Outcome;
use super::shared::socket_row::{self, SocketList};
use crate::render::{Output, Tone};

/// List sockets with their queues, timers and idle time
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc conns -p          TCP sockets and their processes
  netdoc conns -u --json   UDP sockets, for a script")]
pub(crate) struct Args {
    /// List UDP sockets in place of TCP
    #[arg(short, long)]
    udp: bool,
    /// Name the process that holds each socket
    #[arg(short, long)]
    processes: bool,
}

pub(super) fn run(args: &Args, out: &mut Output) -> Outcome {
    let owners = args.processes.then(Owners::scan).transpose()?;
    let (mut list, mut count) = (SocketList::new("conns"), 0_u64);
    socket_row::visit(
        &Query::all(if args.udp { Protocol::Udp } else { Protocol::Tcp }),
        owners.as_ref(),
        |socket| {
            count += 1;
            list.push(out, &socket)
        },
    )?;
    list.finish(out, &Diagnosis::default())?;
    if !out.is_json() {
        out.prose(Tone::Faint, &show::plural(count, "socket"))?;
    }
    Ok(ExitCode::SUCCESS)
}
