//! Makes a copy of an inbound packet arrive on its interface once more.
//!
//! A packet that waits for its verdict keeps the timestamp of its arrival, so ping and any
//! program that uses kernel timestamps would see no delay. The copy goes out through a tap device
//! of our own, whose filter turns it into the interface's input. Device and filter are removed
//! when the helper ends.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use netdoc_core::evidence::device::Link;
use netdoc_linux::{Errno, Error, Result, tap};
use socket2::Socket;

use super::frames::{LARGEST_PACKET, frame_socket};
use crate::Id;
use crate::tc::{CLSACT_EGRESS, Change, Dev, Step, Then};

const LOOPBACK_INDEX: u32 = 1;

pub(super) struct Injector {
    tap: OwnedFd,
    socket: Socket,
}

impl Injector {
    pub(super) fn open(link: &Link, id: Id) -> Result<Self> {
        // The kernel would drop a copy with a local source address as spoofed.
        if link.index == LOOPBACK_INDEX {
            return Err(Error::new("copy inbound packets", Errno::EOPNOTSUPP)
                .because("loopback allows only outbound copies"));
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

        Ok(Self { tap, socket: frame_socket(&dev.name)? })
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
        self.send_frame(&[&[0; 6][..], &sender, &ether_type, packet].concat())
    }

    pub(super) fn send_frame(&self, frame: &[u8]) -> bool {
        self.socket.send(frame).is_ok()
    }

    pub(super) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.tap.as_fd(), self.socket.as_fd()]
    }
}
