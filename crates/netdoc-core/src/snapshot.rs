//! What the kernel said at one moment: raw, with no rate or judgement in it.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use crate::device::{Link, Qdisc};
use crate::impairment::Impairment;
use crate::{Known, Missing};

/// Totals by name, as nstat spells them.
pub type Counters = BTreeMap<String, u64>;

#[derive(Debug, Clone)]
pub struct Snapshot {
    /// When the counters were read, on a monotonic clock.
    pub taken_at: Duration,
    pub counters: Counters,
    /// Each source of `counters`, by the name of what it covers, and whether it could be read.
    pub sources: Vec<(&'static str, Known<()>)>,
    pub links: Known<Vec<Link>>,
    pub qdiscs: Known<Vec<Qdisc>>,
    pub impairments: Known<Vec<Impairment>>,
    /// By key, such as `net.core.somaxconn`.
    pub sysctls: BTreeMap<String, String>,
}

impl Default for Snapshot {
    fn default() -> Self {
        Self {
            taken_at: Duration::ZERO,
            counters: Counters::new(),
            sources: Vec::new(),
            links: not_read("interfaces"),
            qdiscs: not_read("qdiscs"),
            impairments: not_read("impairments"),
            sysctls: BTreeMap::new(),
        }
    }
}

fn not_read<T>(what: &str) -> Known<T> {
    Err(Missing::new(format!("{what} were not read")))
}

impl Snapshot {
    pub fn sysctl<T: FromStr>(&self, key: &str) -> Known<T> {
        let value = self
            .sysctls
            .get(key)
            .ok_or_else(|| Missing::new(format!("{key} is not visible from here")))?;
        value.parse().map_err(|_| Missing::new(format!("{key} has the unexpected value '{value}'")))
    }
}
