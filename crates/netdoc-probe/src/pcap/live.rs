//! Frames from an interface, without their link headers.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

use netdoc_linux::packet_socket::PacketSocket;
use netdoc_linux::{Context, poll};

use super::decode::{Frame, link};
use crate::Error;

/// The longest IP and TCP headers.
pub(super) const SNAP_BYTES: u16 = 120;
/// How soon the end of the time, or a signal, is noticed on a quiet interface.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Tap {
    socket: PacketSocket,
    buffer: [u8; SNAP_BYTES as usize],
}

impl Tap {
    /// Does not turn on promiscuous mode, because that would change the system.
    pub(super) fn open(dev: &str) -> Result<Self, Error> {
        let action = format!("capture on {dev}");
        let index =
            if dev == "any" { 0 } else { crate::source::interface_index(dev, "not an interface")? };
        let socket = PacketSocket::for_tcp(index, SNAP_BYTES)
            .map_err(|error| {
                let how = "it needs CAP_NET_RAW. Run netdoc with sudo, or give it a file from \
                           `tcpdump -w`";
                error.if_forbidden(how)
            })
            .doing(&action)?;
        Ok(Self { socket, buffer: [0; _] })
    }

    /// Returns None if no frame arrives within a short wait. Fails if the interface goes down or is
    /// removed.
    pub(super) fn next(&mut self) -> io::Result<Option<Frame<'_>>> {
        let mut packet = self.socket.receive(&mut self.buffer)?;
        if packet.is_none() && poll::any_of([self.socket.as_fd()], Some(POLL_INTERVAL)) {
            packet = self.socket.receive(&mut self.buffer)?;
        }
        Ok(packet.map(|packet| Frame {
            at: packet.at.unwrap_or_else(now),
            link: link::RAW,
            interface: 0,
            bytes: &self.buffer[..packet.captured_bytes],
            wire_length: packet.whole_bytes,
        }))
    }

    pub(super) fn dropped(&self) -> u64 {
        self.socket.take_drops().into()
    }
}

pub(super) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
