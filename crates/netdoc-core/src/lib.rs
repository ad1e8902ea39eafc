//! The pure parts of netdoc. Nothing here reads a file, a socket or a clock.
//!
//! Each layer imports only those below it: [`rules`]; then [`parse`], [`store`] and [`analysis`];
//! then `advice` and [`finding`]; then [`evidence`]; then [`util`].

mod advice;
pub mod analysis;
pub mod evidence;
pub mod finding;
pub mod parse;
mod registry;
pub mod rules;
pub mod store;
pub mod util;

pub use util::known::{Known, Missing};
