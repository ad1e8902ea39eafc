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
const NTF_EXT_LEARNED: u8 = 0x10;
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

/// Adds the sizes of the neighbour tables, which all namespaces share. Netlink shows them inside a
/// namespace too, and /proc does not.
pub(crate) fn add_tables(snapshot: &mut Snapshot) -> Result<()> {
    let half_full = dump(
        "neighbour tables",
        Request::typed(libc::RTM_GETNEIGHTBL, &NeighbourTableMessage::default()),
        |payload| {
            let body = payload.get(4..)?;
            let (prefix, family) = match text(attribute(body, NDTA_NAME)?).as_str() {
                "arp_cache" => ("Arp", libc::AF_INET),
                "ndisc_cache" => ("Ndisc", libc::AF_INET6),
                _ => return None,
            };
            let limit = u32::at(attribute(body, NDTA_THRESH3)?, 0)?.into();
            let entries = u32::at(attribute(body, NDTA_CONFIG)?, 4)?.into();
            let statistics = attribute(body, NDTA_STATS)?;
            snapshot.counters.insert(format!("{prefix}TableFulls"), u64::at(statistics, 80)?);
            let levels = [
                ("limit", limit),
                ("entries", entries),
                ("forced_collections", u64::at(statistics, 72)?),
            ];
            snapshot.levels.extend(levels.map(|(name, level)| (format!("{prefix}.{name}"), level)));
            (entries >= limit / 2).then_some((prefix, family))
        },
    )?;
    for (prefix, family) in half_full {
        snapshot.levels.insert(format!("{prefix}.permanent"), permanent_entries(family)?);
    }
    Ok(())
}

/// Counts this namespace's entries that are exempt from the table's limit.
fn permanent_entries(family: i32) -> Result<u64> {
    let is_exempt = |payload: &[u8]| {
        let (state, flags) = (u16::at(payload, 8)?, u8::at(payload, 10)?);
        let is_exempt = state & libc::NUD_PERMANENT != 0 || flags & NTF_EXT_LEARNED != 0;
        (is_exempt && i32::from(u8::at(payload, 0)?) == family).then_some(())
    };
    let request = Request::typed(libc::RTM_GETNEIGH, &NeighbourMessage::default());
    Ok(dump("neighbours", request, is_exempt)?.len() as u64)
}

/// The lower `gc_thresh2` of the two families: past it, the kernel starts to evict entries.
pub fn soft_limit() -> Option<u32> {
    let request = Request::typed(libc::RTM_GETNEIGHTBL, &NeighbourTableMessage::default());
    let threshold = |payload: &[u8]| u32::at(attribute(payload.get(4..)?, NDTA_THRESH2)?, 0);
    dump("neighbour tables", request, threshold).ok()?.into_iter().min()
}
