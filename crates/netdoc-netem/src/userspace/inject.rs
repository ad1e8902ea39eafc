//! Makes a copy of an inbound packet arrive on its interface once more.
//!
//! A packet that waits for its verdict keeps the timestamp of its arrival, so ping and all else that asks
//! the kernel for the time would see no delay. The copy goes out through a tap device of our own, whose
//! filter turns it into the interface's input. Device and filter go with the helper.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use netdoc_core::evidence::device::Link;
use netdoc_linux::{Context, Errno, Error, Result, datagram, tap};
use nix::sys::socket;
use socket2::{Domain, Socket, Type};

use super::nftables::TAKEN;
use crate::Id;
use crate::tc::{CLSACT_EGRESS, Change, Dev, Step, Then};

const LOOPBACK_INDEX: u32 = 1;
const LARGEST_PACKET: u16 = 65_000;
const SEND_BUFFER_BYTES: usize = 32 << 20;

pub(super) struct Injector {
    tap: OwnedFd,
    socket: Socket,
}

impl Injector {
    pub(super) fn open(link: &Link, id: Id) -> Result<Self> {
        // The kernel would take a copy with a local source for a forgery.
        if link.index == LOOPBACK_INDEX {
            return Err(
                Error::new("copy them", Errno::EOPNOTSUPP).because("on loopback, only egress can")
            );
        }
        let dev = Dev { name: format!("{id}-tap"), index: None };
        let tap = tap::create(&dev.name)?;
        let apply = |change| Step { dev: dev.clone(), change }.apply();
        apply(Change::NoIpv6Address).ok();
        let filter = Change::AddFilter {
            parent: CLSACT_EGRESS,
            priority: 1,
            selector: None,
            then: Then::ArriveOn(link.into()),
        };
        [Change::SetMtu(LARGEST_PACKET.into()), Change::AddClsact, filter, Change::SetUp]
            .into_iter()
            .try_for_each(apply)?;

        let action = format!("open a packet socket on {}", dev.name);
        let address = nix::ifaddrs::getifaddrs()
            .doing(&action)?
            .filter(|entry| entry.interface_name == dev.name)
            .find_map(|entry| entry.address?.as_link_addr().copied())
            .ok_or_else(|| Error::new(&action, Errno::ENODEV))?;
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None).doing(&action)?;
        socket::bind(socket.as_raw_fd(), &address).doing(&action)?;
        socket.set_mark(TAKEN).doing(&action)?;
        datagram::enlarge_buffers(&socket, SEND_BUFFER_BYTES);
        Ok(Self { tap, socket })
    }

    pub(super) fn can_send(packet: &[u8]) -> bool {
        packet.len() <= LARGEST_PACKET.into()
    }

    pub(super) fn send(&self, packet: &[u8], sender: [u8; 6]) -> bool {
        let ether_type = if packet.first().is_some_and(|first| first >> 4 == 4) {
            [0x08, 0x00]
        } else {
            [0x86, 0xdd]
        };
        self.socket.send(&[&[0; 6][..], &sender, &ether_type, packet].concat()).is_ok()
    }

    pub(super) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.tap.as_fd(), self.socket.as_fd()]
    }
}
