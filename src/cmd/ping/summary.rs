//! The end of a run: a few lines for one target, a table for several.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use netdoc_core::util::durations::Spread;
use netdoc_core::util::units::{milliseconds, show};
use netdoc_probe::Target;
use netdoc_probe::ping::{Change, Slice, Summary};
use schemars::JsonSchema;
use serde::Serialize;

use super::changes::ChangeRecord;
use super::probes::Layout;
use crate::render::{Cell, Column, Listing, Output, Record, Tone};

/// Fewer probes make no picture.
const LEAST_TO_PLOT: u64 = 8;
const CHANGES_SHOWN: usize = 10;

pub(super) fn print(
    out: &mut Output,
    targets: &[Target],
    summaries: &[Summary],
    layout: Layout,
) -> io::Result<()> {
    let all = || targets.iter().zip(summaries);
    if out.is_json() || targets.len() == 1 {
        return all().try_for_each(|(target, summary)| {
            out.record_unflushed(&SummaryRecord::new(
                (&target.to_string(), Some(target.ip())),
                summary,
                layout,
            ))
        });
    }
    let columns = [
        Column::text("TARGET"),
        Column::number("SENT"),
        Column::number("LOSS"),
        Column::number("MIN ms").if_room(5),
        Column::number("P50 ms"),
        Column::number("P99 ms").if_room(2),
        Column::number("MAX ms").if_room(4),
        Column::number("JITTER").if_room(3),
        Column::number("OUTAGES").folds(1),
        Column::text("ERROR").folds(1),
    ];
    out.blank()?;
    Listing::print(out, columns, all().map(|(target, summary)| row(target, summary)))?;
    let count = |test: fn(&Summary) -> bool| {
        summaries.iter().filter(|summary| test(summary)).count() as u64
    };
    let mut totals = format!(
        "{} of {} answered",
        show::count(count(|summary| summary.received > 0)),
        show::plural(targets.len() as u64, "target")
    );
    if let unsent @ 1.. = count(|summary| summary.sent == 0) {
        totals = format!("{totals}; the run ended before {} got a probe", show::count(unsent));
    }
    out.blank()?;
    out.prose(Tone::Plain, &totals)
}

fn row(target: &Target, summary: &Summary) -> [Cell; 10] {
    let rtt = |pick: fn(&Spread) -> Option<Duration>| {
        Cell::maybe(
            summary.rtts.as_ref().and_then(pick).map(|rtt| format!("{:.3}", milliseconds(rtt))),
        )
    };
    let error = summary.last_failure.as_ref().map(|failure| failure.cause.name());
    [
        Cell::new(target.to_string()),
        Cell::new(show::count(summary.sent)),
        Cell::maybe(summary.loss_pct().map(|loss| show::share(loss / 100.0)))
            .tone(tone_of(summary)),
        rtt(|rtts| Some(rtts.min)),
        rtt(|rtts| Some(rtts.median)),
        rtt(|rtts| Some(rtts.p99)),
        rtt(|rtts| Some(rtts.max)),
        rtt(|rtts| rtts.jitter),
        Cell::maybe((summary.outage_count > 0).then(|| show::count(summary.outage_count))),
        Cell::maybe(error.or((summary.lost() > 0).then_some("timeout"))),
    ]
}

fn tone_of(summary: &Summary) -> Tone {
    if summary.lost() == 0 { Tone::Good } else { Tone::Bad }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct SummaryRecord<'a> {
    #[serde(rename = "type")]
    #[schemars(extend("const" = "summary"))]
    kind: &'static str,
    target: String,
    address: Option<IpAddr>,
    sent: u64,
    received: u64,
    late: u64,
    duplicates: u64,
    /// Replies that netdoc's own socket had no room for. They are neither received nor lost.
    unread: u64,
    lost: u64,
    loss_pct: Option<f64>,
    /// This and the next three are of the last probe that failed with more than a timeout.
    last_error: Option<&'static str>,
    last_error_reason: Option<&'a str>,
    reported_by: Option<std::net::IpAddr>,
    mtu_bytes: Option<u32>,
    rtt_min_ms: Option<f64>,
    rtt_avg_ms: Option<f64>,
    rtt_max_ms: Option<f64>,
    rtt_mdev_ms: Option<f64>,
    rtt_p50_ms: Option<f64>,
    rtt_p99_ms: Option<f64>,
    jitter_ms: Option<f64>,
    outage_count: u64,
    outages: Vec<ChangeRecord>,
    glitch_count: u64,
    glitches: Vec<ChangeRecord>,
    shift_count: u64,
    shifts: Vec<ChangeRecord>,
    #[serde(skip)]
    of: &'a Summary,
}

