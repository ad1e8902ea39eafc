//! Text files that the user names, read with a size limit. `-` is standard input.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use netdoc_core::util::text::with_plain_spacing;
use netdoc_core::util::units::show;
use netdoc_linux::Context;

use super::archive::{self, action};
use crate::failure::Unreadable;

/// A socket that a thousand processes share has a line of 40 kB.
const LONGEST_LINE_BYTES: u64 = 1 << 20;
const BUFFER_BYTES: usize = 1 << 16;

pub(crate) struct Input<'a> {
    path: &'a Path,
    reader: Box<dyn BufRead + 'a>,
}

impl<'a> Input<'a> {
    pub(crate) fn open(path: &'a Path) -> anyhow::Result<Self> {
        Ok(Self::of(path, archive::open(path)?))
    }

    /// `path` is used only in error messages.
    pub(super) fn of(path: &'a Path, source: impl Read + 'a) -> Self {
        let text =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        Self { path, reader: Box::new(BufReader::with_capacity(BUFFER_BYTES, text)) }
    }

    /// Returns the first part of the text without consuming it.
    pub(crate) fn start(&mut self) -> anyhow::Result<String> {
        let mut start = Vec::new();
        (&mut self.reader)
            .take(BUFFER_BYTES as u64)
            .read_to_end(&mut start)
            .doing(action(self.path))?;
        let text = String::from_utf8_lossy(&start).into_owned();
        let rest = std::mem::replace(&mut self.reader, Box::new(io::empty()));
        self.reader = Box::new(io::Cursor::new(start).chain(rest));
        Ok(text)
    }

    pub(crate) fn whole(self, most_bytes: u64) -> anyhow::Result<String> {
        let mut bytes = Vec::new();
        self.reader.take(most_bytes + 1).read_to_end(&mut bytes).doing(action(self.path))?;
        if bytes.len() as u64 > most_bytes {
            return Err(too_large(self.path, "it is", most_bytes));
        }
        Ok(with_plain_spacing(&String::from_utf8_lossy(&bytes)))
    }

    pub(crate) fn each_line(
        mut self,
        most_bytes: u64,
        mut each: impl FnMut(&str) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (mut line, mut total) = (Vec::new(), 0_u64);
        loop {
            line.clear();
            let length = match (&mut self.reader)
                .take(LONGEST_LINE_BYTES + 1)
                .read_until(b'\n', &mut line)
            {
                Ok(0) => return Ok(()),
                Ok(length) => length as u64,
                failed => return Ok(failed.doing(action(self.path)).map(drop)?),
            };
            total += length;
            if length > LONGEST_LINE_BYTES {
                return Err(too_large(
                    self.path,
                    "it is not text, or has a line",
                    LONGEST_LINE_BYTES,
                ));
            } else if total > most_bytes {
                return Err(too_large(self.path, "it is", most_bytes));
            }
            // The strict check is several times as fast as the lossy one.
            each(
                &str::from_utf8(&line).map_or_else(|_| String::from_utf8_lossy(&line), Into::into),
            )?;
        }
    }
}

fn too_large(path: &Path, subject: &str, most_bytes: u64) -> anyhow::Error {
    Unreadable::new(path, format!("{subject} larger than the limit of {}", show::bytes(most_bytes)))
        .into()
}

pub(crate) fn read_text(path: &Path, most_bytes: u64) -> anyhow::Result<String> {
    Input::open(path)?.whole(most_bytes)
}

pub(crate) fn each_line(
    path: &Path,
    most_bytes: u64,
    each: impl FnMut(&str) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    Input::open(path)?.each_line(most_bytes, each)
}
