//! Points in time, as JSON carries them and as people read them.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::TimeZone;

static LOCAL: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

/// RFC 3339 with the local offset, to the microsecond.
pub(crate) fn rfc3339(time: Timestamp) -> String {
    format!("{:.6}", time.display_with_offset(LOCAL.to_offset(time)))
}

/// Local time, to begin a line of a log.
pub(crate) fn line_start(time: Timestamp) -> String {
    Style::Local.show(time) + "  "
}

/// How people read a time. JSON always has RFC 3339.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Style {
    Local,
    Utc,
    Unix,
}

impl Style {
    pub(crate) fn show(self, time: Timestamp) -> String {
        match self {
            Self::Local => LOCAL.to_datetime(time).strftime("%Y-%m-%d %H:%M:%S%.3f").to_string(),
            Self::Utc => format!("{time:.3}"),
            Self::Unix => format!("{}.{:06}", time.as_second(), time.subsec_microsecond()),
        }
    }
}

pub(crate) fn local_zone() -> &'static TimeZone {
    &LOCAL
}

pub(crate) fn of_micros(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or_default()
}

/// `2026-12-24 03:12:07`, in local time. The hour that repeats when summer time ends also has its
/// offset, as in `2026-10-25 02:12:07+01:00`.
pub(crate) fn to_the_second(time: Timestamp) -> String {
    let zoned = time.to_zoned_datetime(LOCAL.clone());
    let repeats = LOCAL.to_ambiguous_timestamp(LOCAL.to_datetime(time)).is_ambiguous();
    zoned.strftime(if repeats { "%Y-%m-%d %H:%M:%S%:z" } else { "%Y-%m-%d %H:%M:%S" }).to_string()
}

/// `CET (UTC+01:00)`
pub(crate) fn zone_words(time: Timestamp) -> String {
    let zoned = time.to_zoned_datetime(LOCAL.clone());
    zoned.strftime(if zoned.offset().seconds() == 0 { "%Z" } else { "%Z (UTC%:z)" }).to_string()
}
