//! Sends copies of outbound packets through raw sockets.
//!
//! A packet that waits in the kernel for its verdict stays charged to its socket, so delay alone
//! would stall the sender. Its copy waits here instead, and the original is dropped.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use netdoc_core::evidence::device::Link;
use netdoc_linux::{Context, Errno, Result, datagram};
use nix::libc;
use pnet::packet::ipv4::Ipv4Packet;
use pnet::packet::ipv6::Ipv6Packet;
use socket2::{Domain, Protocol, Socket, Type};

/// On the copies, so that the rule lets them by. It avoids the bits that Kubernetes, Calico,
/// Cilium and Tailscale test.
pub(super) const MARK: u32 = 0x0000_0064;
const SEND_BUFFER_BYTES: usize = 32 << 20;

pub(super) struct Resender {
    v4: Socket,
    /// None where IPv6 is off, so that no such packet can come.
    v6: Option<Socket>,
    link_index: u32,
    pub(super) mtu: u32,
}

impl Resender {
    pub(super) fn open(link: &Link) -> Result<Self> {
        let open = |domain| -> std::io::Result<Socket> {
            let socket = Socket::new(domain, Type::RAW, Some(Protocol::from(libc::IPPROTO_RAW)))?;
            socket.set_mark(MARK)?;
            socket.set_broadcast(true)?;
            datagram::enlarge_buffers(&socket, SEND_BUFFER_BYTES);
            Ok(socket)
        };
        let v6 = match open(Domain::IPV6).doing("open a raw IPv6 socket") {
            Err(error) if error.errno == Errno::EAFNOSUPPORT => None,
            result => Some(result?),
        };
        Ok(Self {
            v4: open(Domain::IPV4).doing("open a raw socket")?,
            v6,
            link_index: link.index,
            mtu: link.mtu,
        })
    }

    /// A raw socket does not fragment, and would loop multicast back a second time.
    pub(super) fn can_send(&self, packet: &[u8]) -> bool {
        packet.len() <= self.mtu as usize
            && addresses(packet).is_some_and(|(source, destination)| {
                !destination.is_multicast() && !source.is_unspecified()
            })
    }

    /// Names the source and the interface, so that policy routing picks the original's route.
    pub(super) fn send(&self, packet: &[u8]) -> bool {
        let Some((source, destination)) = addresses(packet) else { return false };
        let socket = if destination.is_ipv4() { Some(&self.v4) } else { self.v6.as_ref() };
        let to = SocketAddr::new(destination, 0);
        socket.is_some_and(|socket| {
            datagram::send_from(socket, packet, (source, self.link_index), to).is_ok()
        })
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        std::iter::once(&self.v4).chain(&self.v6).map(AsFd::as_fd)
    }
}

fn addresses(packet: &[u8]) -> Option<(IpAddr, IpAddr)> {
    match packet.first()? >> 4 {
        4 => {
            Ipv4Packet::new(packet).map(|ip| (ip.get_source().into(), ip.get_destination().into()))
        }
        6 => {
            Ipv6Packet::new(packet).map(|ip| (ip.get_source().into(), ip.get_destination().into()))
        }
        _ => None,
    }
}
