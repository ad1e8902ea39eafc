//! Decides which of the recorder's files to delete.
//!
//! The wall clock has no part in it. A clock that is wrong for a moment, or at boot, would make the
//! whole recording look old. A file's age is the time that was recorded after it.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub(super) keep: Duration,
    pub(super) most_bytes: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Extent {
    pub(super) bytes: u64,
    /// The time that the file's samples cover.
    pub(super) recorded: Duration,
}

impl Limits {
    /// How many of the finished files, which are given oldest first, are past a limit.
    pub(super) fn count_excess(self, finished: &[Extent], current: Extent) -> usize {
        let mut newer = current;
        let is_excess = |file: &Extent| {
            let age = newer.recorded;
            newer.recorded = age.saturating_add(file.recorded);
            newer.bytes += file.bytes;
            age >= self.keep || newer.bytes > self.most_bytes
        };
        finished.iter().rposition(is_excess).map_or(0, |newest| newest + 1)
    }
}

/// The sizes that matter when a write finds the disk full.
#[derive(Debug, Clone, Copy)]
#[expect(clippy::struct_field_names, reason = "each name has its unit")]
pub(super) struct FullDisk {
    pub(super) oldest_file_bytes: u64,
    pub(super) recording_bytes: u64,
    /// The largest that the recording has been since the recorder started.
    pub(super) peak_recording_bytes: u64,
    /// All files on the disk together. None if the file system does not say.
    pub(super) used_bytes: Option<u64>,
}

impl FullDisk {
    /// A program that keeps filling the disk takes all the space that the recorder frees. The
    /// recording of that incident must outlast it, so the recorder gives up at most half.
    pub(super) fn may_delete_oldest(self) -> bool {
        let fills_the_disk = self.used_bytes.is_some_and(|used| self.recording_bytes > used / 2);
        let left = self.recording_bytes - self.oldest_file_bytes;
        fills_the_disk || left >= self.peak_recording_bytes.div_ceil(2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Extent = Extent { bytes: 100, recorded: Duration::from_hours(1) };

    #[test]
    fn a_file_goes_when_the_newer_ones_reach_a_limit() {
        let excess = |hours, most_bytes, current| {
            Limits { keep: Duration::from_hours(hours), most_bytes }
                .count_excess(&[HOUR; 10], current)
        };
        let just_begun = Extent { bytes: 1, recorded: Duration::from_secs(10) };
        assert_eq!(excess(168, 9999, just_begun), 0);
        assert_eq!(excess(4, 9999, just_begun), 6);
        assert_eq!(excess(4, 9999, HOUR), 7);
        assert_eq!(excess(168, 500, HOUR), 6);
        assert_eq!(excess(168, 50, HOUR), 10);
    }

    #[test]
    fn a_full_disk_costs_half_of_the_recording_at_most_unless_the_recording_fills_it() {
        let files_left = |other_bytes: fn(u64) -> u64| {
            let must_stay = |files: &u64| {
                let recording_bytes = files * 100;
                let used_bytes = Some(recording_bytes + other_bytes(recording_bytes));
                !FullDisk {
                    oldest_file_bytes: 100,
                    recording_bytes,
                    peak_recording_bytes: 800,
                    used_bytes,
                }
                .may_delete_oldest()
            };
            (1..=8).rev().find(must_stay)
        };
        assert_eq!(files_left(|recording| 1_000_000 - recording), Some(4));
        assert_eq!(files_left(|recording| 900 - recording), Some(4));
        assert_eq!(files_left(|_| 0), None);
    }
}
