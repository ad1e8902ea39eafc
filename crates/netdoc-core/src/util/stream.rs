//! Recognises a stream by its first bytes.

use std::io::{self, Cursor, Read};

pub const GZIP: &[u8] = &[0x1f, 0x8b];

/// Returns the first bytes, and a reader that starts again at the first byte.
pub fn peek<'a>(
    mut source: impl Read + 'a,
    bytes: usize,
) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    (&mut source).take(bytes as u64).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(source))))
}

/// Decompresses the stream if it is gzipped.
pub fn gunzipped<'a>(source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (start, source) = peek(source, GZIP.len())?;
    Ok(if start == GZIP { Box::new(flate2::read::MultiGzDecoder::new(source)) } else { source })
}
