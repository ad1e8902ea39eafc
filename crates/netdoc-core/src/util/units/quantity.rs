//! Durations, percentages, counts and rates.

use std::{fmt, str::FromStr, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ValueError;
use super::number::{self, Kind};

/// Keeps deadline arithmetic far from overflow.
const LONGEST_S: f64 = 3650.0 * 86_400.0;
/// Past this an f64 no longer holds every whole number.
const LARGEST_COUNT: f64 = 9e15;

/// `2ms`, `1.5s`, `1m30s`; a bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, ValueError> {
    read_duration(text, true).map_err(|reason| ValueError::new(reason, "500ms, 2s or 5m"))
}

/// For delays, where tc reads a bare number as microseconds and people mean milliseconds.
pub fn duration_with_unit(text: &str) -> Result<Duration, ValueError> {
    read_duration(text, false).map_err(|reason| ValueError::new(reason, "500us, 2ms or 1.5s"))
}

fn read_duration(text: &str, bare_is_seconds: bool) -> Result<Duration, String> {
    let mut seconds = 0.0;
    let mut rest = text;
    let mut previous_scale = None;
    loop {
        let (digits, after) = number::split(rest)?;
        let value = number::parse(digits, Kind::Fractional)?;
        let (unit, after) =
            after.split_at(after.find(|c: char| c.is_ascii_digit()).unwrap_or(after.len()));
        let alone = previous_scale.is_none() && after.is_empty();
        let scale = match unit.trim() {
            "" if alone && (bare_is_seconds || value == 0.0) => 1.0,
            "" => return Err(format!("{digits} needs a unit")),
            unit => seconds_in(unit).ok_or_else(|| {
                format!("'{unit}' is not a unit of time (ns, us, ms, s, m, h, d)")
            })?,
        };
        if previous_scale.is_some_and(|previous| scale >= previous) {
            return Err("its units must go from larger to smaller".into());
        }
        seconds += value * scale;
        if after.is_empty() {
            break;
        }
        (rest, previous_scale) = (after, Some(scale));
    }
    if seconds > LONGEST_S {
        return Err("it is longer than ten years".into());
    }
    Ok(Duration::from_secs_f64(seconds))
}

fn seconds_in(unit: &str) -> Option<f64> {
    Some(match unit.to_lowercase().as_str() {
        "ns" | "nsec" => 1e-9,
        "us" | "\u{b5}s" | "\u{3bc}s" | "usec" | "usecs" => 1e-6,
        "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => 1e-3,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => 86_400.0,
        _ => return None,
    })
}

/// A share from 0 to 100.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct Percent(f64);

impl Percent {
    pub fn new(percent: f64) -> Self {
        Self(percent.clamp(0.0, 100.0))
    }

    pub fn fraction(self) -> f64 {
        self.0 / 100.0
    }

    pub fn is_zero(self) -> bool {
        self.0 == 0.0
    }
}

impl FromStr for Percent {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let read = || {
            let (digits, unit) = number::split(text)?;
            if !matches!(unit, "" | "%") {
                return Err(format!("'{unit}' does not belong in a percentage"));
            }
            let percent = number::parse(digits, Kind::Fractional)?;
            if percent > 100.0 { Err("it is more than 100%".into()) } else { Ok(Self(percent)) }
        };
        read().map_err(|reason| ValueError::new(reason, "1% or 0.5%"))
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}

/// `1000000`, `1,000,000`, `1_000_000`, `20k`, `1.5M`.
pub fn count(text: &str) -> Result<u64, ValueError> {
    let read = || {
        let value = scaled(text, Kind::Whole)?;
        if value > LARGEST_COUNT {
            return Err("it is too large".to_owned());
        }
        // 1.1k is 1100.0000000000002.
        if (value - value.round()).abs() > 1e-6 {
            return Err("it is not a whole number".to_owned());
        }
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "checked above"
        )]
        Ok(value.round() as u64)
    };
    read().map_err(|reason| ValueError::new(reason, "100, 20k or 1,000,000"))
}

