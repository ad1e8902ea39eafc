//! Sends copies of outbound packets through raw sockets.
//!
//! A packet that waits in the kernel for its verdict stays charged to its socket, so delay alone
//! would stall the sender. Its copy waits here instead, and the original is dropped.

use std::collections::HashMap;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use netdoc_core::evidence::device::Link;
use netdoc_linux::{Context, Errno, Result, datagram, users};
use nix::libc;
use pnet::packet::ipv4::Ipv4Packet;
use pnet::packet::ipv6::Ipv6Packet;
use socket2::{Domain, Protocol, Socket, Type};

/// Marks the copies, so that our rule lets them pass. It avoids the bits that Kubernetes, Calico,
/// Cilium and Tailscale test.
pub(super) const MARK: u32 = 0x0000_0064;
const SEND_BUFFER_BYTES: usize = 32 << 20;
/// Each pair of user and address family needs a socket. Beyond this many, packets are not copied.
const MOST_SOCKETS: usize = 256;

/// The user and the group of the socket that sent the original.
pub(super) type Owner = Option<(u32, u32)>;

pub(super) struct Resender {
    /// By whether it is for IPv6, and by owner: a firewall must see the same user as for the original.
    sockets: HashMap<(bool, Owner), Socket>,
    /// A firewall has refused a copy whose original it had accepted, as a rule on cgroups does.
    is_refused: bool,
    link_index: u32,
    pub(super) mtu: u32,
}

fn raw_socket(is_ipv6: bool) -> std::io::Result<Socket> {
    let domain = if is_ipv6 { Domain::IPV6 } else { Domain::IPV4 };
    let socket = Socket::new(domain, Type::RAW, Some(Protocol::from(libc::IPPROTO_RAW)))?;
    socket.set_mark(MARK)?;
    socket.set_broadcast(true)?;
    datagram::enlarge_buffers(&socket, SEND_BUFFER_BYTES);
    Ok(socket)
}

impl Resender {
    pub(super) fn open(link: &Link) -> Result<Self> {
        Ok(Self {
            sockets: HashMap::from([(
                (false, None),
                raw_socket(false).doing("open a raw socket")?,
            )]),
            is_refused: false,
            link_index: link.index,
            mtu: link.mtu,
        })
    }

    /// False if the packet has to be held. A raw socket does not fragment, and would loop multicast back a second time.
    pub(super) fn prepare_for(&mut self, packet: &[u8], owner: Owner) -> bool {
        let Some((source, destination)) = addresses(packet) else { return false };
        let fits = packet.len() <= self.mtu as usize;
        let key = (destination.is_ipv6(), owner);
        if !self.sockets.contains_key(&key) && self.sockets.len() < MOST_SOCKETS {
            let open = || raw_socket(key.0);
            let socket = owner.map_or_else(open, |owner| users::on_behalf_of(owner, open));
            self.sockets.extend(socket.map(|socket| (key, socket)));
        }
        let is_unicast = !destination.is_multicast() && !source.is_unspecified();
        fits && is_unicast && !self.is_refused && self.sockets.contains_key(&key)
    }

    /// Names the source and the interface, so that policy routing picks the original's route.
    pub(super) fn send(&mut self, packet: &[u8], owner: Owner) -> bool {
        let Some((source, destination)) = addresses(packet) else { return false };
        let Some(socket) = self.sockets.get(&(destination.is_ipv6(), owner)) else {
            return false;
        };
        let sent =
            datagram::send_from(socket, packet, (source, self.link_index), (destination, 0).into());
        self.is_refused |= sent == Err(Errno::EPERM);
        sent.is_ok()
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.values().map(AsFd::as_fd)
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
