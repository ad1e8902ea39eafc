//! What follows the listing, or stands in its place.

use std::io;

use netdoc_core::analysis::socket_sort::SocketGroup;
use netdoc_core::finding::Diagnosis;
use netdoc_core::util::units::show;
use schemars::JsonSchema;
use serde::Serialize;

use crate::input::capture::Provenance;
use crate::render::{Cell, Column, Listing, Output, Report, Tone};

/// Sockets that were listed, and what the rules make of them.
#[derive(Serialize, JsonSchema)]
pub(super) struct Totals {
    pub(super) count: u64,
    #[serde(flatten)]
    pub(super) diagnosis: Diagnosis,
    #[serde(flatten)]
    pub(super) provenance: Provenance,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Groups {
    pub(super) groups: Vec<SocketGroup>,
    #[serde(flatten)]
    pub(super) totals: Totals,
}

impl Totals {
    pub(super) fn view(&self, out: &mut Output) -> io::Result<()> {
        if !self.diagnosis.findings.is_empty() {
            out.blank()?;
        }
        out.findings(&self.diagnosis.findings)?;
        out.prose(Tone::Faint, &format!("{} in all", show::plural(self.count, "socket")))?;
        self.provenance.view(out)?;
        out.skipped(&self.diagnosis.skipped)
    }
}

impl Report for Groups {
    const COMMAND: &'static str = "conns";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        let columns = [
            Column::text("GROUP"),
            Column::number("SOCKETS"),
            Column::number("ESTAB").folds(1),
            Column::number("TIME-WAIT").folds(3),
            Column::number("CLOSE-WAIT").folds(3),
            Column::number("RECV-Q").folds(2),
            Column::number("SEND-Q").folds(2),
        ];
        let row = |group: &SocketGroup| {
            let count = |count: u64| Cell::maybe((count > 0).then(|| show::count(count)));
            let bytes = |bytes: u64| Cell::maybe((bytes > 0).then(|| show::bytes(bytes)));
            let pid = group.pid.map(|pid| format!("[{pid}]")).unwrap_or_default();
            let name = Cell::maybe(group.key.as_ref().map(|key| format!("{key}{pid}")));
            let SocketGroup {
                established, time_wait, close_wait, recv_q_bytes, send_q_bytes, ..
            } = *group;
            [
                name,
                count(group.count),
                count(established),
                count(time_wait),
                count(close_wait),
                bytes(recv_q_bytes),
                bytes(send_q_bytes),
            ]
        };
        Listing::print(out, columns, self.groups.iter().map(row))?;
        self.totals.view(out)
    }
}
