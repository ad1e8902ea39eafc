//! The table of the local processes in a live capture.

use std::io;

use netdoc_core::analysis::pcap::processes::{FlowProtocol, LocalProcess, labels};
use netdoc_core::util::units::show;

use crate::render::{Cell, Column, Listing, Output, Tone};

const ROWS_SHOWN: usize = 15;

pub(super) fn view(out: &mut Output, processes: &[LocalProcess]) -> io::Result<()> {
    if processes.is_empty() {
        return Ok(());
    }
    let groups = || {
        processes.chunk_by(|a, b| (a.protocol, a.server, a.role) == (b.protocol, b.server, b.role))
    };
    let columns = [
        Column::text("SERVICE"),
        Column::text("PROTO"),
        Column::text("ROLE"),
        Column::text("LOCAL PROCESS").folds(1),
    ];
    let row = |group: &[LocalProcess]| {
        [
            Cell::new(group[0].server.to_string()),
            Cell::new(if group[0].protocol == FlowProtocol::Tcp { "tcp" } else { "udp" }),
            Cell::new(group[0].role.name()),
            Cell::maybe(labels(group)),
        ]
    };
    Listing::print(out, columns, groups().take(ROWS_SHOWN).map(row))?;
    if let more @ 1.. = groups().count().saturating_sub(ROWS_SHOWN) {
        out.prose(Tone::Faint, &format!("--json has {}.", show::plural(more as u64, "more row")))?;
    }
    out.blank()
}
