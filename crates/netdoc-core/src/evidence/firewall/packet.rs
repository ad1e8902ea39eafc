//! The parts of a packet that firewall rules are evaluated against.

use std::net::{IpAddr, SocketAddr};

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ICMPV6: u8 = 58;

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Interface {
    pub index: u32,
    pub name: String,
}

/// The values are those of `ct state`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Tracking {
    Invalid = 1,
    Established = 2,
    New = 8,
    Untracked = 64,
}

/// The first packet of a flow, the reply to it, or the first data after them. `None` means unknown.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Packet {
    pub protocol: u8,
    /// A port of 0 is not known.
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub is_reply: bool,
    /// The user and the group of the socket that sends it.
    pub owner: Option<(u32, u32)>,
    /// The default, with index 0, where the packet has none.
    pub input: Interface,
    pub output: Interface,
    pub mark: Option<u32>,
    pub connection_mark: Option<u32>,
    pub tracking: Tracking,
    pub has_destination_nat: bool,
}

impl Packet {
    pub fn first(protocol: u8, source: SocketAddr, destination: SocketAddr) -> Self {
        Self {
            protocol,
            source,
            destination,
            is_reply: false,
            owner: None,
            input: Interface::default(),
            output: Interface::default(),
            mark: Some(0),
            connection_mark: Some(0),
            tracking: Tracking::New,
            has_destination_nat: false,
        }
    }

    #[must_use]
    pub fn reply(&self) -> Self {
        Self {
            is_reply: true,
            connection_mark: self.connection_mark,
            has_destination_nat: self.has_destination_nat,
            tracking: match self.tracking {
                // Connection tracking sees a SYN-ACK without its SYN.
                Tracking::Untracked => Tracking::Invalid,
                _ => Tracking::Established,
            },
            ..Self::first(self.protocol, self.destination, self.source)
        }
    }

    /// The parts of the IP header that are known, each at its offset.
    pub(crate) fn network_header(&self) -> Vec<(usize, Vec<u8>)> {
        match (self.source.ip(), self.destination.ip()) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => vec![
                (0, vec![0x45, 0]),
                (6, vec![0x40, 0]),
                (9, vec![self.protocol]),
                (12, [source.octets(), destination.octets()].concat()),
            ],
            (IpAddr::V6(source), IpAddr::V6(destination)) => vec![
                (0, vec![0x60]),
                (6, vec![self.protocol]),
                (8, [source.octets(), destination.octets()].concat()),
            ],
            _ => Vec::new(),
        }
    }

    /// The same for the TCP, UDP or ICMP header.
    pub(crate) fn transport_header(&self) -> Vec<(usize, Vec<u8>)> {
        const SYN: u8 = 0x02;
        const PUSH: u8 = 0x08;
        const ACK: u8 = 0x10;
        let echo = |request: u8, reply: u8| {
            vec![(0, vec![if self.is_reply { reply } else { request }, 0])]
        };
        let ports = [(0, self.source.port()), (2, self.destination.port())]
            .into_iter()
            .filter(|(_, port)| *port != 0)
            .map(|(offset, port)| (offset, port.to_be_bytes().to_vec()));
        match self.protocol {
            ICMP => echo(8, 0),
            ICMPV6 => echo(128, 129),
            TCP => {
                let flags = match (self.is_reply, self.tracking) {
                    (true, _) => SYN | ACK,
                    (false, Tracking::Established) => PUSH | ACK,
                    (false, _) => SYN,
                };
                ports.chain([(13, vec![flags])]).collect()
            }
            _ => ports.collect(),
        }
    }
}
