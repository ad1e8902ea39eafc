//! Why connection tracking took a flow's packets for invalid, and whether anyone wanted them.

use std::net::SocketAddr;

use crate::evidence::conntrack::{is_private, short_timeout};
use crate::evidence::events::{Direction, Drops, Phase};
use crate::evidence::invalid::{Entry, Invalid};
use crate::evidence::window::Window;

pub(crate) const BE_LIBERAL: &str = "net.netfilter.nf_conntrack_tcp_be_liberal";
pub(crate) const LOOSE: &str = "net.netfilter.nf_conntrack_tcp_loose";
const FIRST_CLIENT_PORT: u16 = 1024;
const FIRST_EPHEMERAL_PORT: u16 = 32_768;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    /// Only the server's packets pass this host.
    MissedSyn,
    /// Only the client's packets pass this host.
    MissedReply,
    /// Data of a connection that has no entry, where connection tracking does not pick those up.
    MissedHandshake,
    /// A segment outside the window is not translated, and this host answers it with a reset.
    WindowReset,
    /// A rule drops a segment outside the window.
    WindowDrop,
}

pub(crate) struct InvalidFlow<'a> {
    pub(crate) cause: Cause,
    pub(crate) drops: &'a Drops,
    pub(crate) found: &'a Invalid,
    pub(crate) client: SocketAddr,
    pub(crate) server: SocketAddr,
    pub(crate) is_from_server: bool,
}

/// Leaves out what strangers send, late packets, and what another rule explains.
pub(crate) fn invalid_flows(window: &Window) -> Vec<InvalidFlow<'_>> {
    let all = || window.events.iter().flat_map(|events| &events.drops);
    let flow = |drops| {
        let flow = judge(window, drops)?;
        // A rule that also drops their SYNs blocks these hosts, whatever the state of the packets.
        let is_its_syn = |it: &Drops| {
            it.phase == Phase::Handshake
                && it
                    .ends
                    .is_some_and(|ends| ends.0.ip() == flow.client.ip() && ends.1 == flow.server)
        };
        let is_blocked = all().any(is_its_syn)
            || window.stuck_connects.iter().flatten().any(|it| {
                (it.source.ip(), it.to) == (flow.client.ip(), flow.server)
                    && !it.blockers.is_empty()
            });
        (!is_blocked).then_some(flow)
    };
    all().filter_map(flow).collect()
}

fn judge<'a>(window: &Window, drops: &'a Drops) -> Option<InvalidFlow<'a>> {
    let (found, (from, to)) = (drops.invalid.as_ref()?, drops.ends_if_maybe_invalid()?);
    let checks_window = window.now.sysctl::<u8>(BE_LIBERAL) != Ok(1);
    // The internet cannot send through a gateway from or to these without NAT.
    let is_inside = is_private(from.ip()) || is_private(to.ip());
    let cause = match (drops.direction, drops.phase, found.entry) {
        // Late FINs and resets have no data.
        (Direction::Received, Phase::InUse, Entry::Established | Entry::Reset)
        | (Direction::Received, Phase::Idle, Entry::Established)
            if found.is_translated && checks_window && window.or_zero("TcpOutRsts").is_rising() =>
        {
            Cause::WindowReset
        }
        _ if drops.direction != Direction::Forwarded || found.rules.is_empty() => return None,
        (_, Phase::HandshakeReply, Entry::Missing) if is_inside && may_be_reply(from, to) => {
            Cause::MissedSyn
        }
        (_, Phase::InUse | Phase::Idle, Entry::OnlySyn) => Cause::MissedReply,
        (_, Phase::InUse, Entry::Established) if checks_window => Cause::WindowDrop,
        // With a short timeout, the entry has more likely expired.
        (_, Phase::InUse, Entry::Missing)
            if is_inside
                && window.now.sysctl::<u8>(LOOSE) == Ok(0)
                && short_timeout(&window.now) == Ok(None) =>
        {
            Cause::MissedHandshake
        }
        _ => return None,
    };
    let is_from_server = match cause {
        Cause::MissedSyn => true,
        Cause::MissedReply => false,
        _ => from.port() < to.port(),
    };
    let (client, server) = if is_from_server { (to, from) } else { (from, to) };
    Some(InvalidFlow { cause, drops, found, client, server, is_from_server })
}

/// A scanner sends from a client's port to those of services, and a server does the opposite.
fn may_be_reply(from: SocketAddr, to: SocketAddr) -> bool {
    let is_service = from.port() < FIRST_EPHEMERAL_PORT;
    to.port() >= if is_service { FIRST_CLIENT_PORT } else { FIRST_EPHEMERAL_PORT }
}
