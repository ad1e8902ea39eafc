//! The interfaces that a flow passes: the one that it is routed through, and all that lie under it.

use std::net::{IpAddr, SocketAddr};

use netdoc_linux::link_stack::{self, StackedLink};
use netdoc_linux::routes;

/// More than any real stack of interfaces. It ends the search if a tunnel is routed through itself.
const MOST_LAYERS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// The flow's own addresses and ports are visible.
    Plain,
    /// The flow is inside a tunnel's packets. Holds the tunnel's remote address, if that is known.
    Wrapped(Option<IpAddr>),
}

/// How the flow toward `next_hop` through `top` looks on the `wanted` interface. None if it does not pass there.
pub(crate) fn form_on(
    links: &[StackedLink],
    wanted: u32,
    top: u32,
    next_hop: IpAddr,
) -> Option<Form> {
    descend(links, wanted, (top, next_hop), Form::Plain, MOST_LAYERS)
}

fn descend(
    links: &[StackedLink],
    wanted: u32,
    (index, next_hop): (u32, IpAddr),
    form: Form,
    layers: usize,
) -> Option<Form> {
    if index == wanted {
        return Some(form);
    }
    let (link, layers) = (links.iter().find(|link| link.index == index)?, layers.checked_sub(1)?);
    if link.is_tunnel {
        let Some(far_end) = link.far_end else {
            // The packets of a VPN can leave by any interface that has a route.
            let may_carry = |other: &StackedLink| {
                !other.is_tunnel
                    && other.index != 1
                    && netdoc_linux::rtnetlink::has_route_through(other.index).unwrap_or(true)
            };
            return links.iter().filter(|other| may_carry(other)).find_map(|other| {
                descend(links, wanted, (other.index, next_hop), Form::Wrapped(None), layers)
            });
        };
        let route = routes::toward(SocketAddr::new(far_end, 0), None, None).ok()?;
        let below = (route.link_index, route.gateway.unwrap_or(far_end));
        return descend(links, wanted, below, Form::Wrapped(Some(far_end)), layers);
    }
    let learned =
        (link.kind == "bridge").then(|| link_stack::port_toward(index, next_hop)).flatten();
    let ports = links.iter().filter(|port| {
        port.master == Some(index) && learned.is_none_or(|learned| learned == port.index)
    });
    ports
        .map(|port| port.index)
        .chain(link.parent)
        .find_map(|lower| descend(links, wanted, (lower, next_hop), form, layers))
}
