//! The network namespace that this process has moved to, for the commands that it prints.

use std::sync::OnceLock;

use netdoc_core::finding::{ShellCommand, Site, Text};

static ENTERED: OnceLock<String> = OnceLock::new();

/// Records that the whole process now works in the namespace with this file.
pub fn set(namespace_file: String) {
    ENTERED.get_or_init(|| namespace_file);
}

pub fn current() -> Site {
    Site { namespace: ENTERED.get().cloned(), is_saved: false }
}

/// The text, with commands that act where this process does.
pub fn printed(text: impl Into<Text>) -> String {
    let mut text = text.into();
    text.locate(&current());
    text.printed()
}

/// The line that runs the command where this process acts.
pub fn line(mut command: ShellCommand) -> String {
    command.locate(&current());
    command.line()
}

/// Like `netdoc_core::text!`, followed by [`printed`].
#[macro_export]
macro_rules! advice {
    ($($text:tt)+) => { $crate::site::printed(netdoc_core::text!($($text)+)) };
}
