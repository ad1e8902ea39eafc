//! Compressed files and archives, read as a stream. Nothing is written to disk.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use netdoc_core::util::stream::{GZIP, gunzipped, peek};
use netdoc_core::util::units::show;
use netdoc_linux::Context;

use super::budget::Budget;

const XZ: &[u8] = b"\xfd7zXZ\0";
const ZIP: &[u8] = b"PK\x03\x04";
/// The magic bytes, and their offset in the first header.
const TAR: (&[u8], usize) = (b"ustar", 257);
const TAR_BLOCK_BYTES: u64 = 512;
/// The tar library reads a file's long name and its attributes into memory.
const LARGEST_HEADER_BYTES: u64 = 1 << 20;
/// `xz -9` needs 65 MiB.
const MOST_XZ_MEMORY_KIB: u32 = 256 << 10;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Tar,
    Zip,
}

/// A file's size and content, or why it has none.
pub(super) type Entry<'a> = io::Result<(u64, &'a mut dyn Read)>;

pub(super) fn is_compressed(source: impl Read) -> io::Result<bool> {
    let (start, _) = peek(source, XZ.len())?;
    Ok(start.starts_with(GZIP) || start == XZ)
}

pub(super) fn decompressed<'a>(source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (start, source) = peek(source, XZ.len())?;
    Ok(if start == XZ {
        let source = io::BufReader::new(source);
        Box::new(Xz(lzma_rust2::XzReader::new_mem_limit(source, true, MOST_XZ_MEMORY_KIB)))
    } else {
        gunzipped(source)?
    })
}

/// Its error names the memory limit.
struct Xz<R>(R);

impl<R: Read> Read for Xz<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::OutOfMemory => io::Error::other(format!(
                "its xz dictionary needs more memory than is free, or than the limit of {}",
                show::bytes(u64::from(MOST_XZ_MEMORY_KIB) << 10)
            )),
            _ => error,
        })
    }
}

/// The file's bytes, decompressed. `-` is standard input.
pub(super) fn open(path: &Path) -> netdoc_linux::Result<Box<dyn Read>> {
    if path == "-" { decompressed(io::stdin()) } else { File::open(path).and_then(decompressed) }
        .doing(action(path))
}

pub(super) fn kind_of<'a>(
    source: Box<dyn Read + 'a>,
) -> io::Result<(Option<Kind>, Box<dyn Read + 'a>)> {
    let (start, source) = peek(source, TAR.1 + TAR.0.len())?;
    let is_tar = start.get(TAR.1..) == Some(TAR.0);
    Ok((is_tar.then_some(Kind::Tar).or(start.starts_with(ZIP).then_some(Kind::Zip)), source))
}

/// Fails when more than `bytes_left` is read.
struct HeaderLimit<'a, R> {
    source: R,
    bytes_left: &'a Cell<u64>,
}

impl<R: Read> Read for HeaderLimit<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.bytes_left.set(self.bytes_left.get().checked_sub(length as u64).ok_or_else(|| {
            io::Error::other(format!(
                "the name or the header of a file in it is larger than the limit of {}",
                show::bytes(LARGEST_HEADER_BYTES)
            ))
        })?);
        Ok(length)
    }
}

/// Calls `each` with the name of every file. A link to another file of the archive is left out.
pub(super) fn each_in_tar(
    source: impl Read,
    budget: &Budget,
    mut each: impl FnMut(&str, Entry<'_>),
) -> io::Result<()> {
    let bytes_left = Cell::new(0);
    let mut archive = tar::Archive::new(HeaderLimit { source, bytes_left: &bytes_left });
    // Reading past the end mark finds an appended archive, and verifies the compressor's checksum.
    archive.set_ignore_zeros(true);
    let mut entries = archive.entries()?;
    loop {
        bytes_left.set(LARGEST_HEADER_BYTES);
        let entry = entries.next().transpose()?;
        let header_bytes = LARGEST_HEADER_BYTES - bytes_left.replace(u64::MAX);
        let Some(mut entry) = entry else {
            let has_end_mark = header_bytes >= TAR_BLOCK_BYTES;
            return if has_end_mark { Ok(()) } else { Err(io::Error::other("it is cut off")) };
        };
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let (size, kind) = (entry.size(), entry.header().entry_type());
        budget.count_entry(&name, size.saturating_add(header_bytes))?;
        if kind.is_file() || kind.is_gnu_sparse() || kind.is_contiguous() {
            each(&name, Ok((size, &mut entry)));
        } else if kind.is_symlink()
            && leads_out(
                &name,
                &String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()),
            )
        {
            each(&name, Err(link_out()));
        }
        io::copy(&mut entry, &mut io::sink())?;
    }
}

/// Like [`each_in_tar`]. Each file is compressed by itself, so a damaged one spares the others.
pub(super) fn each_in_zip(
    source: impl Read + Seek,
    budget: &Budget,
    mut each: impl FnMut(&str, Entry<'_>),
) -> io::Result<()> {
    let mut archive = zip::ZipArchive::new(source)?;
    for index in 0..archive.len() {
        let name = archive.name_for_index(index).unwrap_or_default().replace('\\', "/");
        let entry = archive.by_index(index);
        let size = entry.as_ref().map_or(0, zip::read::ZipFile::size);
        budget.count_entry(&name, size)?;
        match entry {
            Ok(entry) if entry.is_dir() => {}
            Ok(entry) if entry.is_symlink() => {
                let target = io::read_to_string(entry.take(size.min(LARGEST_HEADER_BYTES)));
                if !target.is_ok_and(|target| !leads_out(&name, &target)) {
                    each(&name, Err(link_out()));
                }
            }
            // The checksum is verified by the read that finds the end.
            Ok(entry) => each(&name, Ok((size, &mut entry.take(size + 1)))),
            Err(error) => each(&name, Err(error.into())),
        }
    }
    Ok(())
}

fn leads_out(link: &str, target: &str) -> bool {
    let steps_up = target.split('/').filter(|part| *part == "..").count();
    target.starts_with('/') || steps_up > link.trim_start_matches("./").matches('/').count()
}

fn link_out() -> io::Error {
    io::Error::other("it is a link that leads out of the archive")
}

pub(super) fn action(path: &Path) -> String {
    format!("read {}", path.display())
}
