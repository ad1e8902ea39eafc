//! Echo requests and replies on the wire.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use netdoc_linux::datagram::{self, Received};
use netdoc_linux::{Context, Errno};
use pnet::packet::icmp::echo_reply::EchoReplyPacket;
use pnet::packet::icmp::echo_request::MutableEchoRequestPacket;
use pnet::packet::icmp::{IcmpType, IcmpTypes};
use pnet::packet::icmpv6::Icmpv6Types;
use pnet::packet::ipv4::Ipv4Packet;
use pnet::packet::{Packet, util};
use socket2::{Domain, Protocol, SockRef, Socket, Type};
use tokio::net::UdpSocket;

use super::Config;
use super::tracker::Tracker;
use crate::clock::Clock;
use crate::{Error, Failure, Target, wait};

const HEADER_BYTES: usize = 8;
/// Room for the replies of a fast sweep, and for probes that wait for address resolution.
const BUFFER_BYTES: usize = 4 << 20;

struct Channel {
    socket: UdpSocket,
    ipv6: bool,
    /// A raw socket gets everyone's ICMP, and in IPv4 the IP header with it.
    raw: bool,
}

pub(super) struct Echo {
    /// IPv4, IPv6; open only if a target needs it.
    channels: [Option<Channel>; 2],
    /// A ping socket overwrites this with its own and filters for us.
    identifier: u16,
    request: Vec<u8>,
    buffer: Vec<u8>,
}

impl Echo {
    pub(super) fn open(targets: &[Target], config: &Config) -> Result<Self, Error> {
        let channel = |ipv6| {
            let needed = targets.iter().any(|target| target.ip().is_ipv6() == ipv6);
            needed.then(|| Channel::open(ipv6, config)).transpose()
        };
        Ok(Self {
            channels: [channel(false)?, channel(true)?],
            identifier: fastrand::u16(..),
            request: (0..=u8::MAX).cycle().take(HEADER_BYTES + config.payload_bytes).collect(),
            buffer: vec![0; 1 << 16],
        })
    }

    /// Builds the request apart from sending it, so that this time is not in the round trip.
    pub(super) fn prepare(&mut self, target: &Target, number: u64) {
        // The header has only 16 bits for the number, so the payload repeats it whole.
        if let Some(room) = self.request[HEADER_BYTES..].first_chunk_mut() {
            *room = number.to_be_bytes();
        }
        let Some(mut packet) = MutableEchoRequestPacket::new(&mut self.request) else { return };
        packet.set_icmp_type(request_type(target.ip().is_ipv6()));
        packet.set_icmp_code(pnet::packet::icmp::IcmpCode(0));
        packet.set_identifier(self.identifier);
        #[expect(clippy::cast_possible_truncation, reason = "the wire's sequence number wraps")]
        packet.set_sequence_number(number as u16);
        // The kernel does it again for all but raw IPv4.
        packet.set_checksum(util::checksum(packet.packet(), 1));
    }

    pub(super) fn send(&self, target: &Target) -> Result<(), Failure> {
        let Some(channel) = &self.channels[usize::from(target.ip().is_ipv6())] else {
            return Ok(());
        };
        let send =
            || SockRef::from(&channel.socket).send_to(&self.request, &target.at_port(0).into());
        // An error queued for an earlier probe fails the next send once, whatever its target.
        send().or_else(|_| send()).map(drop).map_err(|error| Failure::of_send(errno_of(&error)))
    }

    pub(super) async fn readable(&self) {
        let [v4, v6] = self
            .channels
            .each_ref()
            .map(|channel| wait::readable(channel.as_ref().map(|open| &open.socket)));
        tokio::select! { () = v4 => {}, () = v6 => {} }
    }

    pub(super) fn drain(
        &mut self,
        clock: Clock,
        targets: &[Target],
        tracker: &mut Tracker,
    ) -> Result<(), Error> {
        for channel in self.channels.iter().flatten() {
            loop {
                let received = match datagram::receive(&channel.socket, &mut self.buffer) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    result => result.doing("read from the ICMP socket")?,
                };
                let arrival = clock.arrival(received.stamped);
                let Some(number) =
                    channel.probe_number(&received, &self.buffer, self.identifier, tracker)
                else {
                    continue;
                };
                let probed = targets[tracker.target_of(number)].ip();
                let address = received.address.map(|address| address.ip());
                if address != Some(probed) && !answered_by_others(probed) {
                    continue;
                }
                match received.error {
                    Some(error) => Failure::of_queued(&error)
                        .into_iter()
                        .for_each(|failure| tracker.failed(number, failure)),
                    None => tracker.replied(number, arrival, received.ttl),
                }
            }
        }
        Ok(())
    }
}

fn answered_by_others(probed: IpAddr) -> bool {
    probed.is_multicast() || probed.is_unspecified()
}

fn errno_of(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or_default())
}

fn request_type(ipv6: bool) -> IcmpType {
    if ipv6 { IcmpType(Icmpv6Types::EchoRequest.0) } else { IcmpTypes::EchoRequest }
}

impl Channel {
    fn open(ipv6: bool, config: &Config) -> Result<Self, Error> {
        let (domain, protocol) =
            if ipv6 { (Domain::IPV6, Protocol::ICMPV6) } else { (Domain::IPV4, Protocol::ICMPV4) };
        let (socket, raw) = match Socket::new(domain, Type::DGRAM, Some(protocol)) {
            Ok(socket) => (socket, false),
            Err(_) => match Socket::new(domain, Type::RAW, Some(protocol)) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    return Err(Error::PingNotAllowed { gid: nix::unistd::getegid().as_raw() });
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
        datagram::ask_for_details(&socket, ipv6).doing("configure the ICMP socket")?;
        datagram::enlarge_buffers(&socket, BUFFER_BYTES);
        if let Some(ttl) = config.ttl.map(u32::from) {
            if ipv6 { socket.set_unicast_hops_v6(ttl) } else { socket.set_ttl_v4(ttl) }
                .doing("set the TTL")?;
        }
        Ok(Self { socket: wait::watch(socket)?, ipv6, raw })
    }

    /// Which of our probes a reply answers, or an error quotes.
    fn probe_number(
        &self,
        received: &Received,
        buffer: &[u8],
        identifier: u16,
        tracker: &Tracker,
    ) -> Option<u64> {
        let mut bytes = buffer.get(..received.length)?;
        if self.raw && !self.ipv6 && received.error.is_none() {
            bytes = bytes.get(usize::from(Ipv4Packet::new(bytes)?.get_header_length()) * 4..)?;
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
        let whole = packet.payload().first_chunk().map(|bytes| u64::from_be_bytes(*bytes));
        tracker.find(packet.get_sequence_number(), whole)
    }
}
