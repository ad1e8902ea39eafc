//! How many connections the local port range allows.

mod demand;
mod reuse;
mod usage;
mod widening;

use std::time::Duration;

pub use demand::Demand;
pub use reuse::Reuse;
pub use usage::{Destination, Pool, time_wait_share};
pub use widening::KeptPorts;
pub(crate) use widening::{USUAL_LOWEST_PORT, Widening};

use crate::evidence::socket::TIME_WAIT;
use crate::util::units::PortRange;

/// With `tcp_tw_reuse`, unless `tcp_tw_reuse_delay` says otherwise.
pub(crate) const REUSE_AFTER: Duration = Duration::from_secs(1);

/// The local ports of clients that open a new connection for each request and close it first.
#[derive(Debug, Clone)]
pub struct Budget {
    pub range: PortRange,
    /// Ports of the range that `connect` never picks.
    pub reserved: u32,
    pub bound: u32,
    pub time_wait: Duration,
    /// When `tcp_tw_reuse` lets a port in TIME_WAIT be taken again.
    pub reuse_after: Option<Duration>,
    /// How long a connection stays open.
    pub hold: Duration,
    pub clients: u64,
    pub source_ips: u64,
    pub destinations: u64,
    /// `tcp_max_tw_buckets`. Past it, a closed connection frees its port at once.
    pub most_time_wait: Option<u32>,
    /// The share of connections that leave a TIME_WAIT socket on the client. If the server closes
    /// first, the TIME_WAIT socket is on the server.
    pub time_wait_share: f64,
    pub reuse: Reuse,
    pub kept_ports: KeptPorts,
    /// The host lacks ports already, so an advised range must also end that shortage.
    pub is_short_now: bool,
}

impl Budget {
    pub fn new(range: PortRange) -> Self {
        Self {
            range,
            reserved: 0,
            bound: 0,
            time_wait: TIME_WAIT,
            reuse_after: None,
            hold: Duration::ZERO,
            clients: 1,
            source_ips: 1,
            destinations: 1,
            most_time_wait: None,
            time_wait_share: 1.0,
            reuse: Reuse::default(),
            kept_ports: KeptPorts::default(),
            is_short_now: false,
        }
    }

    pub fn ports(&self) -> u32 {
        self.range.size().saturating_sub(self.reserved + self.bound)
    }

    /// How long one connection keeps its port.
    pub fn cycle(&self) -> Duration {
        self.hold + self.reuse_after.map_or(self.time_wait, |after| after.min(self.time_wait))
    }

    /// The most ports that TIME_WAIT can hold toward each destination, if that leaves some free.
    pub fn time_wait_cap(&self) -> Option<u32> {
        let pairs = u32::try_from(self.source_ips.saturating_mul(self.destinations)).ok()?;
        Some(self.most_time_wait?.div_ceil(pairs)).filter(|&cap| cap < self.ports())
    }

    /// The highest rate from one source address to one destination, if each connection keeps its
    /// port for a whole cycle.
    pub fn per_destination_per_s(&self) -> f64 {
        f64::from(self.ports()) / self.cycle().as_secs_f64()
    }

    /// Pairs of a source address and a destination, each of which has the whole range.
    pub fn pairs(&self) -> f64 {
        self.clients as f64 * self.source_ips as f64 * self.destinations as f64
    }

    pub fn total_per_s(&self) -> f64 {
        self.per_destination_per_s() * self.pairs()
    }
}
