//! Sockets sorted, or counted in groups.

use std::cmp::{Ordering, Reverse};
use std::net::IpAddr;

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::Serialize;

use crate::evidence::socket::{Owner, Rates, Socket, State};
use crate::evidence::tcp_summary::Services;

/// Amounts sort largest first, names smallest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SortKey {
    Queues,
    RecvQ,
    SendQ,
    Rate,
    Idle,
    Rtt,
    Retransmits,
    Local,
    Peer,
    State,
    Process,
}

/// A listener's queues count connections, not bytes.
fn queued_bytes(socket: &Socket) -> (u64, u64) {
    if socket.state == State::Listen {
        (0, 0)
    } else {
        (socket.recv_q.into(), socket.send_q.into())
    }
}

impl SortKey {
    fn compare(self, a: &Socket, b: &Socket) -> Ordering {
        fn by<'a, K: Ord>(a: &'a Socket, b: &'a Socket, key: impl Fn(&'a Socket) -> K) -> Ordering {
            key(a).cmp(&key(b))
        }
        match self {
            Self::Queues => by(b, a, |socket| queued_bytes(socket).0 + queued_bytes(socket).1),
            Self::RecvQ => by(b, a, |socket| queued_bytes(socket).0),
            Self::SendQ => by(b, a, |socket| queued_bytes(socket).1),
            Self::Rate => by(b, a, |socket| socket.rates.map(Rates::total)),
            Self::Idle => by(b, a, Socket::idle),
            Self::Rtt => by(b, a, Socket::rtt),
            Self::Retransmits => {
                by(b, a, |socket| socket.info.as_ref().map(|info| info.retransmits))
            }
            Self::Local => Ordering::Equal,
            Self::Peer => by(a, b, |socket| socket.peer),
            Self::State => by(a, b, |socket| socket.state),
            Self::Process => by(a, b, |socket| {
                (
                    socket.owner.is_none(),
                    socket.owner.as_ref().map(|owner| (&owner.name, owner.pid)),
                )
            }),
        }
        .then_with(|| by(a, b, |socket| (socket.local, socket.peer)))
    }
}

/// Keeps the top sockets. With a limit it holds about twice that many at a time, and without one it
/// holds all.
pub struct Ranking {
    key: SortKey,
    limit: usize,
    sockets: Vec<Socket>,
}

impl Ranking {
    pub fn new(key: SortKey, limit: Option<usize>) -> Self {
        Self { key, limit: limit.unwrap_or(usize::MAX), sockets: Vec::new() }
    }

    pub fn add(&mut self, socket: Socket) {
        self.sockets.push(socket);
        if self.sockets.len() / 2 > self.limit.max(500) {
            self.sockets.select_nth_unstable_by(self.limit, |a, b| self.key.compare(a, b));
            self.sockets.truncate(self.limit);
        }
    }

    pub fn finish(mut self) -> Vec<Socket> {
        self.sockets.sort_unstable_by(|a, b| self.key.compare(a, b));
        self.sockets.truncate(self.limit);
        self.sockets
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GroupBy {
    State,
    Peer,
    /// The service's port, whichever end that is.
    Port,
    Process,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    State(State),
    Peer(IpAddr),
    Port(u16),
    Process(Owner),
    None,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct SocketGroup {
    /// What the sockets have in common: the state, the peer's address, the service's port or the
    /// process name. Null for sockets with no peer or no known process.
    pub key: Option<String>,
    /// The process id, if sockets are grouped by process and the process is known. Otherwise null.
    pub pid: Option<u32>,
    /// The number of sockets in the group.
    pub count: u64,
    /// How many of the sockets are established.
    pub established: u64,
    /// How many of the sockets are in TIME_WAIT.
    pub time_wait: u64,
    /// How many of the sockets are in CLOSE_WAIT.
    pub close_wait: u64,
    /// The total bytes that were received and not yet read. Listeners are not counted.
    pub recv_q_bytes: u64,
    /// The total bytes that are not yet sent or not yet acknowledged. Listeners are not counted.
    pub send_q_bytes: u64,
    /// The payload that the group's connections sent per second. Only with `--interval`, and absent if
    /// the group has no connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent_bytes_per_s: Option<u64>,
    /// The payload that they received per second. It is present when `sent_bytes_per_s` is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received_bytes_per_s: Option<u64>,
}

pub struct Grouper {
    by: GroupBy,
    services: Services,
    groups: FxHashMap<Key, SocketGroup>,
}

impl Grouper {
    pub fn new(by: GroupBy, services: Services) -> Self {
        Self { by, services, groups: FxHashMap::default() }
    }

    pub fn add(&mut self, socket: Socket) {
        let (state, (unread, unsent)) = (socket.state, queued_bytes(&socket));
        let rates = socket.rates;
        let key = match self.by {
            GroupBy::State => Key::State(state),
            GroupBy::Peer => socket.connected_peer().map_or(Key::None, |peer| Key::Peer(peer.ip())),
            GroupBy::Port => Key::Port(self.services.of(&socket).address().port()),
            GroupBy::Process => socket.owner.map_or(Key::None, Key::Process),
        };
        let group = self.groups.entry(key).or_default();
        group.count += 1;
        group.established += u64::from(state == State::Established);
        group.time_wait += u64::from(state == State::TimeWait);
        group.close_wait += u64::from(state == State::CloseWait);
        group.recv_q_bytes += unread;
        group.send_q_bytes += unsent;
        if let Some(Rates { sent, received }) = rates {
            *group.sent_bytes_per_s.get_or_insert(0) += sent;
            *group.received_bytes_per_s.get_or_insert(0) += received;
        }
    }

    /// The fastest first if the rates are known, and otherwise the largest.
    pub fn finish(self) -> Vec<SocketGroup> {
        let size = |it: &SocketGroup| {
            Reverse((
                it.sent_bytes_per_s.unwrap_or(0) + it.received_bytes_per_s.unwrap_or(0),
                it.count,
            ))
        };
        let mut groups: Vec<_> = self.groups.into_iter().collect();
        groups.sort_unstable_by(|(a_key, a), (b_key, b)| (size(a), a_key).cmp(&(size(b), b_key)));
        let name = |(key, group)| {
            let (key, pid) = match key {
                Key::State(state) => (Some(state.name().to_owned()), None),
                Key::Peer(address) => (Some(address.to_string()), None),
                Key::Port(port) => (Some(port.to_string()), None),
                Key::Process(owner) => (Some(owner.name.to_string()), Some(owner.pid)),
                Key::None => (None, None),
            };
            SocketGroup { key, pid, ..group }
        };
        groups.into_iter().map(name).collect()
    }
}
