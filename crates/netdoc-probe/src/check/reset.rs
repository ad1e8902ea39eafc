//! Uses the TTL of a reset to tell whether the first router or the server sent it.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use netdoc_linux::datagram;
use pnet::packet::ipv4::Ipv4Packet;
use pnet::packet::tcp::{TcpFlags, TcpPacket};
use socket2::{Domain, Protocol, Socket, Type};

use crate::connect::{self, Connect};

const INITIAL_TTLS: [u8; 3] = [64, 128, 255];
const WAIT: Duration = Duration::from_millis(500);
/// On a busy host, the raw socket gets the server's other packets too.
const MOST_PACKETS: usize = 1000;

/// Whether a new connect is reset by a packet that no router has forwarded. False without `CAP_NET_RAW`.
pub(super) fn is_unrouted(to: SocketAddr) -> bool {
    ttl_of_reset(to).is_some_and(|ttl| INITIAL_TTLS.contains(&ttl))
}

fn ttl_of_reset(to: SocketAddr) -> Option<u8> {
    let raw = Socket::new(Domain::for_address(to), Type::RAW, Some(Protocol::TCP)).ok()?;
    datagram::ask_for_details(&raw, to.is_ipv6()).ok()?;
    raw.connect(&SocketAddr::new(to.ip(), 0).into()).ok()?;
    let mut probe = [Connect::begin_with(to, connect::close_with_reset).ok()?];
    let port = probe[0].source_port;
    connect::wait(&mut probe, Instant::now() + WAIT, |_| false);
    let mut buffer = [0; 128];
    for _ in 0..MOST_PACKETS {
        let received = datagram::receive(&raw, &mut buffer).ok()??;
        // Only an IPv4 raw socket gets the IP header.
        let header_words =
            if to.is_ipv4() { Ipv4Packet::new(&buffer)?.get_header_length() } else { 0 };
        let segment = TcpPacket::new(buffer.get(usize::from(header_words) * 4..)?)?;
        if segment.get_destination() == port && segment.get_flags() & TcpFlags::RST != 0 {
            return received.ttl;
        }
    }
    None
}
