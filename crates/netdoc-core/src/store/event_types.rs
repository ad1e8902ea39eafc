//! The stored types for kernel events.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use super::container_types::{Blocker, Owner};
use super::convert::{Nullable, Stored, stored};
use super::snapshot_types::Service;
use crate::evidence::{events, invalid};

stored! {
    struct Events for events::Events {
        sockets: Vec<SocketEvents>, drops: Vec<Drops>, lost: u64, unwatched: Vec<String>,
    }
    struct Times for events::Times { count: u64, first_at: SystemTime, last_at: SystemTime, }
    struct SocketEvents for events::SocketEvents {
        event: Event, phase: Phase, protocol: u8, service: Service, owner: Option<Owner>,
        reason: Nullable<String>, times: Times, longest_wait: Duration,
    }
    struct Drops for events::Drops {
        protocol: u8, ends: Nullable<(SocketAddr, SocketAddr)>, last_ports: (u16, u16),
        direction: DropDirection, phase: Phase, interface: Option<String>, reason: Option<String>,
        owner: Option<Owner>, container: Option<String>, is_tracked: bool, passed: u64,
        in_table: Option<InTable>, invalid: Option<Invalid>, rules: Vec<Blocker>, times: Times,
    } except location;
    struct Invalid for invalid::Invalid { entry: TableEntry, is_translated: bool, rules: Vec<Blocker>, }
}

stored! {
    enum Event for events::Event {
        Connected, Accepted, ConnectedSlowly, ConnectFailed, ResetSent, ResetReceived, TimedOut,
        ClosedByPeer, Retransmitted
    }
    enum Phase for events::Phase { Idle, Handshake, HandshakeReply, InUse, CrossedClose, JustAnswered, Routing }
    enum InTable for crate::evidence::conntrack::InTable { Nothing, SameHosts, ThisFlow }
    enum TableEntry for invalid::Entry { Missing, OnlySyn, Established, Reset, Other }
    enum DropDirection for events::Direction { Sent, Received, Forwarded }
}
