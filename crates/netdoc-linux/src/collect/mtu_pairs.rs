//! Finds interfaces whose MTU is too large for the next interface that their packets pass through.

use std::net::{IpAddr, Ipv4Addr};

use netdoc_core::evidence::containers::{MtuPair, Relation};

use super::guests::Guest;
use crate::link_stack::{self, StackedLink};
use crate::{Result, routes};

/// The bytes that each kind of tunnel adds over IPv4. Over IPv6 it is 20 more.
const TUNNEL_HEADERS: [(&str, u32); 7] = [
    ("vxlan", 50),
    ("geneve", 50),
    ("gre", 24),
    ("gretap", 38),
    ("ipip", 20),
    ("sit", 20),
    ("wireguard", 60),
];
/// An address reserved for documentation, so only the default route matches it. Nothing is sent to
/// it.
const REMOTE_ADDRESS: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 77);
const MOST_PAIRS: usize = 100;

pub(super) fn find(guests: &[Guest<'_>], forwards: bool) -> Result<Vec<MtuPair>> {
    let mut links = link_stack::links()?;
    links.retain(|link| link.is_running);
    let toward = |address: IpAddr| {
        let index = routes::toward((address, 0).into(), None, None).ok()?.link_index;
        links.iter().find(|link| link.index == index)
    };
    let uplink = toward(REMOTE_ADDRESS.into());
    let mut pairs: Vec<MtuPair> = links
        .iter()
        .filter_map(|link| tunnelled(link, &links, link.far_end.map(toward), uplink))
        .collect();
    let ends = guests
        .iter()
        .flat_map(|guest| guest.found.veths.iter().map(move |(index, near)| (guest, *index, near)));
    for (guest, index, near) in ends.filter(|(.., near)| near.is_running) {
        let Some(far) = guest.links.iter().find(|link| link.index == index) else { continue };
        let pair =
            |relation, (interface, mtu): (&StackedLink, u32), carrier: &StackedLink| MtuPair {
                far_end: Some((guest.found.identity.clone(), far.name.clone())),
                ..plain_pair(relation, (interface, mtu), carrier)
            };
        // Where the default route leads through the veth, this namespace is the container.
        let is_guest_of_it = uplink
            .is_some_and(|uplink| uplink.index == near.index || Some(uplink.index) == near.master);
        let is_bridged = |port: &&StackedLink| {
            near.master.is_some() && port.master == near.master && port.peer.is_none()
        };
        let has_smaller_mtu = |carrier: &&StackedLink| carrier.mtu < far.mtu;
        pairs.extend(
            match (
                links.iter().filter(is_bridged).find(has_smaller_mtu),
                uplink.filter(has_smaller_mtu),
            ) {
                _ if uplink.is_some_and(|uplink| uplink.index == near.index) => (near.mtu
                    > far.mtu)
                    .then(|| pair(Relation::FarEndIsSmaller, (near, near.mtu), far)),
                _ if far.mtu > near.mtu => {
                    Some(pair(Relation::FarEndIsLarger, (far, far.mtu), near))
                }
                (Some(port), _) => Some(pair(Relation::Bridged, (near, far.mtu), port)),
                (_, Some(uplink)) if forwards || is_guest_of_it => {
                    Some(pair(Relation::Routed, (near, far.mtu), uplink))
                }
                _ => (near.mtu > far.mtu)
                    .then(|| pair(Relation::FarEndIsSmaller, (near, near.mtu), far)),
            },
        );
    }
    let is_known = |port: &StackedLink| {
        guests.iter().any(|guest| guest.found.identity.host_interfaces.contains(&port.name))
    };
    for bridge in links.iter().filter(|link| link.kind == "bridge") {
        let ports = || links.iter().filter(|port| port.master == Some(bridge.index));
        let Some(smallest) = ports().filter(|port| !is_known(port)).min_by_key(|port| port.mtu)
        else {
            continue;
        };
        let is_listed = |port: &StackedLink, pairs: &[MtuPair]| {
            pairs.iter().any(|pair| pair.interface == port.name)
        };
        // A NIC with jumbo frames is no fault, even if the guests on its bridge have a smaller MTU.
        let larger = ports().filter(|port| {
            port.mtu > smallest.mtu && ["veth", "tun"].contains(&port.kind.as_str())
        });
        let larger: Vec<_> = larger.filter(|port| !is_listed(port, &pairs)).collect();
        pairs.extend(
            larger
                .into_iter()
                .map(|port| plain_pair(Relation::Bridged, (port, port.mtu), smallest)),
        );
    }
    pairs.truncate(MOST_PAIRS);
    Ok(pairs)
}

fn plain_pair(
    relation: Relation,
    (interface, mtu): (&StackedLink, u32),
    carrier: &StackedLink,
) -> MtuPair {
    MtuPair {
        relation,
        interface: interface.name.clone(),
        mtu,
        carrier: carrier.name.clone(),
        carrier_mtu: carrier.mtu,
        overhead_bytes: 0,
        far_end: None,
    }
}

/// `toward_far_end` is none for a tunnel with many remote ends. The tunnel is then compared with
/// the NIC or uplink that has the largest MTU.
#[expect(clippy::option_option, reason = "a far end may have no route")]
fn tunnelled(
    tunnel: &StackedLink,
    links: &[StackedLink],
    toward_far_end: Option<Option<&StackedLink>>,
    uplink: Option<&StackedLink>,
) -> Option<MtuPair> {
    let (_, headers) = TUNNEL_HEADERS.iter().find(|(kind, _)| *kind == tunnel.kind)?;
    let cards = links.iter().filter(|link| link.kind.is_empty() && link.name != "lo");
    let carrier = toward_far_end.unwrap_or_else(|| {
        cards.chain(uplink).filter(|link| !link.is_tunnel).max_by_key(|link| link.mtu)
    })?;
    let overhead_bytes =
        headers + if tunnel.far_end.is_some_and(|end| end.is_ipv6()) { 20 } else { 0 };
    // The kernel's own fallback devices, such as tunl0, may be up and unused.
    let is_used = tunnel.far_end.is_some()
        || !["gre", "gretap", "ipip", "sit"].contains(&tunnel.kind.as_str());
    // Cilium gives its tunnel a large MTU on purpose, and sets the real MTU on its routes.
    let is_checked = is_used
        && carrier.index != tunnel.index
        && !tunnel.name.starts_with("cilium_")
        && tunnel.mtu < 65_000;
    (is_checked && tunnel.mtu + overhead_bytes > carrier.mtu).then(|| MtuPair {
        overhead_bytes,
        ..plain_pair(Relation::Tunnelled, (tunnel, tunnel.mtu), carrier)
    })
}
