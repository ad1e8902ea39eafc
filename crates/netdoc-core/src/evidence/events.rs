//! What the kernel reported between two samples: how connections began and ended, and each drop.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use super::conntrack::InTable;
use super::firewall::{Blocker, TCP};
use super::invalid::Invalid;
use super::socket::Owner;
use super::tcp_summary::Service;

#[derive(Debug, Clone, Default)]
pub struct Events {
    pub sockets: Vec<SocketEvents>,
    pub drops: Vec<Drops>,
    /// How many events were not counted, because there were too many different ones.
    pub lost: u64,
    /// The tracepoints that netdoc needs and this kernel does not offer.
    pub unwatched: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Connected,
    Accepted,
    /// It had to resend its SYN.
    ConnectedSlowly,
    /// Without a reason, the program gave up. For UDP, the socket got an error.
    ConnectFailed,
    ResetSent,
    ResetReceived,
    /// Without a reason, the client closed the connection while it waited for an answer. In a
    /// handshake, a client that keeps trying did not answer the SYN-ACK.
    TimedOut,
    /// The server closed the connection instead of answering.
    ClosedByPeer,
    Retransmitted,
}

/// What a connection was doing, or what a dropped packet was for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Nobody was waiting. A packet of this phase has no data.
    Idle,
    Handshake,
    HandshakeReply,
    InUse,
    /// A request was sent on a connection that the server had just closed.
    CrossedClose,
    /// The server had sent data a moment before. It may or may not have been the whole answer.
    JustAnswered,
    /// No packet was sent, because the search for a route failed.
    Routing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Times {
    pub count: u64,
    pub first_at: SystemTime,
    pub last_at: SystemTime,
}

impl Times {
    pub fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.first_at = self.first_at.min(other.first_at);
        self.last_at = self.last_at.max(other.last_at);
    }
}

/// The events of one kind, on the sockets of one program and service.
#[derive(Debug, Clone)]
pub struct SocketEvents {
    pub event: Event,
    pub phase: Phase,
    pub protocol: u8,
    pub service: Service,
    /// Known if the socket connected while netdoc watched.
    pub owner: Option<Owner>,
    /// An errno, or the kernel's reason for a reset.
    pub reason: Option<String>,
    pub times: Times,
    pub longest_wait: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Sent,
    Received,
    Forwarded,
}

/// The packets of one flow that were dropped at one place.
#[derive(Debug, Clone)]
pub struct Drops {
    pub protocol: u8,
    /// The source and the destination. None if it is not IP. A client's port is 0. The source's
    /// address is unspecified if there were too many senders to list.
    pub ends: Option<(SocketAddr, SocketAddr)>,
    /// Both ports of the last packet.
    pub last_ports: (u16, u16),
    pub direction: Direction,
    pub phase: Phase,
    pub interface: Option<String>,
    /// As the kernel names it, such as `NETFILTER_DROP`. None before Linux 5.17.
    pub reason: Option<String>,
    /// The address of the code that dropped it. It is secret, so it is neither stored nor printed.
    pub location: u64,
    pub owner: Option<Owner>,
    /// The container at one end, if the packets were forwarded.
    pub container: Option<String>,
    /// Connection tracking had seen the flow in both directions.
    pub is_tracked: bool,
    /// None unless the connection tracking table was searched for the last packet.
    pub in_table: Option<InTable>,
    /// None unless connection tracking counted invalid packets, and these may be among them.
    pub invalid: Option<Invalid>,
    /// How many connections or datagrams of the same sender and port got through after a drop.
    pub passed: u64,
    /// The firewall's rules that can have dropped the packets.
    pub rules: Vec<Blocker>,
    pub times: Times,
}

impl Drops {
    /// The source and the destination, each without a port if it stands for many.
    pub fn end_words(&self) -> Option<(String, String)> {
        let words = |end: SocketAddr| match end.port() {
            _ if end.ip().is_unspecified() => "many senders".to_owned(),
            0 => end.ip().to_string(),
            _ => end.to_string(),
        };
        self.ends.map(|(source, destination)| (words(source), words(destination)))
    }

    /// A kernel that gives no reason cannot rule it out.
    pub fn may_be_by_firewall(&self) -> bool {
        matches!(self.reason.as_deref(), None | Some("NETFILTER_DROP"))
    }

    /// Data of a TCP connection that is not tracked. A reply that NAT no longer translates arrives
    /// at this host itself, where it finds no socket.
    pub fn may_be_forgotten(&self) -> bool {
        let finds_no_socket =
            self.direction == Direction::Received && self.reason.as_deref() == Some("NO_SOCKET");
        self.protocol == TCP
            && self.phase == Phase::InUse
            && !self.is_tracked
            && self.direction != Direction::Sent
            && self.ends.is_some_and(|(source, _)| !source.ip().is_unspecified())
            && (self.may_be_by_firewall() || finds_no_socket)
    }

    /// Nothing here shows that this host, a container or an accepted client wants these packets.
    pub fn is_from_stranger(&self) -> bool {
        self.direction != Direction::Sent
            && self.passed == 0
            && !self.is_tracked
            && self.container.is_none()
    }
}

impl Events {
    /// How many TCP connections these events count, of the services that are wanted.
    pub(crate) fn total(&self, events: &[Event], is_wanted: impl Fn(Service) -> bool) -> u64 {
        let chosen = self
            .sockets
            .iter()
            .filter(|each| events.contains(&each.event) && is_wanted(each.service));
        chosen.fold(0, |sum, each| each.times.count.saturating_add(sum))
    }

    /// The process that used the service most.
    pub(crate) fn user_of(&self, service: Service) -> Option<&Owner> {
        let owned = self.sockets.iter().filter(|it| it.service == service && it.owner.is_some());
        owned.max_by_key(|each| each.times.count)?.owner.as_ref()
    }
}
