//! The files and folders that the user names.

mod archive;
mod bundle;
pub(crate) mod capture;
mod file;
mod paste;
pub(crate) mod text;
