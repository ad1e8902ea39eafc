//! Dropped packets that connection tracking may have taken for invalid.

use std::net::SocketAddr;

use super::events::{Direction, Drops, Phase};
use super::firewall::{Blocker, TCP};

/// What was found out about the last packet of such a flow.
#[derive(Debug, Clone)]
pub struct Invalid {
    pub entry: Entry,
    /// NAT translates the valid packets of this connection.
    pub is_translated: bool,
    /// The rules that drop the packet only because it is invalid.
    pub rules: Vec<Blocker>,
}

/// What the connection tracking table has for a packet's own addresses and ports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    Missing,
    /// The packet's sender has sent a SYN, and no reply was seen.
    OnlySyn,
    Established,
    Reset,
    /// It is opening or closing.
    Other,
}

impl Drops {
    /// The source and the destination of the last packet, if it may be an invalid one that was on
    /// its way through this host. NAT does not translate an invalid packet, so one for a translated
    /// address arrives at this host itself.
    pub fn ends_if_maybe_invalid(&self) -> Option<(SocketAddr, SocketAddr)> {
        let (from, to) = self.ends.filter(|(from, _)| !from.ip().is_unspecified())?;
        let has_fitting_reason = match self.direction {
            Direction::Forwarded => self.may_be_by_firewall(),
            Direction::Received => matches!(self.reason.as_deref(), None | Some("NO_SOCKET")),
            Direction::Sent => false,
        };
        let is_untracked =
            self.protocol == TCP && self.phase != Phase::Handshake && !self.is_tracked;
        (is_untracked && has_fitting_reason)
            .then(|| ((from.ip(), self.last_ports.0).into(), (to.ip(), self.last_ports.1).into()))
    }
}
