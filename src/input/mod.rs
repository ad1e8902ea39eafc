//! The files and folders that the user names.

mod bundle;
pub(crate) mod capture;
mod file;
pub(crate) mod text;
