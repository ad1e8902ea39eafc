//! The pure parts of netdoc. Nothing here reads a file, a socket or a clock.
//!
//! Each layer imports only those below it: [`rules`]; then [`parse`], [`store`] and [`analysis`];
//! then [`finding`]; then [`evidence`]; then [`util`].

pub mod analysis;
mod descriptions;
pub mod evidence;
pub mod finding;
pub mod load_findings;
pub mod parse;
pub mod path_mtu;
pub mod rules;
pub mod store;
pub mod util;

pub use descriptions::descriptions;
pub use util::known::{Known, Missing};
