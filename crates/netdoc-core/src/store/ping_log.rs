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
