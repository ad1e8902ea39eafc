//! The pure parts of netdoc, on evidence that is the same on every run.
#![allow(clippy::unwrap_used, clippy::float_cmp, clippy::enum_glob_use)]

mod diagnosis_text;
mod engine;
mod fixtures;
mod pastes;
mod recordings;
mod rules;
mod stored_formats;
mod units;
