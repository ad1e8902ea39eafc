//! A line of `ping --json`, as far as `ping --from` reads it back.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Format;

const FORMAT: Format = Format { name: "ping log", version_field: "schema", migrations: &[] };

#[derive(Debug, Deserialize, JsonSchema)]
pub struct Record {
    #[serde(rename = "type")]
    pub kind: String,
    pub target: String,
    pub seq: Option<u64>,
    pub sent_at: Option<String>,
    pub status: Option<String>,
    pub rtt_ms: Option<f64>,
    pub ttl: Option<u8>,
    pub error: Option<String>,
    pub reason: Option<String>,
    pub reported_by: Option<IpAddr>,
    #[serde(flatten)]
    pub change: Change,
    #[serde(flatten)]
    pub totals: Totals,
}

/// The fields of an outage, a glitch or a shift.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Change {
    pub start: Option<String>,
    pub end: Option<String>,
    pub at: Option<String>,
    pub duration_s: Option<f64>,
    pub lost: Option<u64>,
    pub cause: Option<String>,
    pub from_ms: Option<f64>,
    pub to_ms: Option<f64>,
}

/// The fields of a summary.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Totals {
    pub sent: Option<u64>,
    pub received: Option<u64>,
    pub late: Option<u64>,
    pub duplicates: Option<u64>,
    pub unread: Option<u64>,
    pub rtt_min_ms: Option<f64>,
    pub rtt_avg_ms: Option<f64>,
    pub rtt_max_ms: Option<f64>,
    pub rtt_mdev_ms: Option<f64>,
    pub rtt_p50_ms: Option<f64>,
    pub rtt_p99_ms: Option<f64>,
    pub jitter_ms: Option<f64>,
    pub outage_count: Option<u64>,
    pub glitch_count: Option<u64>,
    pub shift_count: Option<u64>,
    pub outages: Option<Vec<Record>>,
    pub glitches: Option<Vec<Record>>,
    pub shifts: Option<Vec<Record>>,
}

impl Record {
    pub fn open(line: &str) -> Option<Self> {
        let mut value: Value = line.parse().ok()?;
        // A log that was cut down with jq may have lost its version.
        value.as_object_mut()?.entry(FORMAT.version_field).or_insert(1.into());
        FORMAT.migrate(&mut value).ok()?;
        serde_json::from_value(value).ok()
    }
}
