//! Decodes what the kernel once sent of a rule set. The fuzz targets use this file too.
//!
//! A recording is a row of netlink messages. For nftables they are the replies to each dump, and
//! `DONE` ends a dump. For iptables-legacy each is one table, and its kind is the IP version.

use std::net::{IpAddr, SocketAddr};

use netdoc_core::analysis::firewall::{Host, Journey, Routed, Start, follow};
use netdoc_core::evidence::firewall::{Family, Interface, Ipset, Packet, Recent, Ruleset};
use netdoc_linux::firewall::{legacy, nftables};
use netdoc_linux::netlink::{Message, messages};

pub(crate) const DONE: u16 = 3;

pub(crate) fn nftables(recording: &[u8]) -> Ruleset {
    let mut replies = messages(recording);
    let tables = nftables::read_with(&mut |_, visit| {
        let of_this_dump = replies.by_ref().take_while(|reply| reply.kind != DONE);
        of_this_dump.for_each(|reply| visit(reply.payload));
        Ok(())
    });
    Ruleset { tables: tables.unwrap_or_default(), unread: Vec::new() }
}

pub(crate) fn xtables(recording: &[u8]) -> Ruleset {
    let table = |message: Message<'_>| {
        legacy::decode(if message.kind == 6 { Family::Ip6 } else { Family::Ip }, message.payload)
    };
    Ruleset { tables: messages(recording).filter_map(table).collect(), unread: Vec::new() }
}

/// The lab's client.
struct Client;

fn own_address(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { [10, 0, 1, 2].into() } else { [0xfd00, 1, 0, 0, 0, 0, 0, 2].into() }
}

impl Host for Client {
    fn has(&self, address: IpAddr) -> bool {
        address.is_loopback() || address == own_address(address)
    }

    fn route(&self, packet: &Packet) -> Option<Routed> {
        let is_local = self.has(packet.destination.ip());
        let (index, name) = if is_local { (1, "lo") } else { (2, "eth0") };
        Some(Routed { interface: Interface { index, name: name.into() }, gateway: None, is_local })
    }

    fn routes_by_mark(&self, _: &Packet) -> bool {
        false
    }

    fn reverse_path(&self, _: &Packet, _: bool) -> Option<u32> {
        Some(2)
    }

    fn address_on(&self, _: &Interface, other: IpAddr, _: bool) -> Option<IpAddr> {
        Some(own_address(other))
    }

    fn is_in_ipset(&self, _: &Ipset, _: &Packet) -> Option<bool> {
        None
    }

    fn recent_hits(&self, _: &Recent, _: IpAddr) -> Option<u32> {
        None
    }
}

/// A flow that root starts.
pub(crate) fn journey(ruleset: &Ruleset, protocol: u8, to: SocketAddr) -> Journey {
    let source = (own_address(to.ip()), 40_000).into();
    let first = Packet { owner: Some((0, 0)), ..Packet::first(protocol, source, to) };
    follow(ruleset, &Client, &first, &Start::Here, false)
}
