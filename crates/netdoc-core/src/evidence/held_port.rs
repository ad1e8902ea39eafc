//! A TCP port on which nothing listens, and which a connection has as its own end.

use crate::evidence::log::ProgramError;
use crate::evidence::snapshot::Snapshot;
use crate::evidence::socket::{Owner, Protocol, Socket, State};
use crate::util::units::{PortRange, PortSet};

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct HeldPort {
    /// One of the connections that hold it, with a process if any has one.
    pub socket: Socket,
    pub others: u64,
    /// If no process has that socket any more: one that has another connection to its peer.
    pub user_of_peer: Option<Owner>,
    /// The ports that `connect` chooses from.
    pub range: PortRange,
    /// None if the reserved ports are not known.
    pub is_reserved: Option<bool>,
}

impl HeldPort {
    /// `sockets` must include the listeners on the port.
    pub fn among(sockets: &[Socket], port: u16, host: &Snapshot) -> Option<Self> {
        let of_tcp = || sockets.iter().filter(|it| it.protocol == Protocol::Tcp);
        let on_port = || of_tcp().filter(|it| it.local.port() == port);
        if on_port().any(|it| it.state == State::Listen) {
            return None;
        }
        let range = host.sysctl("net.ipv4.ip_local_port_range").ok();
        let range = range.or(PortRange::new(32768, 60999))?;
        // A service that has stopped leaves the connections of its clients behind.
        let may_be_outgoing = |it: &&Socket| {
            let looks_accepted = !range.contains(port) && range.contains(it.peer.port());
            it.connected_peer().is_some() && (it.state == State::SynSent || !looks_accepted)
        };
        let holders = || on_port().filter(may_be_outgoing);
        let socket = holders().min_by_key(|it| (it.owner.is_none(), it.inode == 0))?.clone();
        let mut to_peer = of_tcp().filter(|it| socket.inode == 0 && it.peer == socket.peer);
        let reserved = host.sysctl::<String>("net.ipv4.ip_local_reserved_ports").ok();
        Some(Self {
            others: holders().count() as u64 - 1,
            user_of_peer: to_peer.find_map(|it| it.owner.clone()),
            range,
            is_reserved: reserved
                .map(|list| list.parse().is_ok_and(|set: PortSet| set.contains(port))),
            socket,
        })
    }

    /// For the first few ports that a pasted log says could not be bound.
    pub(crate) fn of_logged_errors(sockets: &[Socket], host: &Snapshot) -> Vec<Self> {
        const MOST_PORTS: usize = 20;
        let errors = host.excerpts.program_errors.iter();
        let in_use = errors.filter(|(error, _)| *error == ProgramError::AddressInUse);
        let ports = in_use.filter_map(|(_, lines)| lines.details.address.as_ref()?.port());
        let ports: PortSet = ports.take(MOST_PORTS).collect();
        ports.ports().filter_map(|port| Self::among(sockets, port, host)).collect()
    }

    /// False if the ports do not show which end made the connection.
    pub fn is_outgoing(&self) -> bool {
        let Socket { state, local, peer, .. } = self.socket;
        state == State::SynSent
            || self.range.contains(local.port()) && !self.range.contains(peer.port())
    }
}
