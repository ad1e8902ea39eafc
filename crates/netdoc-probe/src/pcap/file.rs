//! The frames of a pcap or pcapng file, gzipped or not, as a stream.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use netdoc_core::util::stream::gunzipped;
use pcap_parser::{Block, InterfaceDescriptionBlock, PcapHeader};

use super::decode::Frame;

const CHUNK_BYTES: usize = 1 << 18;
/// This is far larger than any packet, so a greater length means that the file is damaged.
const LARGEST_BLOCK_BYTES: usize = 16 << 20;
const MOST_INTERFACES: usize = 1 << 16;
const SECTION_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const OBSOLETE_PACKET_BLOCK: u32 = 2;
const COMPRESSORS: [(&[u8], &str); 4] = [
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\xfd7zXZ", "xz"),
    (b"BZh", "bzip2"),
    (b"\x04\x22\x4d\x18", "lz4"),
];

/// What a file holds, besides its own bookkeeping.
pub(super) enum Entry<'a> {
    Frame(Frame<'a>),
    /// An entry that Wireshark numbers, but that has no timestamp or no packet.
    Unusable,
    /// The capturing program dropped this many more packets.
    Dropped(u64),
}

/// Why the reading stopped before the end.
#[derive(Debug)]
pub(super) enum Stop {
    NotACapture(String),
    CutOff,
    Damaged,
    Failed(io::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            _ if error.raw_os_error().is_some() => Self::Failed(error),
            ErrorKind::UnexpectedEof => Self::CutOff,
            _ => Self::Damaged,
        }
    }
}

/// Holds the block that is being read, and what came with it.
struct Buffer<'a> {
    source: Box<dyn Read + 'a>,
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl Buffer<'_> {
    /// The next `length` bytes; fewer only at the end of the input.
    fn peek(&mut self, length: usize) -> Result<&[u8], Stop> {
        if self.end - self.start < length {
            if length > LARGEST_BLOCK_BYTES {
                return Err(Stop::Damaged);
            }
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            self.bytes.resize(self.bytes.len().max(length).max(CHUNK_BYTES), 0);
            while self.end < length {
                match self.source.read(&mut self.bytes[self.end..])? {
                    0 => break,
                    count => self.end += count,
                }
            }
        }
        Ok(&self.bytes[self.start..self.end.min(self.start + length)])
    }

    fn take(&mut self, length: usize) -> Result<&[u8], Stop> {
        if self.peek(length)?.len() < length {
            return Err(Stop::CutOff);
        }
        self.start += length;
        Ok(&self.bytes[self.start - length..self.start])
    }

    fn length_at(&mut self, offset: usize, big_endian: bool) -> Result<usize, Stop> {
        let field = *self
            .peek(offset + 4)?
            .get(offset..)
            .and_then(<[u8]>::first_chunk)
            .ok_or(Stop::CutOff)?;
        Ok(if big_endian { u32::from_be_bytes(field) } else { u32::from_le_bytes(field) } as usize)
    }
}

pub(super) fn read<'a>(source: impl Read + 'a, each: impl FnMut(Entry<'_>)) -> Result<(), Stop> {
    let mut input = Buffer { source: gunzipped(source)?, bytes: Vec::new(), start: 0, end: 0 };
    let start = input.peek(24)?;
    if start.starts_with(&SECTION_MAGIC) {
        return read_pcapng(&mut input, each);
    }
    let (_, header) =
        pcap_parser::parse_pcap_header(start).map_err(|_| Stop::NotACapture(diagnose(start)))?;
    input.take(header.size())?;
    read_pcap(&mut input, &header, each)
}

fn diagnose(start: &[u8]) -> String {
    let is_text = start.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    match COMPRESSORS.iter().find(|(magic, _)| start.starts_with(magic)) {
        Some((_, tool)) => {
            format!("it is compressed with {tool}. Run `{tool} -dc FILE | netdoc pcap -`")
        }
        None if start.is_empty() => "it is empty".into(),
        None if start.starts_with(&[0xff, 0xfe]) => {
            "it was saved as UTF-16 text, which destroys a capture. PowerShell's > does this. Use \
             `tcpdump -w FILE`"
                .into()
        }
        None if is_text => {
            "it is text. netdoc needs the packets themselves, from `tcpdump -w FILE`".into()
        }
        None if start.len() < 24 => "it is shorter than the header of a capture".into(),
        None => "it is neither pcap nor pcapng. `editcap` converts other formats".into(),
    }
}

/// The upper bits say whether frames end in a checksum.
fn link_type(link: pcap_parser::Linktype) -> u16 {
    (link.0.cast_unsigned() & 0xffff) as u16
}

