//! The limits for one folder or archive, together with all that is packed inside it.

use std::cell::Cell;
use std::io;

use netdoc_core::util::units::show;

/// A million sockets from `ss -tanpoemi` take about half of this limit.
pub(super) const LARGEST_TEXT_BYTES: u64 = 1 << 30;
/// A sosreport with all its logs has a few GiB.
const MOST_UNPACKED_BYTES: u64 = 8 << 30;
const MOST_ENTRIES: u64 = 1_000_000;
const MOST_NAME_BYTES: u64 = 128 << 20;
/// Linux's `PATH_MAX`.
const LONGEST_NAME_BYTES: usize = 4096;
const MOST_HELD_BYTES: u64 = 256 << 20;

/// What is left of a limit.
pub(super) struct Allowance {
    pub(super) limit: u64,
    left: Cell<u64>,
}

impl Allowance {
    pub(super) fn new(limit: u64) -> Self {
        Self { limit, left: Cell::new(limit) }
    }

    pub(super) fn left(&self) -> u64 {
        self.left.get()
    }

    /// Takes nothing if too little is left.
    pub(super) fn try_take(&self, amount: u64) -> bool {
        self.left().checked_sub(amount).map(|left| self.left.set(left)).is_some()
    }

    pub(super) fn give_back(&self, amount: u64) {
        self.left.set(self.left() + amount);
    }
}

pub(super) struct Budget {
    /// The bytes of all entries of all archives, whether netdoc reads them or passes over them.
    pub(super) unpacked: Allowance,
    pub(super) entries: Allowance,
    pub(super) names: Allowance,
    /// The bytes that netdoc parses, after decompression.
    pub(super) text: Allowance,
    /// The memory for files from archives.
    pub(super) held: Allowance,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            unpacked: Allowance::new(MOST_UNPACKED_BYTES),
            entries: Allowance::new(MOST_ENTRIES),
            names: Allowance::new(MOST_NAME_BYTES),
            text: Allowance::new(LARGEST_TEXT_BYTES),
            held: Allowance::new(MOST_HELD_BYTES),
        }
    }
}

impl Budget {
    pub(super) fn count_entry(&self, name: &str, bytes: u64) -> io::Result<()> {
        let limit = if name.len() > LONGEST_NAME_BYTES {
            format!("{} bytes for a file name", show::count(LONGEST_NAME_BYTES as u64))
        } else if !self.entries.try_take(1) {
            format!("{} files", show::count(self.entries.limit))
        } else if !self.names.try_take(name.len() as u64) {
            format!("{} for all file names", show::bytes(self.names.limit))
        } else if !self.unpacked.try_take(bytes) {
            format!("{} when unpacked", show::bytes(self.unpacked.limit))
        } else {
            return Ok(());
        };
        Err(io::Error::other(format!("it exceeds the limit of {limit}")))
    }
}
