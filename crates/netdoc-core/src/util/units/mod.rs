//! Values as people type them, and as people like to read them.
//!
//! Every flag goes through these parsers, so a spelling means the same everywhere. An ambiguous
//! value is refused, and the error names both meanings.

mod number;
mod ports;
mod quantity;
pub mod show;

pub use ports::{PortRange, PortSet};
pub use quantity::{
    Percent, bits_per_second, bytes, count, duration, duration_with_unit, per_second,
};

/// Why a typed value was refused. The caller names the value and its flag.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}. Example: {example}")]
pub struct ValueError {
    reason: String,
    example: &'static str,
}

impl ValueError {
    pub fn new(reason: impl Into<String>, example: &'static str) -> Self {
        Self { reason: reason.into(), example }
    }
}

/// From whole nanoseconds, so that 2 ms is 2.0 and not 2.0000000000000004.
pub fn milliseconds(duration: std::time::Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

pub fn seconds(duration: std::time::Duration) -> f64 {
    duration.as_nanos() as f64 / 1e9
}
