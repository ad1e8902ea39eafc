//! Connection tracking's counters over netlink, for kernels that have no file for them, such as Ubuntu's.

use netdoc_core::evidence::counters::Counters;

use crate::netlink::{Attributes, Connection, Field, NETLINK_NETFILTER, Request, attribute};
use crate::{Context, Result};

/// `IPCTNL_MSG_CT_GET_STATS_CPU` of `NFNL_SUBSYS_CTNETLINK`.
const GET_STATISTICS: u16 = 1 << 8 | 4;
const HEADER: [u8; 4] = [0; 4];
/// `CTA_STATS_*`, with the names that the columns of `/proc/net/stat/nf_conntrack` get.
const COUNTERS: [(u16, &str); 8] = [
    (2, "ConntrackFound"),
    (4, "ConntrackInvalid"),
    (8, "ConntrackInsert"),
    (9, "ConntrackInsertFailed"),
    (10, "ConntrackDrop"),
    (11, "ConntrackEarlyDrop"),
    (12, "ConntrackIcmpError"),
    (13, "ConntrackSearchRestart"),
];

/// Summed over the CPUs. Asking loads connection tracking if it is not loaded.
pub fn counters() -> Result<Counters> {
    let mut counters = Counters::new();
    let add_cpu = |payload: &[u8]| {
        let body = payload.get(HEADER.len()..).unwrap_or_default();
        for (kind, name) in COUNTERS {
            if let Some(value) = attribute(body, kind).and_then(|value| u32::at(value, 0)) {
                *counters.entry(name.into()).or_default() += u64::from(u32::from_be(value));
            }
        }
    };
    Connection::open(NETLINK_NETFILTER)
        .and_then(|connection| {
            connection.dump(Request::new(GET_STATISTICS, Attributes::after(&HEADER)), add_cpu)
        })
        .map_err(|error| {
            if error.is_permission() { error.because("it needs CAP_NET_ADMIN") } else { error }
        })
        .doing("read connection tracking's counters")?;
    Ok(counters)
}
