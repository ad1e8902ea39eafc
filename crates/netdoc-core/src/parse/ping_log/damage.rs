//! The lines of a log that cannot be read, and the probes that they may have been about.

use crate::analysis::ping::Summary;

/// Running counts, from the start of the log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Damage {
    lines: u64,
    /// Those that may stand for any number of lines.
    wide_lines: u64,
}

impl Damage {
    pub(super) fn add(&mut self, may_hide_several: bool) {
        self.lines += 1;
        self.wide_lines += u64::from(may_hide_several);
    }

    pub(super) fn lines_since(self, earlier: Self) -> u64 {
        self.lines - earlier.lines
    }

    /// The most probes that the lines since then can have been about.
    pub(super) fn probes_since(self, earlier: Self) -> u64 {
        if self.wide_lines > earlier.wide_lines { u64::MAX } else { self.lines_since(earlier) }
    }
}

/// The totals that a run's own last lines give.
#[derive(Debug, Clone, Copy)]
pub(super) struct Totals {
    pub(super) sent: u64,
    pub(super) received: u64,
}

/// Adds the probes that have no readable line. The totals tell how many of them were answered.
pub(super) fn with_unknown(mut summary: Summary, unknown: u64, totals: Option<Totals>) -> Summary {
    summary.sent = summary.sent.saturating_add(unknown);
    summary.unknown = unknown.min(summary.lost());
    if let Some(totals) = totals.filter(|totals| totals.sent == summary.sent) {
        summary.received = summary.received.max(totals.received.min(totals.sent));
        summary.unknown = 0;
    }
    summary
}