fn read_pcap(
    input: &mut Buffer<'_>,
    header: &PcapHeader,
    mut each: impl FnMut(Entry<'_>),
) -> Result<(), Stop> {
    let tick_ns = if header.is_nanosecond_precision() { 1 } else { 1000 };
    let record_bytes = if header.is_modified_format() { 24 } else { 16 };
    while !input.peek(1)?.is_empty() {
        let length = input.length_at(8, header.is_bigendian())?;
        let record = input.take(length.saturating_add(record_bytes))?;
        let parsed = match (header.is_modified_format(), header.is_bigendian()) {
            (true, _) => pcap_parser::parse_pcap_frame_modified(record),
            (_, true) => pcap_parser::parse_pcap_frame_be(record),
            _ => pcap_parser::parse_pcap_frame(record),
        };
        let (_, packet) = parsed.map_err(|_| Stop::Damaged)?;
        let fraction = Duration::from_nanos(u64::from(packet.ts_usec) * tick_ns);
        // Records have no start marker, so impossible values are the only sign of a wrong offset.
        if fraction > Duration::from_secs(1) || packet.origlen == 0 {
            return Err(Stop::Damaged);
        }
        let at = Duration::from_secs(packet.ts_sec.into()) + fraction;
        each(Entry::Frame(Frame {
            at,
            link: link_type(header.network),
            interface: 0,
            bytes: packet.data,
            wire_length: packet.origlen as usize,
        }));
    }
    Ok(())
}

struct Interface {
    link: u16,
    ticks_per_s: u128,
    offset_s: i64,
    /// The drops in the latest statistics block, which counts from the start of the capture.
    dropped: u64,
}

impl Interface {
    /// pcap-parser refuses resolutions that are powers of two, and reads every offset as little-endian.
    fn new(block: &InterfaceDescriptionBlock<'_>, big_endian: bool) -> Option<Self> {
        let base: u128 = if block.if_tsresol & 0x80 == 0 { 10 } else { 2 };
        Some(Self {
            link: link_type(block.linktype),
            ticks_per_s: base.checked_pow((block.if_tsresol & 0x7f).into())?,
            offset_s: if big_endian { block.if_tsoffset.swap_bytes() } else { block.if_tsoffset },
            dropped: 0,
        })
    }

    /// None past the year 2554, so that no sum of times can overflow.
    fn time(&self, ticks: u64) -> Option<Duration> {
        let nanoseconds = (u128::from(ticks) * 1_000_000_000 / self.ticks_per_s)
            .checked_add_signed(i128::from(self.offset_s) * 1_000_000_000)?;
        nanoseconds.try_into().ok().map(Duration::from_nanos)
    }
}

fn read_pcapng(input: &mut Buffer<'_>, mut each: impl FnMut(Entry<'_>)) -> Result<(), Stop> {
    let (mut big_endian, mut interfaces) = (false, Vec::new());
    while !input.peek(1)?.is_empty() {
        if input.peek(4)? == SECTION_MAGIC {
            big_endian = input.length_at(8, true)? == pcap_parser::BOM_MAGIC as usize;
            interfaces.clear();
        }
        let (kind, length) = (input.length_at(0, big_endian)?, input.length_at(4, big_endian)?);
        let bytes = input.take(length.max(12))?;
        if bytes.get(4..8) != bytes.get(length.wrapping_sub(4)..length) {
            return Err(Stop::Damaged);
        }
        let parse =
            if big_endian { pcap_parser::parse_block_be } else { pcap_parser::parse_block_le };
        match u32::try_from(kind).unwrap_or(0) {
            pcap_parser::IDB_MAGIC | pcap_parser::EPB_MAGIC | pcap_parser::ISB_MAGIC => {}
            OBSOLETE_PACKET_BLOCK
            | pcap_parser::SPB_MAGIC
            | pcap_parser::SJE_MAGIC
            | pcap_parser::CB_MAGIC
            | pcap_parser::DCB_MAGIC => {
                each(Entry::Unusable);
                continue;
            }
            _ => continue,
        }
        match parse(bytes).map_err(|_| Stop::Damaged)?.1 {
            Block::InterfaceDescription(block) if interfaces.len() < MOST_INTERFACES => {
                interfaces.push(Interface::new(&block, big_endian).ok_or(Stop::Damaged)?);
            }
            Block::EnhancedPacket(packet) => {
                let interface = interfaces.get(packet.if_id as usize).ok_or(Stop::Damaged)?;
                each(Entry::Frame(Frame {
                    at: interface
                        .time(u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low))
                        .ok_or(Stop::Damaged)?,
                    link: interface.link,
                    interface: packet.if_id,
                    bytes: packet.data.get(..packet.caplen as usize).unwrap_or(packet.data),
                    wire_length: packet.origlen as usize,
                }));
            }
            Block::InterfaceStatistics(statistics) => {
                let Some(interface) = interfaces.get_mut(statistics.if_id as usize) else {
                    continue;
                };
                let dropped = statistics.isb_ifdrop().and_then(Result::ok).unwrap_or(0);
                let dropped =
                    interface.dropped.max(if big_endian { dropped.swap_bytes() } else { dropped });
                each(Entry::Dropped(dropped - std::mem::replace(&mut interface.dropped, dropped)));
            }
            _ => {}
        }
    }
    Ok(())
}
