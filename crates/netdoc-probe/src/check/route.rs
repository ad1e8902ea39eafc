//! Asks the kernel how one TCP flow leaves the calling thread's namespace.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use netdoc_core::Known;
use netdoc_core::evidence::firewall::TCP;
use netdoc_core::evidence::routing::{MAIN_TABLE, NoRoute, Route, RoutedFlow};
use netdoc_linux::routes::{self, Selectors};
use netdoc_linux::{Errno, policy_routing, rtnetlink};

pub(super) fn kernel_route(to: SocketAddr) -> netdoc_linux::Result<routes::Route> {
    let selectors = Selectors { protocol: Some(TCP), ..Selectors::default() };
    let first = routes::for_flow(to, selectors)?;
    // connect() chooses a source address and then looks again, which a `from` rule can change.
    routes::for_flow(to, Selectors { source: first.source, ..selectors })
}

/// With the time that the kernel took to answer.
pub(super) fn toward(to: SocketAddr) -> (Known<Result<Route, NoRoute>>, Duration) {
    let (began, answer) = (Instant::now(), kernel_route(to));
    let took = began.elapsed();
    (described(to, answer), took)
}

fn described(
    to: SocketAddr,
    answer: netdoc_linux::Result<routes::Route>,
) -> Known<Result<Route, NoRoute>> {
    let links = rtnetlink::links()?;
    let route = match answer {
        Ok(route) => route,
        Err(error) if is_refusal(error.errno) => return no_route(flow(None, to, "lo")).map(Err),
        Err(error) => return Err(error.into()),
    };
    let link = links.iter().find(|link| link.index == route.link_index);
    // A router can hold a million routes, so they are read only where the words need them.
    let policy = (route.table != MAIN_TABLE && !route.is_local).then(|| {
        let routing = policy_routing::toward(to.ip()).unwrap_or_default();
        routing.policy_words(&flow(route.source, to, "lo"), route.table)
    });
    Ok(Ok(Route {
        interface: link.map(|link| link.name.clone()).unwrap_or_default(),
        has_carrier: link.is_none_or(|link| link.carrier),
        source: route.source,
        gateway: route.gateway,
        is_local: route.is_local,
        policy,
    }))
}

/// No route, and the routes and rules of the kinds unreachable, blackhole and prohibit.
fn is_refusal(errno: Errno) -> bool {
    matches!(errno, Errno::ENETUNREACH | Errno::EHOSTUNREACH | Errno::EINVAL | Errno::EACCES)
}

pub(super) fn flow(source: Option<IpAddr>, to: SocketAddr, input: &str) -> RoutedFlow {
    RoutedFlow {
        source,
        destination: to.ip(),
        protocol: TCP,
        destination_port: to.port(),
        user: nix::unistd::geteuid().as_raw(),
        input: input.into(),
    }
}

pub(super) fn no_route(flow: RoutedFlow) -> Known<NoRoute> {
    let can_send_there = |address: IpAddr| match address {
        IpAddr::V4(v4) => flow.destination.is_ipv4() && !v4.is_loopback() && !v4.is_link_local(),
        IpAddr::V6(v6) => {
            flow.destination.is_ipv6() && !v6.is_loopback() && !v6.is_unicast_link_local()
        }
    };
    let subnets = routes::subnets()?.into_iter();
    let addressed: BTreeSet<String> = subnets
        .filter(|subnet| can_send_there(subnet.address.addr()))
        .map(|subnet| subnet.dev)
        .collect();
    let is_needed = |name: &String| {
        if flow.destination.is_loopback() { name == "lo" } else { addressed.contains(name) }
    };
    let down = rtnetlink::links()?.into_iter().filter(|link| !link.up).map(|link| link.name);
    Ok(NoRoute {
        routing: policy_routing::toward(flow.destination)?,
        down_interfaces: down.filter(is_needed).collect(),
        addressed_interfaces: addressed.into_iter().collect(),
        flow,
    })
}
