//! Datagrams with what the kernel knows about them: arrival time, TTL and ICMP errors.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, SystemTime};

use nix::libc;
use nix::sys::socket::{
    self, ControlMessageOwned, MsgFlags, SockaddrIn, SockaddrIn6, SockaddrStorage, sockopt,
};

use crate::Errno;

/// An entry of the socket's error queue, about a datagram that we sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QueuedError {
    pub errno: Errno,
    /// The ICMP type and code. None if the error was raised locally while sending.
    pub icmp: Option<(u8, u8)>,
    /// Whether `icmp` is in the numbering of `ICMPv6`.
    pub icmpv6: bool,
    /// The MTU, for a datagram that was too big.
    pub info: u32,
    pub reporter: Option<IpAddr>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Received {
    pub length: usize,
    /// The sender; for an error, where the failed datagram was going.
    pub address: Option<SocketAddr>,
    /// The local address that it was sent to, and the interface, if the socket asked for them.
    pub destination: Option<(IpAddr, u32)>,
    /// When the kernel got it, on the wall clock.
    pub stamped: Option<SystemTime>,
    pub ttl: Option<u8>,
    pub error: Option<QueuedError>,
}

/// Turns on the error queue, receive timestamps and TTLs.
pub fn ask_for_details(socket: &impl AsFd, ipv6: bool) -> io::Result<()> {
    socket::setsockopt(socket, sockopt::ReceiveTimestampns, &true)?;
    if ipv6 {
        socket::setsockopt(socket, sockopt::Ipv6RecvErr, &true)?;
        socket::setsockopt(socket, sockopt::Ipv6RecvHopLimit, &true)?;
    } else {
        socket::setsockopt(socket, sockopt::Ipv4RecvErr, &true)?;
        socket::setsockopt(socket, sockopt::Ipv4RecvTtl, &true)?;
    }
    Ok(())
}

/// With the error queue on, any ICMP error would end an established TCP connection.
pub fn ignore_icmp_errors(socket: &impl AsFd, ipv6: bool) -> io::Result<()> {
    if ipv6 {
        Ok(socket::setsockopt(socket, sockopt::Ipv6RecvErr, &false)?)
    } else {
        Ok(socket::setsockopt(socket, sockopt::Ipv4RecvErr, &false)?)
    }
}

/// Makes the kernel report the local address that each datagram was sent to.
pub fn ask_for_destinations(socket: &impl AsFd, ipv6: bool) -> io::Result<()> {
    socket::setsockopt(socket, sockopt::ReceiveTimestampns, &true)?;
    if ipv6 {
        Ok(socket::setsockopt(socket, sockopt::Ipv6RecvPacketInfo, &true)?)
    } else {
        Ok(socket::setsockopt(socket, sockopt::Ipv4PacketInfo, &true)?)
    }
}

/// Asks for larger buffers. With `CAP_NET_ADMIN` they may exceed `rmem_max` and `wmem_max`.
pub fn enlarge_buffers(socket: &impl AsFd, bytes: usize) {
    if socket::setsockopt(socket, sockopt::RcvBufForce, &bytes).is_err() {
        socket::setsockopt(socket, sockopt::RcvBuf, &bytes).ok();
    }
    if socket::setsockopt(socket, sockopt::SndBufForce, &bytes).is_err() {
        socket::setsockopt(socket, sockopt::SndBuf, &bytes).ok();
    }
}

/// The next datagram or queued error, if there is one.
pub fn receive(socket: &impl AsFd, buffer: &mut [u8]) -> io::Result<Option<Received>> {
    // Each ICMP error makes one normal read fail, even if the error has already left the error
    // queue.
    loop {
        let plain = match receive_from(socket, buffer, MsgFlags::empty()) {
            Ok(received) => return Ok(Some(received)),
            Err(errno) => errno,
        };
        match receive_from(socket, buffer, MsgFlags::MSG_ERRQUEUE) {
            Err(Errno::EAGAIN) if plain == Errno::EAGAIN => return Ok(None),
            Err(Errno::EAGAIN) if may_be_from_icmp(plain) => {}
            Err(Errno::EAGAIN) => return Err(plain.into()),
            queued => return Ok(Some(queued?)),
        }
    }
}

/// The ICMP error of an earlier datagram fails the next send, whatever its target, so this tries again.
pub fn send(socket: &impl AsFd, bytes: &[u8], to: SocketAddr) -> nix::Result<()> {
    let (socket, to) = (socket.as_fd().as_raw_fd(), SockaddrStorage::from(to));
    let mut tries = 0;
    loop {
        tries += 1;
        match socket::sendto(socket, bytes, &to, MsgFlags::MSG_DONTWAIT) {
            Err(errno) if may_be_from_icmp(errno) && tries < 4 => {}
            result => return result.map(drop),
        }
    }
}

