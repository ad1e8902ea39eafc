//! Echo requests and replies on the wire.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::time::SystemTime;

use netdoc_linux::Context;
use netdoc_linux::datagram::{self, QueuedError, Received};
use netdoc_linux::sockopts::{self, MtuDiscovery};
use pnet::packet::icmp::echo_reply::EchoReplyPacket;
use pnet::packet::icmp::echo_request::MutableEchoRequestPacket;
use pnet::packet::icmp::{IcmpType, IcmpTypes};
use pnet::packet::icmpv6::Icmpv6Types;
use pnet::packet::ipv4::Ipv4Packet;
use pnet::packet::{Packet, util};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::UdpSocket;

use crate::{Error, Failure, Source, Target, failure, wait};

const HEADER_BYTES: usize = 8;
/// Large enough for the replies of a fast sweep, and for probes that wait for address resolution.
const BUFFER_BYTES: usize = 4 << 20;

/// How probes leave this host.
#[derive(Debug, Clone, Default)]
pub struct Sending {
    pub source: Source,
    pub ttl: Option<u8>,
    pub mtu_discovery: Option<MtuDiscovery>,
}

impl Sending {
    pub(crate) fn apply(&self, socket: &Socket, ipv6: bool) -> Result<(), Error> {
        datagram::ask_for_details(socket, ipv6).doing("configure the socket")?;
        self.ttl.map_or(Ok(()), |ttl| set_ttl(socket, ipv6, ttl))?;
        if let Some(mode) = self.mtu_discovery {
            sockopts::set_mtu_discovery(socket, ipv6, mode).doing("set MTU discovery")?;
        }
        // Binding early would make a TCP socket take its port from the pool that all destinations share.
        match self.source {
            Source::Address(_) => self.source.bind(socket, ipv6, 0),
            _ => self.source.bind_interface(socket),
        }
        .map_err(Error::of_bind)
    }
}

pub(crate) fn set_ttl(socket: &Socket, ipv6: bool, ttl: u8) -> Result<(), Error> {
    let ttl = ttl.into();
    Ok(if ipv6 { socket.set_unicast_hops_v6(ttl) } else { socket.set_ttl_v4(ttl) }
        .doing("set the TTL")?)
}

/// A reply to one of our requests, or an error that quotes one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Answer {
    pub(crate) sequence: u16,
    /// The probe's full 64-bit number, if the payload was long enough to hold it.
    pub(crate) number: Option<u64>,
    /// Who replied, or where the failed request was going.
    address: Option<IpAddr>,
    pub(crate) stamped: Option<SystemTime>,
    pub(crate) ttl: Option<u8>,
    pub(crate) error: Option<QueuedError>,
}

impl Answer {
    pub(crate) fn is_about(&self, probed: IpAddr) -> bool {
        self.address == Some(probed) || probed.is_multicast() || probed.is_unspecified()
    }
}

struct Channel {
    socket: UdpSocket,
    kind: SocketKind,
}

#[derive(Clone, Copy)]
pub(crate) struct SocketKind {
    ipv6: bool,
    /// A raw socket gets everyone's ICMP, and in IPv4 the IP header with it.
    raw: bool,
}

pub(crate) struct Echo {
    /// One for IPv4 and one for IPv6. Each is open only if a target needs it.
    channels: [Option<Channel>; 2],
    /// A ping socket replaces this with its own identifier, and filters the replies by it.
    identifier: u16,
    request: Vec<u8>,
    buffer: Vec<u8>,
}

impl Echo {
    /// The number of packets that reached this host but were dropped because our sockets were full.
    pub(crate) fn overflowed(&self) -> u64 {
        self.channels
            .iter()
            .flatten()
            .filter_map(|channel| sockopts::drops(&channel.socket))
            .map(u64::from)
            .sum()
    }

    pub(crate) fn open(targets: &[Target], sending: &Sending) -> Result<Self, Error> {
        let channel = |ipv6| {
            let needed = targets.iter().any(|target| target.ip().is_ipv6() == ipv6);
            let open = || {
                let (socket, kind) = SocketKind::open(ipv6, sending)?;
                Ok::<_, Error>(Channel { socket: wait::watch(socket)?, kind })
            };
            needed.then(open).transpose()
        };
        Ok(Self {
            channels: [channel(false)?, channel(true)?],
            identifier: fastrand::u16(..),
            request: Vec::new(),
            buffer: vec![0; 1 << 16],
        })
    }

