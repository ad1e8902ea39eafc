//! Frames from an interface, through pnet, without their link headers.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::IntoRawFd;
use std::time::{Duration, SystemTime};

use netdoc_linux::{Context, Errno, packet_socket::PacketSocket};
use pnet::datalink::{self, Channel, ChannelType, DataLinkReceiver, NetworkInterface};

use super::decode::{Frame, link};
use crate::Error;

/// The longest IP and TCP headers.
const SNAP_BYTES: u16 = 120;
const EVERY_PROTOCOL: u16 = 3;
/// How soon the end of the time, or a signal, is noticed on a quiet interface.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Tap {
    socket: PacketSocket,
    receiver: Box<dyn DataLinkReceiver>,
}

impl Tap {
    /// It stays out of promiscuous mode, which would change the system.
    pub(super) fn open(dev: &str) -> Result<Self, Error> {
        let action = format!("capture on {dev}");
        let index =
            if dev == "any" { 0 } else { crate::source::interface_index(dev, "not an interface")? };
        let socket = PacketSocket::for_tcp(SNAP_BYTES)
            .map_err(|error| {
                let how = "it needs CAP_NET_RAW. Run netdoc with sudo, or give it a file from \
                           `tcpdump -w`";
                if error.is_permission() { error.because(how) } else { error }
            })
            .doing(&action)?;
        let config = datalink::Config {
            read_timeout: Some(POLL_INTERVAL),
            channel_type: ChannelType::Layer3(EVERY_PROTOCOL),
            promiscuous: false,
            socket_fd: Some(socket.duplicate().doing(&action)?.into_raw_fd()),
            ..datalink::Config::default()
        };
        let interface = NetworkInterface {
            name: dev.into(),
            description: String::new(),
            index,
            mac: None,
            ips: Vec::new(),
            flags: 0,
        };
        match datalink::channel(&interface, config).doing(&action)? {
            Channel::Ethernet(_, receiver) => Ok(Self { socket, receiver }),
            _ => Err(netdoc_linux::Error::new(action, Errno::EPROTONOSUPPORT).into()),
        }
    }

    /// None after a short wait for nothing. It fails when the interface goes down or away.
    pub(super) fn next(&mut self) -> io::Result<Option<Frame<'_>>> {
        let bytes = match self.receiver.next() {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::TimedOut | ErrorKind::Interrupted | ErrorKind::WouldBlock
                ) =>
            {
                return Ok(None);
            }
            received => received?,
        };
        // pnet has no timestamps, and the time of reading would add our own delays to the server's.
        let at = self.socket.last_arrival().unwrap_or_else(now);
        let wire_length = match bytes {
            [0x40..=0x4f, _, high, low, ..] => usize::from(u16::from_be_bytes([*high, *low])),
            [0x60..=0x6f, _, _, _, high, low, ..] => {
                usize::from(u16::from_be_bytes([*high, *low])) + 40
            }
            _ => 0,
        };
        Ok(Some(Frame {
            at,
            link: link::RAW,
            interface: 0,
            bytes,
            wire_length: wire_length.max(bytes.len()),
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
