//! Decodes what the kernel once sent of a rule set. The fuzz targets use this file too.
//!
//! A recording is a row of netlink messages. For nftables they are the replies to each dump, and
//! `DONE` ends a dump. For iptables-legacy each is one table, and its kind is the IP version.

use std::net::{IpAddr, SocketAddr};

use netdoc_core::analysis::firewall::{Host, Journey, Start, follow};
use netdoc_core::evidence::firewall::{Family, Interface, Packet, Ruleset};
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

/// A flow that root starts on the lab's client.
pub(crate) fn journey(ruleset: &Ruleset, protocol: u8, to: SocketAddr) -> Journey {
    let addresses: [IpAddr; 2] = [[10, 0, 1, 2].into(), [0xfd00, 1, 0, 0, 0, 0, 0, 2].into()];
    let route = |packet: &Packet| {
        let to = packet.destination.ip();
        let is_local = to.is_loopback() || addresses.contains(&to);
        let (index, name) = if is_local { (1, "lo") } else { (2, "eth0") };
        Some(Interface { index, name: name.into() })
    };
    let source = (addresses[usize::from(to.is_ipv6())], 40_000).into();
    let first = Packet { owner: Some((0, 0)), ..Packet::first(protocol, source, to) };
    follow(ruleset, Host { addresses: &addresses, route: &route }, &first, &Start::Here, false)
}
