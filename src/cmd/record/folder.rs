//! The folder that the recorder writes: its lock, its current file and its finished files.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use netdoc_core::store::recording::{Encoder, Sample, recorded_time};
use netdoc_linux::{Context, Errno};
use nix::sys::statvfs::fstatvfs;

use super::retention::{Extent, FullDisk, Limits};
use crate::failure::Conflict;
use crate::input::recording::{self, RecordedFile};
use crate::render::time;

/// Whole files are deleted, so the limits and the disk are split over at least this many.
const FEWEST_FILES: u32 = 8;
/// `--at` reads whole files.
const LONGEST_FILE: Duration = Duration::from_hours(1);
const LARGEST_FILE_BYTES: u64 = 16 << 20;

pub(super) struct Folder {
    path: PathBuf,
    /// The kernel releases the lock when the process ends, even after a crash.
    locked: File,
    limits: Limits,
    current: Option<OpenFile>,
    /// The files that the recorder may delete, oldest first.
    finished: Vec<OwnFile>,
    peak_bytes: u64,
}

struct OwnFile {
    path: PathBuf,
    extent: Extent,
    /// How many samples this run wrote into it.
    samples: u64,
}

struct OpenFile {
    own: OwnFile,
    file: File,
    encoder: Encoder,
    largest_bytes: u64,
}

/// What another program took of this run's samples.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Removed {
    pub(super) samples: u64,
    pub(super) bytes: u64,
}

/// The space on a file system, in bytes.
struct Disk {
    used: u64,
    available: u64,
}

impl OwnFile {
    /// None for a link, and for a file that is not in a version that this release knows.
    fn of_earlier_run(file: RecordedFile) -> Option<Self> {
        let bytes = fs::symlink_metadata(&file.path).ok().filter(fs::Metadata::is_file)?.len();
        let recorded = recorded_time(&file.bytes().ok()?)?;
        Some(Self { path: file.path, extent: Extent { bytes, recorded }, samples: 0 })
    }

    fn is_as_written(&self) -> bool {
        fs::symlink_metadata(&self.path).is_ok_and(|now| now.len() == self.extent.bytes)
    }
}

fn is_at(path: &Path, open: &File) -> bool {
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    fs::metadata(path)
        .is_ok_and(|there| open.metadata().map(identity).ok() == Some(identity(there)))
}

fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl Folder {
    pub(super) fn lock(path: &Path, limits: Limits) -> anyhow::Result<Self> {
        let action = format!("record into {}", path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(path).doing(&action)?;
        nix::unistd::access(path, nix::unistd::AccessFlags::W_OK).doing(&action)?;
        let locked = File::open(path).doing(&action)?;
        match locked.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Conflict(format!("cannot {action}: another recorder is writing there. Stop that recorder, or choose another folder")).into()),
            Err(TryLockError::Error(error)) => Err(error).doing(&action)?,
        }
        let finished =
            recording::files(path).into_iter().filter_map(OwnFile::of_earlier_run).collect();
        Ok(Self { path: path.into(), locked, limits, current: None, finished, peak_bytes: 0 })
    }

    /// Makes the next sample start a new file. Call it after a gap.
    pub(super) fn end_file(&mut self) {
        self.finished.extend(self.current.take().map(|open| open.own));
    }

    /// Notices if another program removed, moved or cut the folder or the current file. Writing to
    /// them would still succeed. The removal of only older files is taken as the user's cleaning.
    pub(super) fn take_removed(&mut self) -> Removed {
        let is_whole =
            |open: &OpenFile| is_at(&open.own.path, &open.file) && open.own.is_as_written();
        if is_at(&self.path, &self.locked) && self.current.as_ref().is_none_or(is_whole) {
            return Removed::default();
        }
        self.end_file();
        let gone = self.finished.extract_if(.., |file| !file.is_as_written());
        gone.filter(|file| file.samples > 0).fold(Removed::default(), |sum, file| Removed {
            samples: sum.samples + file.samples,
            bytes: sum.bytes + file.extent.bytes,
        })
    }

    /// Makes and locks the folder again if it is gone.
    pub(super) fn restore(&mut self) -> anyhow::Result<()> {
        if is_at(&self.path, &self.locked) {
            return Ok(());
        }
        let is_passing = |error: &netdoc_linux::Error| {
            error.is_shortage() || matches!(error.errno, Errno::ENOSPC | Errno::EDQUOT)
        };
        match Self::lock(&self.path, self.limits) {
            Ok(again) => *self = again,
            // The write then fails, and the next sample tries again.
            Err(error) if error.downcast_ref().is_some_and(is_passing) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Returns the number of bytes written. After an error, the file still ends with a whole frame.
    pub(super) fn append(&mut self, sample: &Sample) -> io::Result<u64> {
        loop {
            match self.append_once(sample) {
                Err(error) if is_disk_full(&error) && self.make_room() => {}
                result => return result,
            }
        }
    }

    fn append_once(&mut self, sample: &Sample) -> io::Result<u64> {
        let longest = LONGEST_FILE.min(self.limits.keep / FEWEST_FILES);
        let is_full = |OpenFile { own, largest_bytes, .. }: &OpenFile| {
            own.extent.recorded >= longest || own.extent.bytes >= *largest_bytes
        };
        if self.current.as_ref().is_some_and(is_full) {
            self.end_file();
        }
        let mut open = self.current.take().map_or_else(|| self.begin_file(sample), Ok)?;
        let written = self.write(&mut open, sample);
        if written.is_ok() {
            self.current = Some(open);
        } else if open.own.samples == 0 {
            fs::remove_file(&open.own.path)?;
        } else {
            let undone = open.file.set_len(open.own.extent.bytes);
            self.finished.push(open.own);
            undone?;
        }
        written
    }

    fn write(&mut self, open: &mut OpenFile, sample: &Sample) -> io::Result<u64> {
        let frames = open.encoder.encode(sample)?;
        open.file.write_all(&frames)?;
        open.file.sync_data()?;
        let OwnFile { extent, samples, .. } = &mut open.own;
        *samples += 1;
        extent.bytes += frames.len() as u64;
        extent.recorded += Duration::from_micros(sample.span.end_us.abs_diff(sample.span.start_us));
        let finished: Vec<Extent> = self.finished.iter().map(|file| file.extent).collect();
        (0..self.limits.count_excess(&finished, *extent)).for_each(|_| self.delete_oldest());
        Ok(frames.len() as u64)
    }

    fn begin_file(&mut self, sample: &Sample) -> io::Result<OpenFile> {
        let last = recording::files(&self.path).pop();
        let number = last.map_or(1, |last| last.number.saturating_add(1));
        let path =
            RecordedFile::new(&self.path, number, time::of_micros(sample.span.start_us)).path;
        let file = File::options().append(true).create_new(true).mode(0o600).open(&path)?;
        // A file that another program removed or changed no longer counts towards the limits.
        self.finished.retain(OwnFile::is_as_written);
        let room = self.disk().map_or(u64::MAX, |disk| disk.available + self.finished_bytes());
        let largest_bytes =
            LARGEST_FILE_BYTES.min(room.min(self.limits.most_bytes) / u64::from(FEWEST_FILES));
        // Sync the folder, so that the new name survives a power loss. Not every file system can.
        self.locked.sync_all().ok();
        let own = OwnFile { path, extent: Extent::default(), samples: 0 };
        Ok(OpenFile { own, file, encoder: Encoder::default(), largest_bytes })
    }

    /// Returns false if no file may be deleted.
    fn make_room(&mut self) -> bool {
        let recording_bytes = self.finished_bytes();
        self.peak_bytes = self.peak_bytes.max(recording_bytes);
        let may_delete = self.finished.first().is_some_and(|oldest| {
            FullDisk {
                oldest_file_bytes: oldest.extent.bytes,
                recording_bytes,
                peak_recording_bytes: self.peak_bytes,
                used_bytes: self.disk().map(|disk| disk.used),
            }
            .may_delete_oldest()
        });
        if may_delete {
            self.delete_oldest();
        }
        may_delete
    }

    fn delete_oldest(&mut self) {
        let oldest = self.finished.remove(0);
        if oldest.is_as_written() {
            fs::remove_file(oldest.path).ok();
        }
    }

    fn finished_bytes(&self) -> u64 {
        self.finished.iter().map(|file| file.extent.bytes).sum()
    }

    /// None for a file system without a size, such as ramfs.
    fn disk(&self) -> Option<Disk> {
        let disk = fstatvfs(&self.locked).ok().filter(|disk| disk.blocks() > 0)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
        Some(Disk {
            used: bytes(disk.blocks().saturating_sub(disk.blocks_free())),
            available: bytes(disk.blocks_available()),
        })
    }
}
