//! Units, text from outside, and values that may be unknown. It knows nothing of networks.

pub mod durations;
pub(crate) mod known;
pub mod text;
pub mod units;
