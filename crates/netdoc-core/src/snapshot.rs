//! What the kernel said at one moment: raw, with no rate or judgement in it.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use crate::census::Census;
use crate::device::{Link, Qdisc};
use crate::host::{DefaultRoute, Neighbour, Processes, UdpSockets};
use crate::impairment::Impairment;
use crate::socket::Owner;
use crate::{Known, Missing};

/// Totals by name, as nstat spells them.
pub type Counters = BTreeMap<String, u64>;

#[derive(Debug, Clone)]
pub struct Snapshot {
    /// When the counters were read, on a monotonic clock.
    pub taken_at: Duration,
    /// Read from the running kernel a moment ago.
    pub live: bool,
    pub counters: Counters,
    /// Each source of `counters`, by the name of what it covers, and whether it could be read.
    pub sources: Vec<(&'static str, Known<()>)>,
    /// Values that go up and down, such as `TCP.orphan` from sockstat.
    pub levels: Counters,
    pub links: Known<Vec<Link>>,
    /// Whether the links have their `driver_counters`.
    pub driver_statistics: Known<()>,
    pub qdiscs: Known<Vec<Qdisc>>,
    pub impairments: Known<Vec<Impairment>>,
    pub tcp: Known<Census>,
    pub udp: Known<UdpSockets>,
    pub processes: Known<Processes>,
    pub unresolved_neighbours: Known<Vec<Neighbour>>,
    pub default_routes: Known<Vec<DefaultRoute>>,
    /// By key, such as `net.core.somaxconn`.
    pub sysctls: BTreeMap<String, String>,
}

impl Default for Snapshot {
    fn default() -> Self {
        Self {
            taken_at: Duration::ZERO,
            live: false,
            counters: Counters::new(),
            sources: Vec::new(),
            links: not_read("interfaces"),
            driver_statistics: not_read("driver statistics"),
            qdiscs: not_read("qdiscs"),
            impairments: not_read("impairments"),
            levels: Counters::new(),
            tcp: not_read("TCP sockets"),
            udp: not_read("UDP sockets"),
            processes: not_read("processes"),
            unresolved_neighbours: not_read("neighbours"),
            default_routes: not_read("routes"),
            sysctls: BTreeMap::new(),
        }
    }
}

pub(crate) fn not_read<T>(what: &str) -> Known<T> {
    Err(Missing::new(format!("{what} were not read")))
}

impl Snapshot {
    /// Names the processes of sockets that were listed without them.
    pub fn attach_owners(&mut self, owner_of: impl Fn(u32) -> Option<Owner>) {
        if let Ok(census) = &mut self.tcp {
            census.attach_owners(&owner_of);
        }
        for socket in self.udp.iter_mut().flat_map(|udp| &mut udp.troubled) {
            socket.owner = owner_of(socket.inode);
        }
    }

    pub(crate) fn level(&self, name: &str) -> Known<u64> {
        self.levels
            .get(name)
            .copied()
            .ok_or_else(|| Missing::new(format!("the level of {name} could not be read")))
    }

    /// One of the numbers of a sysctl that holds several, such as `tcp_mem`.
    pub(crate) fn sysctl_field(&self, key: &str, index: usize) -> Known<u64> {
        let value: String = self.sysctl(key)?;
        let field = value.split_whitespace().nth(index).and_then(|field| field.parse().ok());
        field.ok_or_else(|| Missing::new(format!("{key} has the unexpected value '{value}'")))
    }

    pub fn sysctl<T: FromStr>(&self, key: &str) -> Known<T> {
        let value = self.sysctls.get(key).ok_or_else(|| {
            Missing::new(format!(
                "{key} is not visible here; a network namespace hides host-wide settings"
            ))
        })?;
        value.parse().map_err(|_| Missing::new(format!("{key} has the unexpected value '{value}'")))
    }
}
