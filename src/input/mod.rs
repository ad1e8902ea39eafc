//! The files and folders that the user names.

mod archive;
mod budget;
mod bundle;
pub(crate) mod capture;
mod file;
mod hosts;
mod layout;
mod members;
pub(crate) mod moment;
mod paste;
pub(crate) mod recording;
pub(crate) mod text;
