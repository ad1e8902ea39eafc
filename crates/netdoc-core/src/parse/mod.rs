//! Text into evidence.

pub mod paste;
pub mod proc_files;
