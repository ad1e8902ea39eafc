//! The id of one of our impairments. The numbers of its kernel objects are derived from it.

use std::fmt;

use netdoc_core::evidence::device::{Handle, Link};

use crate::{Error, Result};

const MOST: u16 = 64;
/// "nd" in ASCII. tc numbers its own qdiscs from 8001 up, and people choose small numbers.
const BASE: u16 = 0x6e64;

/// The handle of the prio qdisc under which aimed impairments share a device.
pub(crate) const SHARED_ROOT: Handle = Handle { major: BASE, minor: 0 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Id(u16);

impl Id {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (1..=MOST).map(Self)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::all().find(|id| id.to_string() == text)
    }

    /// Prefers an id above all those in use, so that the older impairment wins where aims overlap.
    pub(crate) fn next_free(taken: &[Self]) -> Result<Self> {
        Self::all()
            .find(|id| taken.iter().all(|other| other.0 < id.0))
            .or_else(|| Self::all().find(|id| !taken.contains(id)))
            .ok_or_else(|| {
                Error::Busy(netdoc_linux::advice!(
                    "there are already {MOST} impairments, which is the limit. Remove one with {}",
                    netdoc_core::change!(
                        netdoc_core::finding::Place::Examined,
                        "netdoc netem del <ID>"
                    )
                ))
            })
    }

    pub(crate) fn handle(self) -> Handle {
        Handle { major: BASE + self.0, minor: 0 }
    }

    /// That of the tbf qdisc above its netem qdisc.
    pub(crate) fn splitter_handle(self) -> Handle {
        Handle { major: BASE + MOST + self.0, minor: 0 }
    }

    pub(crate) fn rank(self) -> u16 {
        self.0
    }

    /// The queues for outbound packets, for those of address-translated flows, and for inbound ones.
    pub(crate) fn queue_numbers(self) -> [u16; 3] {
        [0, 1, 2].map(|kind| BASE + kind * MOST + self.0)
    }

    /// The priority of its tc filters. Each address family needs its own.
    pub(crate) fn filter_priority(self, ipv6: bool) -> u16 {
        BASE + 2 * self.0 + u16::from(ipv6)
    }

    /// The device to which inbound packets are redirected, because netem works only outbound.
    pub(crate) fn ifb_name(self, link_index: u32) -> String {
        format!("{self}-if{link_index}")
    }

    /// The impairment and the interface that such a device serves.
    pub(crate) fn of_ifb(link: &Link) -> Option<(Self, u32)> {
        let (id, index) =
            link.name.split_once("-if").filter(|_| link.kind.as_deref() == Some("ifb"))?;
        Self::parse(id).zip(index.parse().ok())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nd{}", self.0)
    }
}
