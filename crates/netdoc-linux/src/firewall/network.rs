//! What a firewall's rules can ask about the namespace of the calling thread.

use std::net::{IpAddr, SocketAddr};

use netdoc_core::analysis::firewall::{Host, Journey, Start, follow};
use netdoc_core::evidence::firewall::{Interface, Packet, Ruleset, TCP, UDP};
use nix::unistd::{getegid, geteuid};

use crate::link_stack::{self, StackedLink};
use crate::procfs;
use crate::routes::{self, Route, Selectors};

/// A namespace's addresses and interfaces. What cannot be read is left empty.
pub struct Network {
    pub addresses: Vec<IpAddr>,
    pub links: Vec<StackedLink>,
}

impl Network {
    pub fn read() -> Self {
        let subnets = routes::subnets().unwrap_or_default();
        Self {
            addresses: subnets.iter().map(|subnet| subnet.address.addr()).collect(),
            links: link_stack::links().unwrap_or_default(),
        }
    }

    pub fn has(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.addresses.contains(&address)
    }

    pub fn link(&self, index: u32) -> Option<&StackedLink> {
        self.links.iter().find(|link| link.index == index)
    }

    pub fn interface(&self, index: u32) -> Option<Interface> {
        Some(Interface { index, name: self.link(index)?.name.clone() })
    }

    /// For a packet that comes out of this veth: the interface that the IP layer sees it on, and
    /// whether it only crosses a bridge. None if the IP layer does not see it.
    pub fn arrival(
        &self,
        veth: u32,
        gateway: Option<IpAddr>,
        to: SocketAddr,
    ) -> Option<(Interface, bool)> {
        let master = self.link(veth)?.master.and_then(|index| self.link(index));
        let is_next_hop = self.has(gateway.unwrap_or(to.ip()));
        let (arrival, is_only_bridged) = match master {
            Some(bridge) if bridge.kind == "bridge" => (bridge.index, !is_next_hop),
            // Calico's gateway address is not assigned to any interface.
            None if is_next_hop || gateway.is_some() => (veth, false),
            _ => return None,
        };
        (!is_only_bridged || filters_bridged(arrival, to))
            .then_some((self.interface(arrival)?, is_only_bridged))
    }

    pub fn route(&self, packet: &Packet) -> Option<Route> {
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

    pub fn follow(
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
pub fn own_packet(protocol: u8, source: SocketAddr, to: SocketAddr) -> Packet {
    let owner = Some((geteuid().as_raw(), getegid().as_raw()));
    Packet { owner, ..Packet::first(protocol, source, to) }
}

/// `br_netfilter` shows bridged packets to the IP firewall, as if they were routed back to the bridge.
fn filters_bridged(bridge: u32, to: SocketAddr) -> bool {
    let tables = if to.is_ipv4() { "iptables" } else { "ip6tables" };
    procfs::sysctl(&format!("net.bridge.bridge-nf-call-{tables}")).is_ok_and(|value| value == "1")
        && routes::toward(to, None, None).is_ok_and(|route| route.link_index == bridge)
}

pub fn forwards(interface: &str, to: SocketAddr) -> bool {
    let conf = |family: &str, name: &str, key: &str| {
        procfs::sysctl(&format!("net.{family}.conf.{}.{key}", name.replace('.', "/"))).ok()
    };
    let is_off = |value: Option<String>| value.is_some_and(|value| value == "0");
    if to.is_ipv4() {
        !is_off(conf("ipv4", interface, "forwarding"))
    } else {
        !is_off(conf("ipv6", "all", "forwarding"))
            || conf("ipv6", interface, "force_forwarding").is_some_and(|value| value == "1")
    }
}