impl<'a> SummaryRecord<'a> {
    pub(super) fn new(
        (target, address): (&str, Option<IpAddr>),
        summary: &'a Summary,
        layout: Layout,
    ) -> Self {
        let record = |change| ChangeRecord::new(target, change, layout);
        let rtt = |pick: fn(&Spread) -> Duration| summary.rtts.as_ref().map(pick).map(milliseconds);
        Self {
            kind: "summary",
            target: target.to_string(),
            address,
            sent: summary.sent,
            received: summary.received,
            late: summary.late,
            duplicates: summary.duplicates,
            unread: summary.unread,
            lost: summary.lost(),
            loss_pct: summary.loss_pct(),
            last_error: summary.last_failure.as_ref().map(|failure| failure.cause.name()),
            last_error_reason: summary.last_failure.as_ref().map(|failure| &*failure.reason),
            reported_by: summary.last_failure.as_ref().and_then(|failure| failure.reported_by),
            mtu_bytes: summary.last_failure.as_ref().and_then(netdoc_probe::Failure::mtu_bytes),
            rtt_min_ms: rtt(|rtts| rtts.min),
            rtt_avg_ms: rtt(|rtts| rtts.average),
            rtt_max_ms: rtt(|rtts| rtts.max),
            rtt_mdev_ms: rtt(|rtts| rtts.deviation),
            rtt_p50_ms: rtt(|rtts| rtts.median),
            rtt_p99_ms: rtt(|rtts| rtts.p99),
            jitter_ms: summary.rtts.as_ref().and_then(|rtts| rtts.jitter).map(milliseconds),
            outage_count: summary.outage_count,
            outages: summary.outages.iter().copied().map(Change::Outage).map(record).collect(),
            glitch_count: summary.glitch_count,
            glitches: summary.glitches.iter().copied().map(Change::Glitch).map(record).collect(),
            shift_count: summary.shift_count,
            shifts: summary.shifts.iter().copied().map(Change::Shift).map(record).collect(),
            of: summary,
        }
    }
}

impl Record for SummaryRecord<'_> {
    fn view(&self, out: &mut Output) -> io::Result<()> {
        let summary = self.of;
        let address = self
            .address
            .filter(|_| !self.target.contains(':'))
            .map(|address| address.to_string())
            .filter(|address| *address != self.target);
        let target =
            address.map_or(self.target.clone(), |address| format!("{} ({address})", self.target));
        let mut counts = vec![
            format!("{} sent", show::count(self.sent)),
            format!("{} received", show::count(self.received)),
        ];
        let extras = [
            (self.late, "of them late"),
            (self.duplicates, "duplicated"),
            (self.unread, "not read"),
        ];
        counts.extend(
            extras
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, what)| format!("{} {what}", show::count(*count))),
        );
        counts.extend(self.loss_pct.map(|loss| format!("{}% lost", show::number(loss))));
        out.blank()?;
        out.prose(tone_of(summary), &format!("{target}: {}", counts.join(", ")))?;
        let figures = [
            ("min", self.rtt_min_ms),
            ("avg", self.rtt_avg_ms),
            ("p50", self.rtt_p50_ms),
            ("p99", self.rtt_p99_ms),
            ("max", self.rtt_max_ms),
            ("jitter", self.jitter_ms),
        ];
        let figures: Vec<String> = figures
            .iter()
            .filter_map(|(name, value)| {
                // Four digits each, so that the line fits 80 columns.
                let decimals =
                    |value: f64| [10.0, 100.0, 1000.0].iter().filter(|&&step| value < step).count();
                value.map(|value| format!("{name} {value:.0$}", decimals(value)))
            })
            .collect();
        if !figures.is_empty() {
            out.prose(Tone::Plain, &format!("rtt ms: {}", figures.join("  ")))?;
        }
        if let Some(failure) = &summary.last_failure {
            out.prose(Tone::Plain, &format!("last error: {failure}"))?;
        }
        for (noun, count, records) in [
            ("outage", self.outage_count, &self.outages),
            ("glitch", self.glitch_count, &self.glitches),
            ("shift", self.shift_count, &self.shifts),
        ] {
            let shown = &records[records.len().saturating_sub(CHANGES_SHOWN)..];
            if count > 0 {
                let which = if count > shown.len() as u64 {
                    format!(", the latest {}", shown.len())
                } else {
                    String::new()
                };
                out.prose(Tone::Strong, &format!("{}{which}:", show::plural(count, noun)))?;
            }
            shown.iter().try_for_each(|record| record.view_in_summary(out))?;
        }
        if self.sent >= LEAST_TO_PLOT && self.received > 0 && out.screen().is_some() {
            let rtts: Vec<_> = summary
                .timeline
                .iter()
                .map(Slice::mean_rtt)
                .map(|rtt| rtt.map(milliseconds))
                .collect();
            let lossy: Vec<bool> = summary.timeline.iter().map(|slice| slice.lost > 0).collect();
            out.blank()?;
            out.plot(&rtts, &lossy, |top| format!("{} ms", show::number(top)))?;
        }
        Ok(())
    }
}
