//! A packet socket that passes only the headers of TCP, with the kernel's time for each.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use nix::libc::{self, BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use socket2::{Domain, SockFilter, Socket, Type};

use crate::netlink::Field;
use crate::{Context, Result, datagram, sockopts};

const BUFFER_BYTES: usize = 64 << 20;
/// `SIOCGSTAMPNS_OLD`, whose answer is two longs on every architecture.
const LAST_STAMP: libc::Ioctl = 0x8907;

pub struct PacketSocket(Socket);

impl PacketSocket {
    /// It receives nothing until it is bound.
    #[expect(clippy::cast_possible_truncation, reason = "opcodes have 16 bits")]
    pub fn for_tcp(snap_bytes: u16) -> Result<Self> {
        const ACTION: &str = "open a packet socket";
        let socket = Socket::new(Domain::PACKET, Type::DGRAM, None).doing(ACTION)?;
        let step = |code: u32, value| SockFilter::new(code as u16, 0, 0, value);
        let about =
            |what: i32| step(BPF_LD | BPF_W | BPF_ABS, (libc::SKF_AD_OFF + what).cast_unsigned());
        // With how many steps to skip if it is, and if it is not.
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
            is(libc::IPPROTO_TCP, 4, 5),
            is(libc::ETH_P_IPV6, 0, 4),
            // Anything else may be an extension header with TCP behind it.
            step(BPF_LD | BPF_B | BPF_ABS, 6),
            is(libc::IPPROTO_UDP, 2, 0),
            is(libc::IPPROTO_ICMPV6, 1, 0),
            step(BPF_RET | BPF_K, snap_bytes.into()),
            step(BPF_RET | BPF_K, 0),
        ];
        socket.attach_filter(&program).doing(ACTION)?;
        datagram::enlarge_buffers(&socket, BUFFER_BYTES);
        let socket = Self(socket);
        // The first question turns the timestamps on.
        socket.last_arrival();
        Ok(socket)
    }

    pub fn duplicate(&self) -> io::Result<OwnedFd> {
        self.0.try_clone().map(Into::into)
    }

    /// When the kernel saw the packet that was read last, since 1970.
    pub fn last_arrival(&self) -> Option<Duration> {
        let mut stamp: [libc::c_ulong; 2] = [0; 2];
        // SAFETY: the kernel writes two longs, which is the size of `stamp`.
        let status = unsafe { libc::ioctl(self.0.as_raw_fd(), LAST_STAMP, stamp.as_mut_ptr()) };
        let [seconds, nanoseconds] = stamp.map(u64::from);
        (status == 0).then(|| Duration::from_secs(seconds) + Duration::from_nanos(nanoseconds))
    }

    /// The packets that there was no room for, since the last call.
    pub fn take_drops(&self) -> u32 {
        let statistics = sockopts::get::<8>(&self.0, libc::SOL_PACKET, libc::PACKET_STATISTICS);
        statistics.ok().and_then(|statistics| u32::at(&statistics, 4)).unwrap_or(0)
    }
}
