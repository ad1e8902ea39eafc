//! The times and causes that several kinds of line have.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::evidence::failure::Cause;

pub(super) fn cause_named(name: &str) -> Cause {
    Cause::ALL.into_iter().find(|cause| cause.name() == name).unwrap_or(Cause::Other)
}

pub(super) fn milliseconds(value: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(value / 1000.0).ok().filter(|_| value < 1e9)
}

/// `[1595102942.853155]` from `-D`, or a date as `ts`, `date` in a loop or netdoc puts it there.
pub(super) fn leading_time<'a>(line: &'a str, zone: &TimeZone) -> (Option<Timestamp>, &'a str) {
    let parse = |text: &str| {
        let text = text.trim_matches(['[', ']', ':']);
        let unix = || {
            text.parse::<f64>()
                .ok()
                .filter(|seconds| (1e8..1e10).contains(seconds))
                .map(Duration::from_secs_f64)
        };
        let local = || zone.to_timestamp(text.parse().ok()?).ok();
        unix()
            .map(|since| Timestamp::UNIX_EPOCH + since)
            .or_else(|| text.contains(':').then(|| text.parse().ok().or_else(local))?)
    };
    let mut ends = line.match_indices(' ').map(|(end, _)| end).take(2);
    ends.find_map(|end| Some((Some(parse(&line[..end])?), line[end..].trim_start())))
        .unwrap_or((None, line))
}
