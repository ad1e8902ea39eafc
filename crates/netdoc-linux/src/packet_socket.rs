//! A packet socket that passes only the start of each packet, with the kernel's time and length for each.
#![allow(unsafe_code)]

use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use nix::libc::{self, BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use nix::sys::socket::{ControlMessageOwned, LinkAddr, MsgFlags, recvmsg, setsockopt, sockopt};
use socket2::{Domain, SockFilter, Socket, Type};

use crate::netlink::Field;
use crate::{Context, Errno, Result, datagram, sockopts};

const BUFFER_BYTES: usize = 64 << 20;

pub struct Packet {
    pub captured_bytes: usize,
    /// The packet's length after its link header. The length in an IP header is 0 in a BIG TCP
    /// packet.
    pub whole_bytes: usize,
    /// When the kernel saw it, since 1970.
    pub at: Option<Duration>,
    pub ether_type: u16,
    pub interface: u32,
    /// An `ARPHRD_` constant.
    pub hardware_type: u16,
    /// A `PACKET_` constant, such as `PACKET_OUTGOING`.
    pub direction: u8,
}

pub struct PacketSocket(Socket);

impl PacketSocket {
    /// On the interface with this index, or on all for 0. It keeps `tcp_bytes` of a bare TCP
    /// packet, and `other_bytes` of any other, which may be a tunnel.
    #[expect(
        clippy::cast_possible_truncation,
        reason = "opcodes, families and protocols have 16 bits"
    )]
    pub fn open(interface: u32, tcp_bytes: u16, other_bytes: u16) -> Result<Self> {
        const ACTION: &str = "open a packet socket";
        let socket = Socket::new(Domain::PACKET, Type::DGRAM, None).doing(ACTION)?;
        let step = |code: u32, value| SockFilter::new(code as u16, 0, 0, value);
        let about =
            |what: i32| step(BPF_LD | BPF_W | BPF_ABS, (libc::SKF_AD_OFF + what).cast_unsigned());
        // `yes` and `no` are how many instructions to skip if the value is equal, and if it is not.
        let is = |value: i32, yes, no| {
            SockFilter::new((BPF_JMP | BPF_JEQ | BPF_K) as u16, yes, no, value.cast_unsigned())
        };
        let program = [
            // Loopback shows each packet going out and coming in.
            about(libc::SKF_AD_HATYPE),
            is(libc::ARPHRD_LOOPBACK.into(), 0, 2),
            about(libc::SKF_AD_PKTTYPE),
            is(libc::PACKET_OUTGOING.into(), 9, 0),
            about(libc::SKF_AD_PROTOCOL),
            is(libc::ETH_P_IP, 0, 2),
            step(BPF_LD | BPF_B | BPF_ABS, 9),
            is(libc::IPPROTO_TCP, 3, 4),
            is(libc::ETH_P_IPV6, 0, 3),
            step(BPF_LD | BPF_B | BPF_ABS, 6),
            is(libc::IPPROTO_TCP, 0, 1),
            step(BPF_RET | BPF_K, tcp_bytes.into()),
            step(BPF_RET | BPF_K, other_bytes.into()),
            step(BPF_RET | BPF_K, 0),
        ];
        socket.attach_filter(&program).doing(ACTION)?;
        datagram::enlarge_buffers(&socket, BUFFER_BYTES);
        setsockopt(&socket, sockopt::ReceiveTimestampns, &true).doing(ACTION)?;
        sockopts::set(&socket, libc::SOL_PACKET, libc::PACKET_AUXDATA, &[1]).doing(ACTION)?;
        // It receives nothing until it is bound, so no packet comes before the filter.
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
            sll_ifindex: interface.cast_signed(),
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        };
        // SAFETY: the pointer and the length describe `address`, which outlives the call.
        let status = unsafe {
            libc::bind(
                socket.as_raw_fd(),
                (&raw const address).cast(),
                size_of_val(&address) as u32,
            )
        };
        Errno::result(status).doing(ACTION)?;
        Ok(Self(socket))
    }

    /// None if no packet is queued. It fails when the interface goes down or is removed.
    pub fn receive(&self, buffer: &mut [u8]) -> nix::Result<Option<Packet>> {
        /// Of `tp_len` in `struct tpacket_auxdata`.
        const WHOLE_LENGTH: usize = 4;
        #[repr(align(8))]
        struct Control([u8; 128]);
        let (mut control, mut parts) = (Control([0; 128]), [IoSliceMut::new(buffer)]);
        let message = match recvmsg::<LinkAddr>(
            self.0.as_raw_fd(),
            &mut parts,
            Some(&mut control.0),
            MsgFlags::MSG_DONTWAIT,
        ) {
            Err(Errno::EAGAIN | Errno::EINTR) => return Ok(None),
            received => received?,
        };
        let Some(from) = message.address else { return Ok(None) };
        let mut packet = Packet {
            captured_bytes: message.bytes,
            whole_bytes: message.bytes,
            at: None,
            ether_type: u16::from_be(from.protocol()),
            interface: from.ifindex().try_into().unwrap_or(0),
            hardware_type: from.hatype(),
            direction: from.pkttype(),
        };
        for detail in message.cmsgs()? {
            match detail {
                ControlMessageOwned::ScmTimestampns(time) => packet.at = Some(time.into()),
                ControlMessageOwned::Unknown(other)
                    if other.cmsg_header.cmsg_type == libc::PACKET_AUXDATA =>
                {
                    packet.whole_bytes = u32::at(&other.data_bytes, WHOLE_LENGTH)
                        .map_or(message.bytes, |length| length as usize);
                }
                _ => {}
            }
        }
        Ok(Some(packet))
    }

    /// How many packets were dropped since the last call, because the buffer was full.
    pub fn take_drops(&self) -> u32 {
        let statistics = sockopts::get::<8>(&self.0, libc::SOL_PACKET, libc::PACKET_STATISTICS);
        statistics.ok().and_then(|statistics| u32::at(&statistics, 4)).unwrap_or(0)
    }
}

impl AsFd for PacketSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
