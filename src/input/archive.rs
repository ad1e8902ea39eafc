//! Compressed files and archives, read as a stream. Nothing is written to disk.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use netdoc_core::util::units::show;
use netdoc_linux::Context;

use super::text::action;
use crate::failure::Unreadable;

const GZIP: &[u8] = &[0x1f, 0x8b];
const XZ: &[u8] = b"\xfd7zXZ\0";
const ZIP: &[u8] = b"PK\x03\x04";
/// The magic bytes, and their offset in the first header.
const TAR: (&[u8], usize) = (b"ustar", 257);
/// A sosreport with all its logs has a few GiB.
const MOST_UNPACKED_BYTES: u64 = 8 << 30;
const MOST_ENTRIES: usize = 1_000_000;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Tar,
    Zip,
}

/// Returns the first bytes, and a reader that starts again at the first byte.
fn peek<'a>(mut source: impl Read + 'a, bytes: usize) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    (&mut source).take(bytes as u64).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(source))))
}

pub(super) fn decompressed<'a>(source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (start, source) = peek(source, XZ.len())?;
    Ok(if start.starts_with(GZIP) {
        Box::new(flate2::read::MultiGzDecoder::new(source))
    } else if start == XZ {
        Box::new(lzma_rust2::XzReader::new(io::BufReader::new(source), true))
    } else {
        source
    })
}

/// The file's bytes, decompressed. `-` is standard input.
pub(super) fn open(path: &Path) -> netdoc_linux::Result<Box<dyn Read>> {
    if path == "-" { decompressed(io::stdin()) } else { File::open(path).and_then(decompressed) }
        .doing(action(path))
}

pub(super) fn kind_of(source: Box<dyn Read>) -> io::Result<(Option<Kind>, Box<dyn Read>)> {
    let (start, source) = peek(source, TAR.1 + TAR.0.len())?;
    let is_tar = start.get(TAR.1..) == Some(TAR.0);
    Ok((is_tar.then_some(Kind::Tar).or(start.starts_with(ZIP).then_some(Kind::Zip)), source))
}

/// Calls `each` with the name and the content of every regular file. Links are left out.
pub(super) fn each_file(
    path: &Path,
    (kind, source): (Kind, Box<dyn Read>),
    mut each: impl FnMut(&str, &mut dyn Read),
) -> anyhow::Result<()> {
    let (mut entries, mut bytes) = (0, 0_u64);
    let mut count = |size: u64| {
        (entries, bytes) = (entries + 1, bytes.saturating_add(size));
        let limits = format!(
            "it unpacks to more than the limit of {} or {} files",
            show::bytes(MOST_UNPACKED_BYTES),
            show::count(MOST_ENTRIES as u64)
        );
        if bytes > MOST_UNPACKED_BYTES || entries > MOST_ENTRIES {
            Err(io::Error::other(limits))
        } else {
            Ok(())
        }
    };
    let read = || -> io::Result<()> {
        match kind {
            Kind::Tar => tar::Archive::new(source).entries()?.try_for_each(|entry| {
                let mut entry = entry?;
                count(entry.size())?;
                if entry.header().entry_type().is_file() {
                    let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
                    each(&name, &mut entry);
                }
                Ok(())
            }),
            Kind::Zip if path == "-" => Err(io::Error::other(
                "a zip archive cannot be read from a pipe. Save it and give the file name",
            )),
            Kind::Zip => {
                let mut archive = zip::ZipArchive::new(io::BufReader::new(File::open(path)?))?;
                (0..archive.len()).try_for_each(|index| {
                    let entry = archive.by_index(index)?;
                    let (name, size, is_file) =
                        (entry.name().replace('\\', "/"), entry.size(), entry.is_file());
                    count(size)?;
                    if is_file {
                        each(&name, &mut entry.take(size));
                    }
                    Ok(())
                })
            }
        }
    };
    Ok(read().map_err(|error| Unreadable::new(path, error.to_string()))?)
}