/// `500MB` counts in thousands. `500MiB` counts in 1,024s, and so does `500M`, as in systemd.
pub fn bytes(text: &str) -> Result<u64, ValueError> {
    let read = || {
        let number = text.trim().trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let unit = text.trim()[number.len()..].to_lowercase();
        let power = ["k", "m", "g", "t"]
            .into_iter()
            .zip(1..)
            .find_map(|(prefix, power)| Some((unit.strip_prefix(prefix)?, power)));
        let factor = match power.unwrap_or((&unit, 0)) {
            ("b", power) => 1000_f64.powi(power),
            ("" | "i" | "ib", power) => 1024_f64.powi(power),
            _ => return Err(format!("'{unit}' is not a unit of size")),
        };
        let whole = (scaled(number.trim(), Kind::Whole)? * factor).round();
        whole.to_string().parse().map_err(|_| "it is too large".to_owned())
    };
    read().map_err(|reason| ValueError::new(reason, "200MB or 2GiB"))
}

/// Events a second: `1000`, `20k/s`, `600/min`.
pub fn per_second(text: &str) -> Result<f64, ValueError> {
    let read = || {
        let (events, unit) = text.split_once('/').unwrap_or((text, "s"));
        let seconds =
            seconds_in(unit.trim()).ok_or_else(|| format!("'{unit}' is not a unit of time"))?;
        match scaled(events, Kind::Whole)? / seconds {
            0.0 => Err("it must be more than 0".to_owned()),
            rate if rate > LARGEST_COUNT => Err("it is too large".to_owned()),
            rate => Ok(rate),
        }
    };
    read().map_err(|reason| ValueError::new(reason, "1000, 20k/s or 600/min"))
}

fn scaled(text: &str, kind: Kind) -> Result<f64, String> {
    let (digits, suffix) = number::split(text)?;
    let scale =
        multiplier(suffix).ok_or_else(|| format!("'{suffix}' is not a multiplier (k, M, G)"))?;
    Ok(number::parse(digits, if suffix.is_empty() { kind } else { Kind::Fractional })? * scale)
}

fn multiplier(prefix: &str) -> Option<f64> {
    Some(match prefix.to_ascii_lowercase().as_str() {
        "" => 1.0,
        "k" => 1e3,
        "m" => 1e6,
        "g" => 1e9,
        "ki" => 1024.0,
        "mi" => 1024.0 * 1024.0,
        "gi" => 1024.0 * 1024.0 * 1024.0,
        _ => return None,
    })
}

/// A bandwidth: `10mbit`, `10Mbit/s`, `1MB/s`.
pub fn bits_per_second(text: &str) -> Result<f64, ValueError> {
    let read = || {
        let (digits, unit) = number::split(text)?;
        let value = number::parse(digits, Kind::Fractional)?;
        if unit.is_empty() {
            return if value == 0.0 { Ok(0.0) } else { Err(format!("{digits} needs a unit")) };
        }
        let unit = unit.strip_suffix("/s").unwrap_or(unit);
        let lower = unit.to_ascii_lowercase();
        let prefix_of =
            |ending: &str| lower.strip_suffix(ending).filter(|prefix| multiplier(prefix).is_some());
        let (prefix, bits) = if let Some(prefix) = prefix_of("bit").or_else(|| prefix_of("bits")) {
            (prefix, 1.0)
        } else if let Some(prefix) = prefix_of("b").filter(|_| unit.ends_with('B')) {
            (prefix, 8.0)
        } else if let Some(prefix) = prefix_of("bps").or_else(|| prefix_of("b")) {
            let upper = prefix.to_ascii_uppercase();
            return Err(format!(
                "most people read '{unit}' as bits and tc reads 'bps' as bytes; write \
                 {digits}{prefix}bit or {digits}{upper}B/s"
            ));
        } else {
            return Err(format!("'{unit}' is not a unit of bandwidth"));
        };
        Ok(value * bits * multiplier(prefix).unwrap_or(1.0))
    };
    read().map_err(|reason| ValueError::new(reason, "10mbit or 1MB/s"))
}