    /// Builds the request before it is sent, so that building does not count in the round-trip
    /// time.
    pub(crate) fn prepare(&mut self, to: SocketAddr, number: u64, payload_bytes: usize) {
        if self.request.len() != HEADER_BYTES + payload_bytes {
            self.request = (0..=u8::MAX).cycle().take(HEADER_BYTES + payload_bytes).collect();
        }
        // The header has only 16 bits for the number, so the payload holds all 64.
        if let Some(start) = self.request[HEADER_BYTES..].first_chunk_mut() {
            *start = number.to_be_bytes();
        }
        #[expect(clippy::cast_possible_truncation, reason = "the wire's sequence number wraps")]
        write_header(&mut self.request, to.is_ipv6(), self.identifier, number as u16);
    }

    pub(crate) fn send(&self, to: SocketAddr) -> Result<(), Failure> {
        let Some(channel) = &self.channels[usize::from(to.is_ipv6())] else { return Ok(()) };
        datagram::send(&channel.socket, &self.request, to).map_err(failure::of_send)
    }

    /// After this, call `receive` until it has nothing.
    pub(crate) async fn readable(&self) {
        let [v4, v6] = self
            .channels
            .each_ref()
            .map(|channel| wait::readable(channel.as_ref().map(|open| &open.socket)));
        tokio::select! { () = v4 => {}, () = v6 => {} }
    }

    pub(crate) fn receive(&mut self) -> Result<Option<Answer>, Error> {
        for channel in self.channels.iter().flatten() {
            while let Some(received) = datagram::receive(&channel.socket, &mut self.buffer)
                .doing("read from the ICMP socket")?
            {
                if let Some(answer) = channel.kind.decode(&received, &self.buffer, self.identifier)
                {
                    return Ok(Some(answer));
                }
            }
        }
        Ok(None)
    }
}

/// Writes the header into a request whose payload is already in place.
pub(crate) fn write_header(request: &mut [u8], ipv6: bool, identifier: u16, sequence: u16) {
    let Some(mut packet) = MutableEchoRequestPacket::new(request) else { return };
    packet.set_icmp_type(request_type(ipv6));
    packet.set_icmp_code(pnet::packet::icmp::IcmpCode(0));
    packet.set_identifier(identifier);
    packet.set_sequence_number(sequence);
    // Only a raw IPv4 socket needs this. For the others, the kernel computes the checksum again.
    packet.set_checksum(util::checksum(packet.packet(), 1));
}

fn request_type(ipv6: bool) -> IcmpType {
    if ipv6 { IcmpType(Icmpv6Types::EchoRequest.0) } else { IcmpTypes::EchoRequest }
}

impl SocketKind {
    pub(crate) fn open(ipv6: bool, sending: &Sending) -> Result<(Socket, Self), Error> {
        let (domain, protocol) =
            if ipv6 { (Domain::IPV6, Protocol::ICMPV6) } else { (Domain::IPV4, Protocol::ICMPV4) };
        let (socket, raw) = match Socket::new(domain, Type::DGRAM, Some(protocol)) {
            Ok(socket) => (socket, false),
            Err(_) => match Socket::new(domain, Type::RAW, Some(protocol)) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    return Err(Error::ping_not_allowed());
                }
                result => (
                    result.doing(if ipv6 {
                        "open an ICMPv6 socket"
                    } else {
                        "open an ICMP socket"
                    })?,
                    true,
                ),
            },
        };
        if raw {
            sockopts::pass_only_echo_replies(&socket, ipv6).doing("configure the ICMP socket")?;
        }
        sending.apply(&socket, ipv6)?;
        datagram::enlarge_buffers(&socket, BUFFER_BYTES);
        Ok((socket, Self { ipv6, raw }))
    }

    pub(crate) fn decode(
        self,
        received: &Received,
        buffer: &[u8],
        identifier: u16,
    ) -> Option<Answer> {
        let mut bytes = buffer.get(..received.length)?;
        if self.raw && !self.ipv6 && received.error.is_none() {
            bytes = bytes.get(usize::from(Ipv4Packet::new(bytes)?.get_header_length()) * 4..)?;
            // A raw IPv4 socket gets its copy before the kernel has checked it.
            if EchoReplyPacket::new(bytes)?.get_checksum() != util::checksum(bytes, 1) {
                return None;
            }
        }
        let expected = match (received.error, self.ipv6) {
            (Some(_), ipv6) => request_type(ipv6),
            (None, true) => IcmpType(Icmpv6Types::EchoReply.0),
            (None, false) => IcmpTypes::EchoReply,
        };
        let packet =
            EchoReplyPacket::new(bytes).filter(|packet| packet.get_icmp_type() == expected)?;
        if self.raw && packet.get_identifier() != identifier {
            return None;
        }
        Some(Answer {
            sequence: packet.get_sequence_number(),
            number: packet.payload().first_chunk().map(|bytes| u64::from_be_bytes(*bytes)),
            address: received.address.map(|address| address.ip()),
            stamped: received.stamped,
            ttl: received.ttl,
            error: received.error,
        })
    }
}
