//! ARP and neighbour discovery: the entries that get no answer, and how full the tables are.

use std::net::IpAddr;
use std::time::Duration;

use netdoc_core::evidence::device::Link;
use netdoc_core::evidence::host::Neighbour;
use netdoc_core::evidence::snapshot::Snapshot;
use netlink_packet_core::Parseable;
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::neighbour_table::NeighbourTableMessage;
use nix::libc;

use crate::Result;
use crate::netlink::{Field, Request, attribute, text};
use crate::rtnetlink::{dump, link_name};

/// Ages come in hundredths of a second (`USER_HZ`).
const TICK: Duration = Duration::from_millis(10);
const NDTA_NAME: u16 = 1;
const NDTA_THRESH2: u16 = 3;
const NDTA_THRESH3: u16 = 4;
const NDTA_CONFIG: u16 = 5;
const NDTA_STATS: u16 = 7;

pub fn unresolved(links: &[Link]) -> Result<Vec<Neighbour>> {
    dump(
        "neighbours",
        Request::typed(libc::RTM_GETNEIGH, &NeighbourMessage::default()),
        |payload| {
            let message = NeighbourMessage::parse(payload).ok()?;
            let failed = message.header.state == NeighbourState::Failed;
            if !failed && message.header.state != NeighbourState::Incomplete {
                return None;
            }
            let (mut address, mut since_change) = (None, None);
            for attribute in message.attributes {
                match attribute {
                    NeighbourAttribute::Destination(NeighbourAddress::Inet(v4)) => {
                        address = Some(IpAddr::from(v4))
                    }
                    NeighbourAttribute::Destination(NeighbourAddress::Inet6(v6)) => {
                        address = Some(IpAddr::from(v6))
                    }
                    NeighbourAttribute::CacheInfo(ages) => since_change = Some(TICK * ages.updated),
                    _ => {}
                }
            }
            Some(Neighbour {
                address: address?,
                dev: link_name(links, message.header.ifindex),
                failed,
                since_change: since_change?,
            })
        },
    )
}

/// The tables are the whole host's. Netlink shows them inside a namespace too, where /proc does not.
pub(crate) fn add_tables(snapshot: &mut Snapshot) -> Result<()> {
    dump(
        "neighbour tables",
        Request::typed(libc::RTM_GETNEIGHTBL, &NeighbourTableMessage::default()),
        |payload| {
            let body = payload.get(4..)?;
            let prefix = match text(attribute(body, NDTA_NAME)?).as_str() {
                "arp_cache" => "Arp",
                "ndisc_cache" => "Ndisc",
                _ => return None,
            };
            snapshot.levels.insert(
                format!("{prefix}.limit"),
                u32::at(attribute(body, NDTA_THRESH3)?, 0)?.into(),
            );
            snapshot.levels.insert(
                format!("{prefix}.entries"),
                u32::at(attribute(body, NDTA_CONFIG)?, 4)?.into(),
            );
            snapshot
                .counters
                .insert(format!("{prefix}TableFulls"), u64::at(attribute(body, NDTA_STATS)?, 80)?)
        },
    )
    .map(drop)
}

/// The lower `gc_thresh2` of the two families: past it, the kernel starts to evict entries.
pub fn soft_limit() -> Option<u32> {
    let request = Request::typed(libc::RTM_GETNEIGHTBL, &NeighbourTableMessage::default());
    let threshold = |payload: &[u8]| u32::at(attribute(payload.get(4..)?, NDTA_THRESH2)?, 0);
    dump("neighbour tables", request, threshold).ok()?.into_iter().min()
}
