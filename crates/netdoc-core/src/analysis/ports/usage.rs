//! How much of the port range a live host is using.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Budget, REUSE_AFTER};
use crate::Known;
use crate::evidence::snapshot::Snapshot;
use crate::evidence::socket::Owner;
use crate::evidence::tcp_summary::{Ports, Service, Tally};
use crate::util::units::{PortRange, PortSet};

/// The ports that the kernel may hand out by itself.
#[derive(Debug, Clone)]
pub struct Pool {
    pub range: PortRange,
    reserved: PortSet,
    bound: Ports,
    /// `tcp_tw_reuse`: 0 off, 1 on, 2 for loopback only. It takes timestamps, so 0 without them.
    pub reuse_mode: u8,
    reuse_after: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Destination {
    pub source: IpAddr,
    pub peer: SocketAddr,
    pub used: u32,
    pub time_wait: u32,
    pub used_pct: f64,
    /// Whether `tcp_tw_reuse` lets a new connection take a port in TIME_WAIT.
    pub(crate) time_wait_reusable: bool,
    #[serde(skip)]
    pub owner: Option<Owner>,
}

impl Pool {
    pub fn of(host: &Snapshot) -> Known<Self> {
        let timestamps = host.sysctl::<u8>("net.ipv4.tcp_timestamps") != Ok(0);
        Ok(Self {
            range: host.sysctl("net.ipv4.ip_local_port_range")?,
            reserved: host.sysctl("net.ipv4.ip_local_reserved_ports").unwrap_or_default(),
            bound: host
                .tcp
                .as_ref()
                .map(|summary| summary.services.bound.clone())
                .unwrap_or_default(),
            reuse_mode: host
                .sysctl("net.ipv4.tcp_tw_reuse")
                .ok()
                .filter(|_| timestamps)
                .unwrap_or(0),
            reuse_after: host
                .sysctl("net.ipv4.tcp_tw_reuse_delay")
                .map_or(REUSE_AFTER, Duration::from_millis),
        })
    }

    #[must_use]
    pub fn reserving(self, reserved: PortSet) -> Self {
        Self { reserved, ..self }
    }

    /// The ports of the range, reserved ones aside, for which `test` holds.
    pub(crate) fn count(&self, test: impl Fn(u16) -> bool) -> u32 {
        let reserved =
            self.reserved.ports().filter(|&port| self.range.contains(port) && test(port));
        let all = (self.range.low()..=self.range.high()).filter(|&port| test(port));
        all.map(|_| 1).sum::<u32>() - reserved.map(|_| 1).sum::<u32>()
    }

    pub(crate) fn is_bound(&self, port: u16) -> bool {
        self.bound.contains(port)
    }

    pub fn budget(&self) -> Budget {
        Budget {
            reserved: self.reserved.count_within(self.range),
            bound: self.count(|port| self.is_bound(port)),
            reuse_after: (self.reuse_mode == 1).then_some(self.reuse_after),
            ..Budget::new(self.range)
        }
    }

    /// Fullest first. A server's TIME_WAIT sockets use no ephemeral port, and are not here.
    pub fn destinations(&self, host: &Snapshot) -> Known<Vec<Destination>> {
        let ports = f64::from(self.budget().ports().max(1));
        let pairs = host.tcp.as_ref()?.merged(|group, _| match group.service {
            Service::Outbound(peer) => Some((group.source?, peer)),
            Service::Inbound(_) => None,
        });
        let describe = |((source, peer), tally): ((IpAddr, SocketAddr), Tally)| Destination {
            source,
            peer,
            used: tally.sockets,
            time_wait: tally.time_wait,
            used_pct: f64::from(tally.sockets) * 100.0 / ports,
            time_wait_reusable: self.reuse_mode == 1
                || self.reuse_mode == 2 && (source.is_loopback() || peer.ip().is_loopback()),
            owner: tally.owner,
        };
        let mut destinations: Vec<_> = pairs.into_iter().map(describe).collect();
        destinations.sort_by_key(|destination| std::cmp::Reverse(destination.used));
        Ok(destinations)
    }
}
