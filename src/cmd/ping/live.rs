//! Several targets side by side, redrawn as the replies come.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use netdoc_core::util::units::{milliseconds, show};
use netdoc_probe::Target;
use netdoc_probe::ping::{Event, Outcome};

use crate::render::{Output, Tone, sparkline};

const FRAME: Duration = Duration::from_millis(200);
const LONGEST_SPARKLINE: usize = 60;
/// The width of the columns SENT, LOSS, LAST and AVG together.
const FIGURES_WIDTH: usize = 36;

#[derive(Default, Clone)]
struct Row {
    sent: u64,
    received: u64,
    total_ms: f64,
    /// Sequence numbers and round-trip times, oldest first. A lost probe has no time.
    recent: VecDeque<(u64, Option<f64>)>,
    error: Option<&'static str>,
}

pub(super) struct LiveTable<'a> {
    targets: &'a [Target],
    rows: Vec<Row>,
    drawn: Option<Instant>,
}

impl<'a> LiveTable<'a> {
    pub(super) fn new(targets: &'a [Target]) -> Self {
        Self { targets, rows: vec![Row::default(); targets.len()], drawn: None }
    }

    pub(super) fn record(&mut self, event: &Event) {
        let row = &mut self.rows[event.target];
        let (rtt, error) = match &event.outcome {
            Outcome::Reply { rtt, .. } | Outcome::Late { rtt } => (Some(milliseconds(*rtt)), None),
            Outcome::Timeout => (None, Some("timeout")),
            Outcome::Failed(failure) => (None, Some(failure.cause.name())),
            Outcome::Unread | Outcome::FailedLate(_) | Outcome::Duplicate { .. } => return,
        };
        row.sent += u64::from(!matches!(event.outcome, Outcome::Late { .. }));
        row.received += u64::from(rtt.is_some());
        row.total_ms += rtt.unwrap_or_default();
        match row.recent.binary_search_by_key(&event.seq, |(seq, _)| *seq) {
            Ok(known) => row.recent[known].1 = rtt,
            Err(place) => row.recent.insert(place, (event.seq, rtt)),
        }
        if row.recent.back().is_some_and(|(seq, _)| *seq == event.seq) {
            row.error = error;
        }
        if row.recent.len() > LONGEST_SPARKLINE {
            row.recent.pop_front();
        }
    }

    /// Clears the table, so that a permanent line can be printed above it.
    pub(super) fn erase(&mut self, out: &mut Output) -> io::Result<()> {
        self.drawn = None;
        out.redraw(&[])
    }

    pub(super) fn draw(&mut self, out: &mut Output, target_width: usize) -> io::Result<()> {
        if self.drawn.is_some_and(|drawn| drawn.elapsed() < FRAME) {
            return Ok(());
        }
        self.drawn = Some(Instant::now());
        let (columns, height) = out.screen().unwrap_or_default();
        let (most_rows, width) =
            (height.saturating_sub(3).max(1), target_width.max("TARGET".len()));
        let spark_width = columns.saturating_sub(width + FIGURES_WIDTH + 3);
        let heading = format!(
            "{:<width$}{:>8}{:>7}{:>12}{:>9}  RECENT",
            "TARGET", "SENT", "LOSS", "LAST ms", "AVG ms"
        );
        let mut lines = vec![vec![(Tone::Strong, heading)]];
        // If not all targets fit, as in a sweep, only those that answer are shown.
        let all_fit = self.rows.len() <= most_rows;
        let shown =
            self.targets.iter().zip(&self.rows).filter(|(_, row)| all_fit || row.received > 0);
        lines.extend(shown.take(most_rows).map(|(target, row)| {
            row.line(&format!("{:<width$}", target.to_string()), spark_width)
        }));
        if !all_fit {
            let count = |test: fn(&Row) -> bool| {
                show::count(self.rows.iter().filter(|row| test(row)).count() as u64)
            };
            let (probed, answered) = (count(|row| row.sent > 0), count(|row| row.received > 0));
            lines.push(vec![(
                Tone::Faint,
                format!("{probed} of {} probed, {answered} answered", count(|_| true)),
            )]);
        }
        out.redraw(&lines)
    }
}

impl Row {
    fn line(&self, target: &str, spark_width: usize) -> Vec<(Tone, String)> {
        let figure = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.3}"));
        let lost = self.sent.saturating_sub(self.received);
        let share = if self.sent == 0 {
            "-".into()
        } else {
            format!("{:.1}%", lost as f64 * 100.0 / self.sent as f64)
        };
        let latest = self.error.map_or_else(
            || figure(self.recent.back().and_then(|(_, rtt)| *rtt)),
            |error| error.replace("local-", ""),
        );
        let average = figure((self.received > 0).then(|| self.total_ms / self.received as f64));
        let recent: Vec<_> = self
            .recent
            .iter()
            .skip(self.recent.len().saturating_sub(spark_width))
            .map(|(_, rtt)| *rtt)
            .collect();
        let tone = |bad| if bad { Tone::Bad } else { Tone::Plain };
        vec![
            (Tone::Plain, format!("{target}{:>8}", self.sent)),
            (tone(lost > 0), format!("{share:>7}")),
            (tone(self.error.is_some()), format!(" {latest:>11}")),
            (Tone::Plain, format!("{average:>9}  {}", sparkline(&recent))),
        ]
    }
}
