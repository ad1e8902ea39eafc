//! Keeps users from cutting off the SSH connection that they would need to undo it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use netdoc_core::evidence::device::Link;
use netdoc_core::evidence::impairment::{Direction, Effects};
use netdoc_linux::{procfs, routes};

use crate::spec::Spec;
use crate::{Error, Result};

/// Past any of these, typing a command takes minutes or the connection times out.
const SEVERE_LOSS: f64 = 0.2;
const SEVERE_BURST_PACKETS: f64 = 8.0;
const SEVERE_DELAY: Duration = Duration::from_secs(1);
const SEVERE_BYTES_PER_S: u64 = 128_000 / 8;
const SEVERE_QUEUE_PACKETS: u32 = 10;

pub(crate) fn protect_ssh(link: &Link, spec: &Spec) -> Result<()> {
    if spec.lease.time_left().is_some() || !is_severe(&spec.effects, spec.direction) {
        return Ok(());
    }
    let subnets = routes::subnets()?;
    for (client, server) in
        procfs::inherited_values("SSH_CONNECTION").iter().filter_map(|value| ends(value))
    {
        // The variable also follows the user into other namespaces.
        let Some(subnet) = subnets.iter().find(|subnet| subnet.address.addr() == server.ip())
        else {
            continue;
        };
        let routed_here = routes::toward(client, Some(server.ip()), None)
            .is_ok_and(|route| route.link_index == link.index);
        let is_aimed_at =
            spec.aim.may_cover_tcp(Some(client.ip()), [Some(client.port()), Some(server.port())]);
        if is_aimed_at && (routed_here || subnet.dev == link.name) {
            return Err(Error::WouldLockOut { effects: spec.effects.describe(), client });
        }
    }
    Ok(())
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

/// `CLIENT PORT SERVER PORT`, where an address may have `%interface`.
fn ends(value: &str) -> Option<(SocketAddr, SocketAddr)> {
    let mut words = value.split_whitespace();
    let mut end = || {
        let address: IpAddr = words.next()?.split('%').next()?.parse().ok()?;
        Some(SocketAddr::new(address.to_canonical(), words.next()?.parse().ok()?))
    };
    end().zip(end())
}