fn may_be_from_icmp(errno: Errno) -> bool {
    use Errno as E;
    matches!(
        errno,
        E::ENETUNREACH
            | E::EHOSTUNREACH
            | E::ENOPROTOOPT
            | E::ECONNREFUSED
            | E::EMSGSIZE
            | E::EOPNOTSUPP
            | E::EHOSTDOWN
            | E::ENONET
            | E::EACCES
            | E::EPROTO
            | E::EREMOTEIO
    )
}

/// The ICMP error that ended a TCP connect. None if something else ended it, such as a reset.
pub fn queued_error(socket: &impl AsFd) -> Option<QueuedError> {
    receive_from(socket, &mut [0; 64], MsgFlags::MSG_ERRQUEUE).ok()?.error
}

fn receive_from(socket: &impl AsFd, buffer: &mut [u8], queue: MsgFlags) -> nix::Result<Received> {
    #[repr(align(8))]
    struct Control([u8; 256]);
    let mut control = Control([0; 256]);
    let mut parts = [IoSliceMut::new(buffer)];
    let flags = queue | MsgFlags::MSG_DONTWAIT;
    let message = socket::recvmsg::<SockaddrStorage>(
        socket.as_fd().as_raw_fd(),
        &mut parts,
        Some(&mut control.0),
        flags,
    )?;
    let mut received = Received {
        length: message.bytes,
        address: message.address.as_ref().and_then(endpoint),
        ..Received::default()
    };
    for detail in message.cmsgs()? {
        match detail {
            ControlMessageOwned::ScmTimestampns(time) => {
                received.stamped = SystemTime::UNIX_EPOCH.checked_add(Duration::from(time));
            }
            ControlMessageOwned::Ipv4Ttl(ttl) | ControlMessageOwned::Ipv6HopLimit(ttl) => {
                received.ttl = ttl.try_into().ok()
            }
            ControlMessageOwned::Ipv4PacketInfo(info) => {
                let address = IpAddr::from(info.ipi_spec_dst.s_addr.to_ne_bytes());
                received.destination = Some((address, info.ipi_ifindex.cast_unsigned()));
            }
            ControlMessageOwned::Ipv6PacketInfo(info) => {
                received.destination =
                    Some((IpAddr::from(info.ipi6_addr.s6_addr), info.ipi6_ifindex));
            }
            ControlMessageOwned::Ipv4RecvErr(error, from) => {
                received.error =
                    Some(queued(&error, from.map(|from| SockaddrIn::from(from).ip().into())));
            }
            ControlMessageOwned::Ipv6RecvErr(error, from) => {
                received.error =
                    Some(queued(&error, from.map(|from| SockaddrIn6::from(from).ip().into())));
            }
            _ => {}
        }
    }
    Ok(received)
}

fn queued(error: &libc::sock_extended_err, reporter: Option<IpAddr>) -> QueuedError {
    let from_icmp = matches!(error.ee_origin, libc::SO_EE_ORIGIN_ICMP | libc::SO_EE_ORIGIN_ICMP6);
    QueuedError {
        errno: Errno::from_raw(error.ee_errno.cast_signed()),
        icmp: from_icmp.then_some((error.ee_type, error.ee_code)),
        icmpv6: error.ee_origin == libc::SO_EE_ORIGIN_ICMP6,
        info: error.ee_info,
        reporter: reporter
            .filter(|address| from_icmp && !address.is_unspecified())
            .map(|address| address.to_canonical()),
    }
}

pub(crate) fn endpoint(address: &SockaddrStorage) -> Option<SocketAddr> {
    let v4 = address.as_sockaddr_in().map(|address| SocketAddrV4::from(*address).into());
    v4.or_else(|| address.as_sockaddr_in6().map(|address| SocketAddrV6::from(*address).into()))
}

/// Sends with a chosen source address and interface (0 for any), whatever the socket is bound to.
pub fn send_from(
    socket: &impl AsFd,
    bytes: &[u8],
    source: (IpAddr, u32),
    destination: SocketAddr,
) -> nix::Result<()> {
    let send = |info: socket::ControlMessage<'_>| {
        let (parts, to) = ([io::IoSlice::new(bytes)], SockaddrStorage::from(destination));
        socket::sendmsg(
            socket.as_fd().as_raw_fd(),
            &parts,
            &[info],
            MsgFlags::MSG_DONTWAIT,
            Some(&to),
        )
        .map(drop)
    };
    match source {
        (IpAddr::V4(address), index) => {
            send(socket::ControlMessage::Ipv4PacketInfo(&libc::in_pktinfo {
                ipi_ifindex: index.cast_signed(),
                ipi_spec_dst: libc::in_addr { s_addr: u32::from_ne_bytes(address.octets()) },
                ipi_addr: libc::in_addr { s_addr: 0 },
            }))
        }
        (IpAddr::V6(address), index) => {
            send(socket::ControlMessage::Ipv6PacketInfo(&libc::in6_pktinfo {
                ipi6_addr: libc::in6_addr { s6_addr: address.octets() },
                ipi6_ifindex: index,
            }))
        }
    }
}
