//! The frames of a recording file. Each has a checksum, so a reader can skip a damaged one.
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | `NDRF` |
//! | 1 | The format's version |
//! | 1 | 0 for a dictionary, 1 for a sample |
//! | 4, 4 | The length of the payload, and its length when unpacked |
//! | 8, 8 | The start and the end of the sample, in microseconds since 1970 |
//! | 4 | CRC-32 of the header so far and the payload |
//!
//! Numbers are little-endian. The payload is a zstd frame.
//!
//! A later version may change all but the first five bytes. By those, an earlier release knows that
//! it must neither read nor delete the file.

const MAGIC: &[u8; 4] = b"NDRF";
const HEADER_BYTES: usize = 34;
const CHECKED_BYTES: usize = HEADER_BYTES - 4;
/// A sample of a thousand namespaces is about a tenth of this size.
pub(super) const LARGEST_SAMPLE_BYTES: usize = 256 << 20;

#[derive(Debug, Clone, Copy)]
pub(super) struct Frame<'a> {
    pub(super) version: u8,
    pub(super) is_sample: bool,
    pub(super) unpacked_bytes: u32,
    pub(super) start_us: i64,
    pub(super) end_us: i64,
    pub(super) payload: &'a [u8],
}

fn checksum(header: &[u8], payload: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(header);
    hasher.update(payload);
    hasher.finalize().to_le_bytes()
}

impl<'a> Frame<'a> {
    pub(super) fn to_bytes(self) -> Vec<u8> {
        let length = u32::try_from(self.payload.len()).unwrap_or(u32::MAX);
        let header = [
            &MAGIC[..],
            &[self.version, self.is_sample.into()],
            &length.to_le_bytes(),
            &self.unpacked_bytes.to_le_bytes(),
            &self.start_us.to_le_bytes(),
            &self.end_us.to_le_bytes(),
        ]
        .concat();
        [&header[..], &checksum(&header, self.payload), self.payload].concat()
    }

    fn at_start_of(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes
            .split_first_chunk::<HEADER_BYTES>()
            .filter(|(header, _)| header.starts_with(MAGIC))?;
        let word = |offset: usize| header[offset..].first_chunk().copied().map(u32::from_le_bytes);
        let time = |offset: usize| header[offset..].first_chunk().copied().map(i64::from_le_bytes);
        let payload = rest.get(..usize::try_from(word(6)?).ok()?)?;
        (checksum(&header[..CHECKED_BYTES], payload) == header[CHECKED_BYTES..]).then_some(Self {
            version: header[4],
            is_sample: header[5] == 1,
            unpacked_bytes: word(10)?,
            start_us: time(14)?,
            end_us: time(22)?,
            payload,
        })
    }
}

/// The version that a file begins with, whatever follows.
pub(super) fn first_version(bytes: &[u8]) -> Option<u8> {
    bytes.strip_prefix(MAGIC)?.first().copied()
}

/// Returns the valid frames, and the number of damaged byte ranges between them.
pub(super) fn split(mut bytes: &[u8]) -> (Vec<Frame<'_>>, usize) {
    // Each bad header can cost a checksum over the rest of the file, so their number is limited.
    const MOST_BAD_HEADERS: usize = 1000;
    let (mut frames, mut damaged, mut is_in_damage, mut tries) = (Vec::new(), 0, false, 0);
    while !bytes.is_empty() && tries < MOST_BAD_HEADERS {
        let frame = Frame::at_start_of(bytes);
        damaged += usize::from(frame.is_none() && !is_in_damage);
        (is_in_damage, tries) = (frame.is_none(), tries + usize::from(frame.is_none()));
        let next_magic = || {
            bytes[1..]
                .windows(MAGIC.len())
                .position(|window| window == MAGIC)
                .map_or(bytes.len(), |offset| offset + 1)
        };
        bytes = &bytes[frame.map_or_else(next_magic, |frame| HEADER_BYTES + frame.payload.len())..];
        frames.extend(frame);
    }
    (frames, damaged)
}
