//! The pure parts of netdoc. Nothing here reads a file, a socket or a clock.
//!
//! Evidence becomes a [`snapshot::Snapshot`], one or two of those a [`window::Window`], and
//! [`rules`] turn a window into [`finding::Finding`]s.

pub mod arrange;
pub mod capacity;
pub mod capture;
pub mod catalogue;
pub mod census;
pub mod counters;
pub mod cpu;
pub mod cpu_rates;
mod descriptions;
pub mod device;
pub mod dns;
pub mod drop_trace;
pub mod drops;
pub mod durations;
pub mod finding;
pub mod host;
pub mod impairment;
mod known;
pub mod lifetimes;
pub mod limits;
pub mod load_findings;
mod pairs;
pub mod paste;
pub mod path_mtu;
pub mod ports;
pub mod read;
pub mod rules;
pub mod snapshot;
pub mod socket;
pub mod text;
pub mod traffic;
pub mod units;
pub mod window;

pub use descriptions::descriptions;
pub use known::{Known, Missing};
