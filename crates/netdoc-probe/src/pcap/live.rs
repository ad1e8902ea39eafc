//! Frames from an interface, without their link headers.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

use netdoc_linux::packet_socket::PacketSocket;
use netdoc_linux::{Context, poll};

use super::decode::{Frame, link};
use crate::Error;

/// The longest IP and TCP headers.
const SNAP_BYTES: u16 = 120;
/// How soon the end of the time, or a signal, is noticed on a quiet interface.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Tap {
    socket: PacketSocket,
    buffer: [u8; SNAP_BYTES as usize],
}

impl Tap {
    /// It stays out of promiscuous mode, which would change the system.
    pub(super) fn open(dev: &str) -> Result<Self, Error> {
        let action = format!("capture on {dev}");
        let index =
            if dev == "any" { 0 } else { crate::source::interface_index(dev, "not an interface")? };
        let socket = PacketSocket::for_tcp(index, SNAP_BYTES)
            .map_err(|error| {
                let how = "it needs CAP_NET_RAW. Run netdoc with sudo, or give it a file from \
                           `tcpdump -w`";
                if error.is_permission() { error.because(how) } else { error }
            })
            .doing(&action)?;
        Ok(Self { socket, buffer: [0; _] })
    }

    /// None after a short wait for nothing. It fails when the interface goes down or away.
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

/// A pcap file of what was captured, so that the packet numbers of findings can be looked up.
pub(super) struct Copy(BufWriter<File>);

impl Copy {
    pub(super) fn begin(file: File) -> io::Result<Self> {
        const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
        const VERSION_2_4: u32 = 4 << 16 | 2;
        let mut copy = Self(BufWriter::new(file));
        copy.words([NANOSECOND_MAGIC, VERSION_2_4, 0, 0, SNAP_BYTES.into(), link::RAW.into()])?;
        Ok(copy)
    }

    fn words<const N: usize>(&mut self, words: [u32; N]) -> io::Result<()> {
        self.0.write_all(words.map(u32::to_le_bytes).as_flattened())
    }

    #[expect(clippy::cast_possible_truncation, reason = "the format has 32 bits for each")]
    pub(super) fn add(&mut self, frame: &Frame<'_>) -> io::Result<()> {
        self.words([
            frame.at.as_secs() as u32,
            frame.at.subsec_nanos(),
            frame.bytes.len() as u32,
            frame.wire_length as u32,
        ])?;
        self.0.write_all(frame.bytes)
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}
