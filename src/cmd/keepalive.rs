use std::process::ExitCode;

use netdoc_core::finding::Diagnosis;
use netdoc_core::socket::{Protocol, State};
use netdoc_linux::processes::Owners;
use netdoc_linux::sock_diag::Query;

use super::Outcome;
use super::shared::socket_row::{self, SocketList};
use crate::render::{Output, Tone};

/// Show which connections have keepalive, and whose they are
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc keepalive
  netdoc keepalive --json")]
pub(crate) struct Args {}

pub(super) fn run(_: &Args, out: &mut Output) -> Outcome {
    let query = Query { states: vec![State::Established], ..Query::all(Protocol::Tcp) };
    let (mut list, mut counts) = (SocketList::new("keepalive"), [0_u64; 3]);
    socket_row::visit(&query, Some(&Owners::scan()?), |socket| {
        counts[socket.keepalive() as usize] += 1;
        list.push(out, &socket)
    })?;
    list.finish(out, &Diagnosis::default())?;
    if !out.is_json() {
        let [on, off, unknown] = counts;
        out.prose(
            Tone::Faint,
            &format!(
                "Keepalive is on for {on}, off for {off} and hidden by another timer for {unknown}."
            ),
        )?;
    }
    Ok(ExitCode::SUCCESS)
}
