//! The files and folders that the user names.

mod bundle;
pub(crate) mod capture;
pub(crate) mod text;
