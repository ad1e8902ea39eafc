//! The folder that the recorder writes: its lock, its current file and its limits.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use netdoc_core::store::recording::{Encoder, Sample};
use netdoc_linux::Context;

use crate::failure::Conflict;
use crate::input::recording::{self, RecordedFile};
use crate::render::time;

/// Whole files are deleted, so the time and size limits are split over at least this many.
const FEWEST_FILES: u32 = 8;
/// `--at` reads one whole file.
const LONGEST_FILE: Duration = Duration::from_hours(1);
const LARGEST_FILE_BYTES: u64 = 16 << 20;

pub(super) struct Folder {
    path: PathBuf,
    /// The kernel releases the lock when the process ends, even after a crash.
    locked: File,
    keep: Duration,
    most_bytes: u64,
    current: Option<OpenFile>,
    /// The size of all files together. It is recounted when a new file starts.
    bytes: u64,
}

struct OpenFile {
    file: File,
    path: PathBuf,
    encoder: Encoder,
    opened: Instant,
    bytes: u64,
}

impl Folder {
    pub(super) fn lock(path: &Path, keep: Duration, most_bytes: u64) -> anyhow::Result<Self> {
        let action = format!("record into {}", path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(path).doing(&action)?;
        nix::unistd::access(path, nix::unistd::AccessFlags::W_OK).doing(&action)?;
        let locked = File::open(path).doing(&action)?;
        match locked.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), locked, keep, most_bytes, current: None, bytes: 0 }),
            Err(TryLockError::WouldBlock) => Err(Conflict(format!("cannot {action}: another recorder is writing there. Stop that recorder, or choose another folder")).into()),
            Err(TryLockError::Error(error)) => Ok(Err(error).doing(&action)?),
        }
    }

    /// Makes the next sample start a new file. Call it after a gap.
    pub(super) fn end_file(&mut self) {
        self.current = None;
    }

    /// Returns the number of bytes written. After an error, the file still ends with a whole frame.
    pub(super) fn append(&mut self, sample: &Sample) -> io::Result<u64> {
        let longest = LONGEST_FILE.min(self.keep / FEWEST_FILES);
        let largest = LARGEST_FILE_BYTES.min(self.most_bytes / u64::from(FEWEST_FILES));
        let still_usable = self
            .current
            .take()
            .filter(|open| open.opened.elapsed() < longest && open.bytes < largest);
        let mut open = still_usable.map_or_else(|| self.begin_file(sample), Ok)?;
        let frames = open.encoder.encode(sample)?;
        let length = frames.len() as u64;
        if open.bytes == 0 || self.bytes + length > self.most_bytes {
            self.delete_old_files(&open.path, length);
        }
        if let Err(error) = open.file.write_all(&frames).and_then(|()| open.file.sync_data()) {
            let undone = if open.bytes == 0 {
                fs::remove_file(&open.path)
            } else {
                open.file.set_len(open.bytes)
            };
            return undone.and(Err(error));
        }
        (open.bytes, self.bytes) = (open.bytes + length, self.bytes + length);
        self.current = Some(open);
        Ok(length)
    }

    fn begin_file(&self, sample: &Sample) -> io::Result<OpenFile> {
        let number = recording::files(&self.path).last().map_or(1, |last| last.number + 1);
        let path =
            RecordedFile::new(&self.path, number, time::of_micros(sample.span.start_us)).path;
        let file = File::options().append(true).create_new(true).mode(0o600).open(&path)?;
        // Sync the folder, so that the new name survives a power loss. Not every file system can.
        self.locked.sync_all().ok();
        Ok(OpenFile { file, path, encoder: Encoder::default(), opened: Instant::now(), bytes: 0 })
    }

    /// Deletes only files that are named like the recorder's, and never the current one.
    fn delete_old_files(&mut self, current: &Path, needed_bytes: u64) {
        let files = recording::files(&self.path).into_iter();
        let files: Vec<_> =
            files.filter_map(|file| Some((fs::metadata(&file.path).ok()?, file.path))).collect();
        self.bytes = files.iter().map(|(metadata, _)| metadata.len()).sum();
        for (metadata, path) in files.iter().filter(|(_, path)| path != current) {
            let is_old = metadata
                .modified()
                .is_ok_and(|written| written.elapsed().is_ok_and(|age| age > self.keep));
            if (is_old || self.bytes + needed_bytes > self.most_bytes)
                && fs::remove_file(path).is_ok()
            {
                self.bytes -= metadata.len();
            }
        }
    }
}
