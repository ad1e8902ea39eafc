//! The table that shapes normal jitter in both engines. The kernel has none of its own.

use std::sync::LazyLock;

/// An entry of this size is one standard deviation.
pub(crate) const SCALE: f64 = 8192.0;
const ENTRIES: u16 = 4096;

/// Evenly spaced quantiles, found by adding up the density over every value that an entry can have.
pub(crate) static TABLE: LazyLock<Vec<i16>> = LazyLock::new(|| {
    let density = |entry: i16| (-(f64::from(entry) / SCALE).powi(2) / 2.0).exp();
    let total: f64 = (i16::MIN..=i16::MAX).map(density).sum();
    let (mut table, mut below) = (Vec::new(), 0.0);
    for entry in i16::MIN..=i16::MAX {
        below += density(entry) / total;
        if below * f64::from(ENTRIES) >= table.len() as f64 + 0.5 {
            table.push(entry);
        }
    }
    table
});
