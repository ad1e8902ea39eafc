//! Tries a probe on the firewall of the calling thread's network namespace.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use netdoc_core::analysis::firewall::{Host, Journey, Observed, Start, follow, judge};
use netdoc_core::evidence::firewall::{Blocker, Interface, Packet, Ruleset, TCP, UDP};
use netdoc_linux::link_stack::{self, StackedLink};
use netdoc_linux::procfs;
use netdoc_linux::routes::{self, Route, Selectors};
use nix::unistd::{getegid, geteuid};

use crate::Source;

/// The rules are read again after this long, or after this many times as long as reading took.
const REFRESH: (Duration, u32) = (Duration::from_secs(1), 20);
/// Of the time until then, this part may be spent on trying probes. It bounds the cost of a sweep.
const WORK_SHARE: u32 = 10;

/// A namespace's addresses and interfaces. What cannot be read is left empty.
pub(crate) struct Network {
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) links: Vec<StackedLink>,
}

impl Network {
    pub(crate) fn read() -> Self {
        let subnets = routes::subnets().unwrap_or_default();
        Self {
            addresses: subnets.iter().map(|subnet| subnet.address.addr()).collect(),
            links: link_stack::links().unwrap_or_default(),
        }
    }

    pub(crate) fn has(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.addresses.contains(&address)
    }

    pub(crate) fn link(&self, index: u32) -> Option<&StackedLink> {
        self.links.iter().find(|link| link.index == index)
    }

    pub(crate) fn interface(&self, index: u32) -> Option<Interface> {
        Some(Interface { index, name: self.link(index)?.name.clone() })
    }

    pub(crate) fn route(&self, packet: &Packet) -> Option<Route> {
        let source = packet.source.ip();
        let own = Selectors {
            protocol: Some(packet.protocol).filter(|protocol| [TCP, UDP].contains(protocol)),
            mark: packet.mark.filter(|mark| *mark != 0),
            ..Selectors::default()
        };
        let input = (!self.has(source)).then_some(packet.input.index);
        // The kernel has no answer for an arriving packet while forwarding is off.
        routes::for_flow(packet.destination, Selectors { source: Some(source), input, ..own })
            .or_else(|_| routes::for_flow(packet.destination, own))
            .ok()
    }

    pub(crate) fn follow(
        &self,
        ruleset: &Ruleset,
        (first, start): (&Packet, &Start),
        counts_this_flow: bool,
    ) -> Journey {
        let route = |packet: &Packet| self.interface(self.route(packet)?.link_index);
        let host = Host { addresses: &self.addresses, route: &route };
        follow(ruleset, host, first, start, counts_this_flow)
    }
}

/// A packet that this process sends.
pub(crate) fn own_packet(protocol: u8, source: SocketAddr, to: SocketAddr) -> Packet {
    let owner = Some((geteuid().as_raw(), getegid().as_raw()));
    Packet { owner, ..Packet::first(protocol, source, to) }
}

/// The rules as they were a moment ago, for probes that have failed.
pub(crate) struct RecentRules {
    ruleset: Ruleset,
    network: Network,
    good_until: Instant,
    work_left: Duration,
    blockers: HashMap<SocketAddr, Option<Blocker>>,
}

impl RecentRules {
    pub(crate) fn read() -> Self {
        let began = Instant::now();
        let (ruleset, network) = (netdoc_linux::firewall::read(), Network::read());
        let good_for = REFRESH.0.max(began.elapsed() * REFRESH.1);
        Self {
            ruleset,
            network,
            good_until: Instant::now() + good_for,
            work_left: good_for / WORK_SHARE,
            blockers: HashMap::new(),
        }
    }

    pub(crate) fn is_stale(&self) -> bool {
        Instant::now() >= self.good_until
    }

    /// The rule that certainly discards such a probe, or its reply.
    pub(crate) fn blocker(
        &mut self,
        protocol: u8,
        source: &Source,
        to: SocketAddr,
    ) -> Option<&Blocker> {
        let can_try = !self.ruleset.tables.is_empty() && !self.work_left.is_zero();
        if can_try && !self.blockers.contains_key(&to) {
            let began = Instant::now();
            self.blockers.insert(to, self.find(protocol, source, to));
            self.work_left = self.work_left.saturating_sub(began.elapsed());
        }
        self.blockers.get(&to)?.as_ref()
    }

    /// Each probe has a source port of its own, so the rule must discard both ends of their range.
    fn find(&self, protocol: u8, source: &Source, to: SocketAddr) -> Option<Blocker> {
        let route = source.route(to)?;
        let range = procfs::sysctl("net.ipv4.ip_local_port_range").ok()?;
        let (low, high) = range.split_once(' ')?;
        let [low, high] = [low, high].map(|port| {
            let first =
                own_packet(protocol, SocketAddr::new(route.source?, port.parse().ok()?), to);
            // With -I, the probe may leave by another interface than the one that would be followed.
            self.network.route(&first).filter(|usual| usual.link_index == route.link_index)?;
            let journey = self.network.follow(&self.ruleset, (&first, &Start::Here), false);
            Some(judge(&self.ruleset, journey, Observed::Silence, |_| None).culprit?.0)
        });
        low.filter(|low| high.is_some_and(|high| high.place == low.place))
    }
}
