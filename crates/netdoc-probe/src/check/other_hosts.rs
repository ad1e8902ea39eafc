//! What the rules do with other hosts, where netdoc's own connection took another way.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use netdoc_core::analysis::firewall::Start;
use netdoc_core::evidence::firewall::{
    Chain, Condition, Field, Hook, Packet, Ruleset, Step, TCP, Table, Translation,
};
use netdoc_linux::firewall::network::Network;

use super::client::likely_arrivals;
use super::passage::CLIENT_PORT;

/// Of the interfaces, and of the sources that rules name. Each is tested against all the rules.
const MOST_TRIED: usize = 8;

/// An address reserved for documentation, which no rule is likely to name. No packet has it.
pub(super) fn outside_client(to: SocketAddr) -> IpAddr {
    if to.is_ipv4() {
        Ipv4Addr::new(203, 0, 113, 77).into()
    } else {
        Ipv6Addr::new(0x2001, 0xdb8, 0x77, 0, 0, 0, 0, 1).into()
    }
}

/// The destination NAT that some other host's connection to this local address would meet.
pub(super) fn forwarding(
    network: &Network,
    ruleset: &Ruleset,
    to: SocketAddr,
) -> Option<Translation> {
    let translates = |chain: &Chain| {
        chain.base.as_ref().is_some_and(|base| base.is_nat && base.hook == Hook::Prerouting)
    };
    let tables: Vec<&Table> =
        ruleset.tables.iter().filter(|table| table.chains.iter().any(translates)).collect();
    if tables.is_empty() || to.ip().is_loopback() {
        return None;
    }
    let outside = outside_client(to);
    let clients = [outside].into_iter().chain(named_sources(&tables, to).take(MOST_TRIED));
    let likely = clients.flat_map(|client| {
        likely_arrivals(client, to, network).into_iter().map(move |(input, _)| (client, input))
    });
    let others = network.links.iter().filter(|link| link.name != "lo" && link.master.is_none());
    let others = others.filter_map(|link| Some((outside, network.interface(link.index)?)));
    likely.chain(others.take(MOST_TRIED)).find_map(|(client, input)| {
        let first = Packet::first(TCP, (client, CLIENT_PORT).into(), to);
        let start = Start::Arrives(input);
        network
            .follow(ruleset, (&first, &start), false)
            .translation
            .filter(|_| !network.has(client))
    })
}

/// An address from each network that a rule of these tables wants as the source.
fn named_sources(tables: &[&Table], to: SocketAddr) -> impl Iterator<Item = IpAddr> {
    let rules = tables.iter().flat_map(|table| &table.chains).flat_map(|chain| &chain.rules);
    rules.flat_map(|rule| &rule.steps).filter_map(move |step| {
        let Step::If(Condition::Range { operand, low, is_negated: false, .. }) = step else {
            return None;
        };
        match (&operand.field, to.is_ipv4()) {
            (Field::Network(12), true) => {
                Some(IpAddr::from(*low.to_be_bytes().first_chunk::<4>()?))
            }
            (Field::Network(8), false) => Some(IpAddr::from(low.to_be_bytes())),
            _ => None,
        }
    })
}
