//! Frames from an interface, or from a firewall's log group.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

use netdoc_linux::nflog::LogGroup;
use netdoc_linux::packet_socket::{Packet, PacketSocket};
use netdoc_linux::{Context, poll};

use super::decode::Frame;
use super::link;
use crate::Error;

/// The longest IP and TCP headers.
pub(super) const HEADER_BYTES: u16 = 120;
/// For all but bare TCP: enough for a few tunnels, or for the longest DNS question.
const SNAP_BYTES: u16 = 512;
/// With the header of the link type.
pub(super) const FRAME_BYTES: u16 = 2048;
const COOKED_HEADER_BYTES: usize = 20;
/// How soon the end of the time, or a signal, is noticed on a quiet interface.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) enum Tap {
    Interface(PacketSocket, Box<[u8; COOKED_HEADER_BYTES + SNAP_BYTES as usize]>),
    Log(LogGroup),
}

impl Tap {
    /// Does not turn on promiscuous mode, because that would change the system.
    pub(super) fn open(dev: &str) -> Result<Self, Error> {
        let action = format!("capture on {dev}");
        if let Some(Ok(group)) = dev.strip_prefix("nflog:").map(str::parse) {
            let how = "it needs CAP_NET_ADMIN, and a group that no other program reads";
            let log = LogGroup::bind(group, SNAP_BYTES).map_err(|error| error.if_forbidden(how));
            return Ok(Self::Log(log.doing(&action)?));
        }
        let index =
            if dev == "any" { 0 } else { crate::source::interface_index(dev, "not an interface")? };
        let socket = PacketSocket::open(index, HEADER_BYTES, SNAP_BYTES)
            .map_err(|error| {
                let how = "it needs CAP_NET_RAW. Run netdoc with sudo, or give it a file from \
                           `tcpdump -w`";
                error.if_forbidden(how)
            })
            .doing(&action)?;
        Ok(Self::Interface(socket, Box::new([0; _])))
    }

    pub(super) fn link(&self) -> u16 {
        match self {
            Self::Interface(..) => link::COOKED_V2,
            Self::Log(_) => link::NFLOG,
        }
    }

    /// Returns None if no frame arrives within a short wait. Fails if the interface goes down or is
    /// removed.
    pub(super) fn next(&mut self) -> io::Result<Option<Frame<'_>>> {
        let link = self.link();
        let frame = |at, bytes, wire_length| Frame { at, link, interface: 0, bytes, wire_length };
        match self {
            Self::Interface(socket, buffer) => {
                let (header, body) = buffer.split_at_mut(COOKED_HEADER_BYTES);
                let mut packet = socket.receive(body)?;
                if packet.is_none() && poll::any_of([socket.as_fd()], Some(POLL_INTERVAL)) {
                    packet = socket.receive(body)?;
                }
                let Some(packet) = packet else { return Ok(None) };
                write_cooked_header(&packet, header);
                Ok(Some(frame(
                    packet.at.unwrap_or_else(now),
                    &buffer[..COOKED_HEADER_BYTES + packet.captured_bytes],
                    COOKED_HEADER_BYTES + packet.whole_bytes,
                )))
            }
            Self::Log(log) => {
                let entry = log.next(POLL_INTERVAL).map_err(|error| error.errno)?;
                Ok(entry.map(|bytes| frame(now(), bytes, bytes.len())))
            }
        }
    }

    /// Returns the latest time of a frame that still belongs to the capture. A log's entries have
    /// the time at which they are read, so it must stop taking new ones instead.
    pub(super) fn stop(&self) -> Duration {
        match self {
            Self::Log(log) if log.unbind().is_ok() => Duration::MAX,
            _ => now(),
        }
    }

    pub(super) fn dropped(&self) -> u64 {
        match self {
            Self::Interface(socket, _) => socket.take_drops().into(),
            Self::Log(log) => log.dropped(),
        }
    }
}

/// Linux cooked v2, without the sender's hardware address.
fn write_cooked_header(packet: &Packet, header: &mut [u8]) {
    header[..2].copy_from_slice(&packet.ether_type.to_be_bytes());
    header[4..8].copy_from_slice(&packet.interface.to_be_bytes());
    header[8..10].copy_from_slice(&packet.hardware_type.to_be_bytes());
    header[10] = packet.direction;
}

pub(super) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
