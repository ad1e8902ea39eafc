//! The changes and summaries that netdoc wrote. A log of `--changes` or `--quiet` has no probes to work them out from.

use std::net::IpAddr;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::values::{cause_named, leading_time, milliseconds};
use crate::analysis::ping::{Change, Glitch, GlitchKind, Outage, Shift, Summary};
use crate::store::ping_log::Record;
use crate::util::durations::Spread;
use crate::util::units;

pub(super) fn change_in_json(record: &Record) -> Option<Change> {
    let fields = &record.change;
    let time = |text: &Option<String>| text.as_ref()?.parse::<Timestamp>().ok();
    let cause = fields.cause.as_deref().map(cause_named);
    Some(match record.kind.as_str() {
        "outage" => Change::Outage(Outage {
            start: time(&fields.start)?,
            end: time(&fields.end),
            duration: milliseconds(fields.duration_s? * 1000.0)?,
            lost: fields.lost?,
            delayed: fields.delayed.unwrap_or(0),
            cause: cause?,
        }),
        "glitch" => {
            let spike = || record.rtt_ms.and_then(milliseconds).map(GlitchKind::Spike);
            Change::Glitch(Glitch {
                at: time(&fields.at)?,
                kind: cause.map(GlitchKind::Loss).or_else(spike)?,
            })
        }
        "shift" => Change::Shift(Shift {
            at: time(&fields.at)?,
            from: milliseconds(fields.from_ms?)?,
            to: milliseconds(fields.to_ms?)?,
        }),
        _ => return None,
    })
}

pub(super) fn summary_in_json(record: &Record) -> Option<Summary> {
    let totals = &record.totals;
    let time = |value: Option<f64>| milliseconds(value?);
    let rtts = || {
        Some(Spread {
            min: time(totals.rtt_min_ms)?,
            average: time(totals.rtt_avg_ms)?,
            max: time(totals.rtt_max_ms)?,
            deviation: time(totals.rtt_mdev_ms)?,
            median: time(totals.rtt_p50_ms)?,
            p99: time(totals.rtt_p99_ms)?,
            jitter: time(totals.jitter_ms),
        })
    };
    let mut kept = Summary::default();
    let listed =
        [&totals.outages, &totals.glitches, &totals.shifts].into_iter().flatten().flatten();
    listed.filter_map(change_in_json).for_each(|change| kept.keep(&change));
    Some(Summary {
        sent: totals.sent?,
        received: totals.received?,
        late: totals.late.unwrap_or(0),
        duplicates: totals.duplicates.unwrap_or(0),
        unread: totals.unread.unwrap_or(0),
        unknown: totals.unknown.unwrap_or(0),
        rtts: rtts(),
        outage_count: totals.outage_count.unwrap_or(kept.outage_count),
        glitch_count: totals.glitch_count.unwrap_or(kept.glitch_count),
        shift_count: totals.shift_count.unwrap_or(kept.shift_count),
        ..kept
    })
}

/// `text` is a line of the table after its time and target.
pub(super) fn change_in_table(at: Timestamp, text: &str, zone: &TimeZone) -> Option<Change> {
    let (label, text) = text.split_once(' ').map(|(label, text)| (label, text.trim_start()))?;
    let rtt =
        |number: &str| milliseconds(number.trim_end_matches(" ms").replace(',', "").parse().ok()?);
    Some(match label {
        "outage" => {
            let (span, cause) = text.split_once(" lost: ")?;
            let (cause, delayed) = cause.split_once(", ").unwrap_or((cause, "0 delayed"));
            let (span, lost) = span.rsplit_once(", ")?;
            let (length, until) = span.split_once(" to ")?;
            let duration = units::duration(length).ok()?;
            let end = (until != "the end")
                .then(|| end_of(at, until, zone).or(at.checked_add(duration).ok()))
                .flatten();
            let duration =
                end.and_then(|end| end.duration_since(at).try_into().ok()).unwrap_or(duration);
            Change::Outage(Outage {
                start: at,
                end,
                duration,
                lost: lost.replace(',', "").parse().ok()?,
                delayed: delayed.strip_suffix(" delayed")?.replace(',', "").parse().ok()?,
                cause: cause_named(cause),
            })
        }
        "glitch" => {
            let loss =
                text.strip_prefix("1 lost: ").map(|cause| GlitchKind::Loss(cause_named(cause)));
            let spike = || rtt(text.strip_prefix("replies took up to ")?).map(GlitchKind::Spike);
            Change::Glitch(Glitch { at, kind: loss.or_else(spike)? })
        }
        "shift" => {
            let (from, to) = text.strip_prefix("from ")?.split_once(" to ")?;
            Change::Shift(Shift { at, from: rtt(from)?, to: rtt(to)? })
        }
        _ => return None,
    })
}

/// The table omits the date of an outage's end if the outage began on the same day.
fn end_of(start: Timestamp, text: &str, zone: &TimeZone) -> Option<Timestamp> {
    let date =
        if text.ends_with('Z') { TimeZone::UTC } else { zone.clone() }.to_datetime(start).date();
    let time = |text: String| leading_time(&text, zone).0;
    time(format!("{text} ")).or_else(|| time(format!("{date}T{text} ")))
}

/// `db (10.0.0.1): 130 sent, 115 received, 6 of them late, 11.5% lost`
pub(super) fn summary_in_table(line: &str) -> Option<(String, Option<IpAddr>, Summary)> {
    let (target, counts) = line.split_once(": ")?;
    let count = |label: &str| {
        let mut parts = counts.split(", ");
        parts.find_map(|part| part.strip_suffix(label)?.trim().replace(',', "").parse().ok())
    };
    let [late, duplicates, unread, unknown] = ["of them late", "duplicated", "not read", "unknown"]
        .map(|label| count(label).unwrap_or(0));
    let summary = Summary {
        sent: count("sent")?,
        received: count("received")?,
        late,
        duplicates,
        unread,
        unknown,
        ..Summary::default()
    };
    let (name, address) = target.split_once(' ').unwrap_or((target, ""));
    Some((name.into(), address.trim_matches(['(', ')']).parse().ok(), summary))
}
