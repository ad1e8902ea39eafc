//! Writes packets as a pcap file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use super::link;

pub(crate) struct Writer(BufWriter<File>);

impl Writer {
    /// For bare IP packets.
    pub(crate) fn begin(file: File, snap_bytes: u16) -> io::Result<Self> {
        Self::of_link(file, snap_bytes, link::RAW)
    }

    pub(super) fn of_link(file: File, snap_bytes: u16, link: u16) -> io::Result<Self> {
        const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
        const VERSION_2_4: u32 = 4 << 16 | 2;
        let mut writer = Self(BufWriter::new(file));
        writer.words([NANOSECOND_MAGIC, VERSION_2_4, 0, 0, snap_bytes.into(), link.into()])?;
        Ok(writer)
    }

    fn words<const N: usize>(&mut self, words: [u32; N]) -> io::Result<()> {
        self.0.write_all(words.map(u32::to_le_bytes).as_flattened())
    }

    #[expect(clippy::cast_possible_truncation, reason = "the format has 32 bits for each")]
    pub(crate) fn add(&mut self, at: Duration, bytes: &[u8], wire_length: usize) -> io::Result<()> {
        self.words([
            at.as_secs() as u32,
            at.subsec_nanos(),
            bytes.len() as u32,
            wire_length as u32,
        ])?;
        self.0.write_all(bytes)
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}
