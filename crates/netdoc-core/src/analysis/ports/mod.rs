//! How many connections the local port range allows.

mod demand;
mod usage;

use std::time::Duration;

pub use demand::Demand;
pub use usage::{Destination, Pool};

use crate::evidence::socket::TIME_WAIT;
use crate::util::units::PortRange;

/// With `tcp_tw_reuse`, unless `tcp_tw_reuse_delay` says otherwise.
pub(crate) const REUSE_AFTER: Duration = Duration::from_secs(1);

/// Clients that open a new connection for each request and close first.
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
        }
    }

    pub fn ports(&self) -> u32 {
        self.range.size().saturating_sub(self.reserved + self.bound)
    }

    /// How long one connection keeps its port.
    pub fn cycle(&self) -> Duration {
        self.hold + self.reuse_after.map_or(self.time_wait, |after| after.min(self.time_wait))
    }

    /// From one address of one client. A port serves each destination once at a time.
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
