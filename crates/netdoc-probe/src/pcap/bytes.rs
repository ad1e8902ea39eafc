//! Fields of a packet that may end anywhere.

use super::skip::Skip;

pub(super) fn byte(bytes: &[u8], offset: usize) -> Result<u8, Skip> {
    bytes.get(offset).copied().ok_or(Skip::CutShort)
}

pub(super) fn array<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N], Skip> {
    after(bytes, offset)?.first_chunk().copied().ok_or(Skip::CutShort)
}

pub(super) fn be16(bytes: &[u8], offset: usize) -> Result<u16, Skip> {
    array(bytes, offset).map(u16::from_be_bytes)
}

pub(super) fn be32(bytes: &[u8], offset: usize) -> Option<u32> {
    array(bytes, offset).map(u32::from_be_bytes).ok()
}

pub(super) fn after(bytes: &[u8], offset: usize) -> Result<&[u8], Skip> {
    bytes.get(offset..).ok_or(Skip::CutShort)
}
