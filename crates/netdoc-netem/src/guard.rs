//! Keeps users from cutting off the SSH connection that they need to undo an impairment.

use std::net::IpAddr;
use std::time::Duration;

use netdoc_core::evidence::device::Link;
use netdoc_core::evidence::impairment::{Aim, Direction, Effects, Protocol};
use netdoc_linux::link_stack::{self, StackedLink};
use netdoc_linux::routes;

use crate::carriers::{self, Form};
use crate::spec::Spec;
use crate::ssh::{self, Proof, Session};
use crate::{Error, Result};

/// Beyond any of these limits, typing a command takes minutes or the connection times out.
const SEVERE_LOSS: f64 = 0.2;
const SEVERE_BURST_PACKETS: f64 = 8.0;
const SEVERE_DELAY: Duration = Duration::from_secs(1);
const SEVERE_BYTES_PER_S: u64 = 128_000 / 8;
const SEVERE_QUEUE_PACKETS: u32 = 10;
/// The usual ports of VPNs and overlay networks.
const TUNNEL_PORTS: [u16; 9] = [443, 500, 1194, 4500, 4789, 6081, 8472, 41_641, 51_820];

pub(crate) fn protect_ssh(link: &Link, spec: &Spec) -> Result<()> {
    if spec.lease.time_left().is_some() || !is_severe(&spec.effects, spec.direction) {
        return Ok(());
    }
    let (subnets, links) = (routes::subnets()?, link_stack::links()?);
    for Session { client, server, proof } in ssh::sessions()? {
        let has_address = |link: &StackedLink| {
            subnets
                .iter()
                .any(|subnet| subnet.dev == link.name && subnet.address.addr() == server.ip())
        };
        // The variable is inherited into other namespaces, and outlives its connection in tmux.
        if let Proof::Variable { port_has_listener } = proof
            && !links.iter().any(|link| has_address(link) && (link.is_tunnel || !port_has_listener))
        {
            continue;
        }
        let route = routes::toward(client, Some(server.ip()), None).ok();
        let next_hop = route.and_then(|route| route.gateway).unwrap_or(client.ip());
        let is_top = |top: &&StackedLink| {
            has_address(top) || route.is_some_and(|route| route.link_index == top.index)
        };
        let is_hit =
            |top: &&StackedLink| match carriers::form_on(&links, link.index, top.index, next_hop) {
                Some(Form::Plain) => spec
                    .aim
                    .may_cover_tcp(Some(client.ip()), [Some(client.port()), Some(server.port())]),
                Some(Form::Wrapped(far_end)) => may_cover_tunnel(&spec.aim, far_end),
                None => false,
            };
        if let Some(top) = links.iter().filter(is_top).find(is_hit) {
            let through = if top.index == link.index {
                String::new()
            } else {
                format!(" through {}", top.name)
            };
            return Err(Error::WouldLockOut { effects: spec.effects.describe(), client, through });
        }
    }
    Ok(())
}

fn may_cover_tunnel(aim: &Aim, far_end: Option<IpAddr>) -> bool {
    // Only a tunnel with an unknown remote address, such as a VPN, can run over TCP.
    let is_other_protocol = aim.protocol == Some(Protocol::Icmp)
        || aim.protocol == Some(Protocol::Tcp) && far_end.is_some();
    let any_protocol = Aim { protocol: None, ..aim.clone() };
    !is_other_protocol
        && TUNNEL_PORTS.into_iter().any(|port| any_protocol.may_cover_tcp(far_end, [Some(port); 2]))
}

fn is_severe(effects: &Effects, direction: Direction) -> bool {
    let passes: u8 = if direction == Direction::Both { 2 } else { 1 };
    let survival =
        ((1.0 - effects.loss.fraction()) * (1.0 - effects.corrupt.fraction())).powi(passes.into());
    survival <= 1.0 - SEVERE_LOSS
        || effects.burst_chances().is_some() && effects.burst_packets >= SEVERE_BURST_PACKETS
        || effects.longest_delay() * passes.into() >= SEVERE_DELAY
        || (1..SEVERE_BYTES_PER_S).contains(&effects.rate_bytes_per_s)
        || effects.queue_limit() < SEVERE_QUEUE_PACKETS
}
