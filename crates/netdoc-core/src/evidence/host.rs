//! The smaller kinds of evidence about a host.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::evidence::socket::{Owner, Socket};
use crate::evidence::tcp_summary::{Heaviest, Ports};

/// A process that has sockets in this namespace.
#[derive(Debug, Clone, PartialEq)]
pub struct Process {
    pub owner: Owner,
    pub open_files: u64,
    /// The soft and the hard `RLIMIT_NOFILE`; none if unlimited or unreadable.
    pub file_limits: Option<(u64, u64)>,
    /// The system service that it is part of, such as `nginx.service`.
    pub systemd_unit: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Processes {
    pub visible: Vec<Process>,
    /// The number of processes whose descriptors netdoc could read only with more permissions.
    pub hidden: usize,
}

/// An on-link address that is being resolved, or could not be.
#[derive(Debug, Clone, PartialEq)]
pub struct Neighbour {
    pub address: IpAddr,
    pub dev: String,
    pub failed: bool,
    /// Since it entered this state.
    pub since_change: Duration,
}

/// A usable default route of the main table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DefaultRoute {
    pub ipv6: bool,
    pub metric: u32,
    pub link_index: u32,
    pub gateway: Option<IpAddr>,
}

/// Datagrams that were seen arriving for a port that had no socket.
#[derive(Debug, Clone, PartialEq)]
pub struct ClosedUdpPort {
    pub local: SocketAddr,
    /// The latest sender.
    pub from: SocketAddr,
    pub datagrams: u32,
}

#[derive(Debug, Clone, Default)]
pub struct UdpSockets {
    pub ports: Ports,
    /// Those that have ever dropped a datagram, or are filling up.
    pub troubled: Vec<Socket>,
    /// Those with the most datagrams in a qdisc or in the card.
    pub senders: Heaviest,
    /// The listing did not show buffer use.
    pub lacks_buffers: bool,
}

impl UdpSockets {
    const MOST_TROUBLED: usize = 5_000;

    pub fn add(&mut self, socket: &Socket) {
        self.ports.insert(socket.local.port());
        if socket.send_q > 0 {
            self.senders.offer(socket.send_q.into(), socket);
        }
        let troubled = socket.memory.is_some_and(|memory| memory.drops > Some(0))
            || socket.is_receive_buffer_filling();
        if troubled && self.troubled.len() < Self::MOST_TROUBLED {
            self.troubled.push(socket.clone());
        }
    }
}
