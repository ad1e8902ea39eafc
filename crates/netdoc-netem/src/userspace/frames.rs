//! Takes whole Ethernet frames from an interface whose packets are not routed there, such as a port of a bridge.
//!
//! nftables cannot queue at that level. It forwards each frame to a tap device, which the helper reads.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use netdoc_core::evidence::device::Link;
use netdoc_linux::{Context, Errno, Error, Result, datagram, rtnetlink, tap};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{self, LinkAddr};
use socket2::{Domain, Socket, Type};

use super::nftables::TAKEN;
use crate::Id;
use crate::tc::{Change, Dev, Step};

pub(super) const LARGEST_PACKET: u16 = 65_000;
const SEND_BUFFER_BYTES: usize = 32 << 20;
/// A burst of this many frames may wait for the helper.
const TAP_QUEUE_FRAMES: u32 = 20_000;

struct Tap {
    file: OwnedFd,
    index: u32,
    address: Option<[u8; 6]>,
}

pub(super) struct FramePath {
    /// Outbound, inbound.
    taps: [Tap; 2],
    outbound: Socket,
}

fn link_address(dev: &str) -> Result<LinkAddr> {
    let action = format!("find {dev}");
    let mut entries =
        nix::ifaddrs::getifaddrs().doing(&action)?.filter(|entry| entry.interface_name == dev);
    entries
        .find_map(|entry| entry.address?.as_link_addr().copied())
        .ok_or_else(|| Error::new(&action, Errno::ENODEV))
}

/// What it sends is marked, so that no impairment takes it again.
pub(super) fn frame_socket(dev: &str) -> Result<Socket> {
    let (action, address) = (format!("open a packet socket on {dev}"), link_address(dev)?);
    let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None).doing(&action)?;
    socket::bind(socket.as_raw_fd(), &address).doing(&action)?;
    socket.set_mark(TAKEN).doing(&action)?;
    datagram::enlarge_buffers(&socket, SEND_BUFFER_BYTES);
    Ok(socket)
}

impl Tap {
    fn open(name: &str) -> Result<Self> {
        let file = tap::create(name)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).doing(format!("configure {name}"))?;
        let apply = |change| Step { dev: Dev { name: name.into(), index: None }, change }.apply();
        apply(Change::NoIpv6Address).ok();
        let changes = [
            Change::SetMtu(LARGEST_PACKET.into()),
            Change::SetQueueLength(TAP_QUEUE_FRAMES),
            Change::SetUp,
        ];
        changes.into_iter().try_for_each(apply)?;
        let address = link_address(name)?;
        Ok(Self { file, index: address.ifindex().try_into().unwrap_or(0), address: address.addr() })
    }
}

impl FramePath {
    pub(super) fn open(link: &Link, id: Id) -> Result<Self> {
        let taps = [Tap::open(&format!("{id}-out"))?, Tap::open(&format!("{id}-in"))?];
        Ok(Self { taps, outbound: frame_socket(&link.name)? })
    }

    pub(super) fn tap_indexes(&self) -> [u32; 2] {
        self.taps.each_ref().map(|tap| tap.index)
    }

    pub(super) fn tap(&self, is_inbound: bool) -> BorrowedFd<'_> {
        self.taps[usize::from(is_inbound)].file.as_fd()
    }

    /// The length of the next frame. Those that the kernel itself sends on the tap are left out.
    pub(super) fn read(&self, is_inbound: bool, buffer: &mut [u8]) -> Option<usize> {
        let tap = &self.taps[usize::from(is_inbound)];
        loop {
            let length = nix::unistd::read(&tap.file, buffer).ok()?;
            if tap.address.is_none_or(|own| buffer[6..12] != own) {
                return Some(length);
            }
        }
    }

    pub(super) fn send_out(&self, frame: &[u8]) -> bool {
        self.outbound.send(frame).is_ok()
    }

    /// Frames that the kernel dropped because we did not keep up.
    pub(super) fn overruns(&self) -> u64 {
        let links = rtnetlink::links().unwrap_or_default();
        let taps = links.iter().filter(|link| self.tap_indexes().contains(&link.index));
        taps.filter_map(|tap| tap.counters.get("tx_dropped")).sum()
    }

    pub(super) fn descriptors(&self) -> [BorrowedFd<'_>; 3] {
        [self.tap(false), self.tap(true), self.outbound.as_fd()]
    }
}
