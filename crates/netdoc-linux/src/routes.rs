//! The way out of this host toward one address.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use netlink_packet_core::Parseable;
use netlink_packet_route::AddressFamily;
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteMetric};
use nix::libc;
use nix::sys::socket::SockaddrStorage;

use crate::netlink::{Connection, NETLINK_ROUTE, Request};
use crate::{Context, Result};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Route {
    pub link_index: u32,
    pub gateway: Option<IpAddr>,
    /// Set on the route, or learned from a router.
    pub mtu: Option<u32>,
}

/// What `ip route get` answers. A link-local destination brings its own interface.
pub fn toward(to: SocketAddr, source: Option<IpAddr>, link_index: Option<u32>) -> Result<Route> {
    let mut question = RouteMessage::default();
    let (family, bits, scope) = match to {
        SocketAddr::V4(_) => (AddressFamily::Inet, 32, 0),
        SocketAddr::V6(v6) => (AddressFamily::Inet6, 128, v6.scope_id()),
    };
    question.header.address_family = family;
    question.header.destination_prefix_length = bits;
    question.attributes.push(RouteAttribute::Destination(to.ip().into()));
    if let Some(source) = source {
        question.header.source_prefix_length = bits;
        question.attributes.push(RouteAttribute::Source(source.into()));
    }
    question
        .attributes
        .extend(link_index.or((scope != 0).then_some(scope)).map(RouteAttribute::Oif));

    let mut route = Route::default();
    let decode = |payload: &[u8]| {
        for attribute in RouteMessage::parse(payload).into_iter().flat_map(|found| found.attributes)
        {
            match attribute {
                RouteAttribute::Oif(index) => route.link_index = index,
                RouteAttribute::Gateway(RouteAddress::Inet(v4)) => route.gateway = Some(v4.into()),
                RouteAttribute::Gateway(RouteAddress::Inet6(v6)) => route.gateway = Some(v6.into()),
                RouteAttribute::Metrics(metrics) => {
                    route.mtu = metrics.iter().find_map(|metric| match metric {
                        RouteMetric::Mtu(mtu) => Some(*mtu),
                        _ => None,
                    });
                }
                _ => {}
            }
        }
    };
    Connection::open(NETLINK_ROUTE)?
        .get(Request::typed(libc::RTM_GETROUTE, &question), decode)
        .doing(format!("find a route to {}", to.ip()))?;
    Ok(route)
}

/// An address of this host, with the length of its network.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Subnet {
    pub dev: String,
    pub address: IpNet,
    /// Whether its neighbours need ARP or neighbour discovery.
    pub resolves: bool,
}

pub fn subnets() -> Result<Vec<Subnet>> {
    use nix::net::if_::InterfaceFlags as Flags;
    let ip = |address: Option<SockaddrStorage>| Some(crate::datagram::endpoint(&address?)?.ip());
    let addresses = nix::ifaddrs::getifaddrs().doing("list this host's addresses")?;
    Ok(addresses
        .filter_map(|entry| {
            Some(Subnet {
                address: IpNet::with_netmask(ip(entry.address)?, ip(entry.netmask)?).ok()?,
                resolves: !entry.flags.intersects(Flags::IFF_LOOPBACK | Flags::IFF_NOARP),
                // An IPv4 address may have a label, such as eth0:1.
                dev: entry.interface_name.split(':').next()?.to_owned(),
            })
        })
        .collect())
}
