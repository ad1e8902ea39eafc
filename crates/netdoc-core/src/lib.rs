//! The pure parts of netdoc. Nothing here reads a file, a socket or a clock.
//!
//! Each layer imports only those below it: [`engine`]; then `rules`; then `detect`; then [`parse`], [`store`] and [`analysis`];
//! then `advice` and [`finding`]; then [`evidence`]; then [`util`].

mod advice;
pub mod analysis;
mod detect;
pub mod engine;
pub mod evidence;
pub mod finding;
pub mod parse;
mod registry;
mod rules;
pub mod store;
pub mod util;

pub use util::known::{Known, Lack, Missing};
