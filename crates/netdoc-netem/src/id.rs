//! The name of one of our impairments, from which every kernel object's number follows.

use std::fmt;

use netdoc_core::device::Handle;
use netdoc_core::impairment::Impairment;

use crate::{Error, Result};

const MOST: u16 = 64;
/// "nd". tc numbers its own qdiscs from 8001 up, and people choose small numbers.
const BASE: u16 = 0x6e64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Id(u16);

impl Id {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (1..=MOST).map(Self)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::all().find(|id| id.to_string() == text)
    }

    pub(crate) fn first_free(taken: &[Impairment]) -> Result<Self> {
        Self::all()
            .find(|id| taken.iter().all(|impairment| impairment.id != id.to_string()))
            .ok_or_else(|| {
                Error::Busy(format!(
                    "there are {MOST} impairments already. Remove one with `netdoc netem del`"
                ))
            })
    }

    pub(crate) fn handle(self) -> Handle {
        Handle { major: BASE + self.0, minor: 0 }
    }

    /// The queue for most packets, and the one for packets of address-translated flows.
    pub(crate) fn queue_numbers(self) -> [u16; 2] {
        [BASE + self.0, BASE + MOST + self.0]
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nd{}", self.0)
    }
}
