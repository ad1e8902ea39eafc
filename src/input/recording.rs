//! A folder that `netdoc record` has written.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use netdoc_core::evidence::capture::Capture;
use netdoc_core::finding::{Finding, RuleId, Severity};
use netdoc_core::rules::{self, Command};
use netdoc_core::store::recording::{Decoder, Sample, Span};
use netdoc_core::util::units::show;
use netdoc_linux::Context;

use super::moment::{Moment, TypedTime};
use crate::failure::Unreadable;
use crate::render::time;

const TIME_IN_NAME: &str = "%Y%m%dT%H%M%SZ";
/// The recorder starts a new file long before one reaches this size.
const LARGEST_FILE_BYTES: u64 = 512 << 20;

/// Its name is `netdoc-NUMBER-TIME.rec`. The number keeps the order when the clock is set back.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RecordedFile {
    pub(crate) number: u64,
    /// The start of its first sample, rounded down to whole seconds.
    pub(crate) start: Timestamp,
    pub(crate) path: PathBuf,
}

impl RecordedFile {
    pub(crate) fn new(folder: &Path, number: u64, start: Timestamp) -> Self {
        Self {
            number,
            start,
            path: folder.join(format!("netdoc-{number:06}-{}.rec", start.strftime(TIME_IN_NAME))),
        }
    }

    fn of(path: PathBuf) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let (number, start) =
            name.strip_prefix("netdoc-")?.strip_suffix(".rec")?.split_once('-')?;
        let start = jiff::civil::DateTime::strptime(TIME_IN_NAME, start)
            .ok()?
            .to_zoned_datetime(jiff::tz::TimeZone::UTC)
            .ok()?
            .timestamp();
        let number = number.parse::<u32>().ok()?.into();
        fs::symlink_metadata(&path).ok()?.is_file().then_some(Self { number, start, path })
    }

    /// Calls `each` for the samples that are wanted, and returns the number of damaged places.
    pub(crate) fn read(
        &self,
        is_wanted: impl Fn(Span) -> bool,
        each: impl FnMut(&Sample),
    ) -> anyhow::Result<usize> {
        let mut bytes = Vec::new();
        let read = File::open(&self.path)
            .and_then(|file| file.take(LARGEST_FILE_BYTES).read_to_end(&mut bytes));
        // The recorder may have deleted its oldest file meanwhile.
        if read.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
            return Ok(0);
        }
        read.doing(format!("read {}", self.path.display()))?;
        let mut decoder = Decoder::new(&bytes)
            .map_err(|missing| Unreadable::new(&self.path, missing.to_string()))?;
        decoder.read(is_wanted, each);
        Ok(decoder.damaged)
    }

    pub(crate) fn damage_note(&self, places: usize) -> Option<String> {
        let name = self.path.file_name()?.to_string_lossy();
        (places > 0).then(|| {
            format!(
                "{name} is damaged or cut off in {}. netdoc read the rest of the file.",
                show::plural(places as u64, "place")
            )
        })
    }
}

/// The files of a recording, oldest first, or none if `path` is not a recording. `path` may be
/// the folder or one of its files.
pub(crate) fn files(path: &Path) -> Vec<RecordedFile> {
    let paths = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = paths.chain([path.to_owned()]).filter_map(RecordedFile::of).collect();
    files.sort();
    files
}

/// The end of the last sample.
pub(crate) fn end_of(files: &[RecordedFile]) -> anyhow::Result<Option<Timestamp>> {
    for file in files.iter().rev() {
        let last = std::cell::Cell::new(None);
        let note_end = |span: Span| {
            last.set(last.get().max(Some(span.end_us)));
            false
        };
        file.read(note_end, |_| ())?;
        if let Some(end_us) = last.get() {
            return Ok(Some(time::of_micros(end_us)));
        }
    }
    Ok(None)
}

/// `--at now` gives the latest sample, unless the recorder stopped longer ago than this.
const OLDEST_SAMPLE_FOR_NOW: jiff::SignedDuration = jiff::SignedDuration::from_mins(5);

/// The active findings in all namespaces of the capture, and the checks that could not run.
pub(crate) fn judge(capture: &Capture) -> (Vec<Finding>, Vec<RuleId>) {
    let own = rules::diagnose(&capture.window, Command::Doctor);
    let of_other = |(identity, window): &(_, _)| {
        let findings =
            rules::diagnose_other_namespace(identity, window, Command::Doctor, &own.findings)
                .findings;
        findings.into_iter().map(|finding| finding.found_in(&identity.name)).collect::<Vec<_>>()
    };
    let others: Vec<Finding> = capture.namespaces.iter().flatten().flat_map(of_other).collect();
    let unknown = own
        .skipped
        .iter()
        .map(|skipped| skipped.id)
        .filter(|id| !own.checked.contains(id))
        .collect();
    (
        own.findings
            .into_iter()
            .chain(others)
            .filter(|finding| finding.active != Some(false))
            .collect(),
        unknown,
    )
}

/// Returns the sample at that time. If the time covers several samples, returns the worst one.
pub(super) fn capture_at(
    path: &Path,
    files: &[RecordedFile],
    typed: &TypedTime,
) -> anyhow::Result<Capture> {
    let end = end_of(files)?
        .ok_or_else(|| Unreadable::new(path, "the recording has no complete sample"))?;
    let mut moment: Moment = typed.near(files[0].start, end)?;
    // The sample that covers the present has not been written yet.
    if typed.is_now() && moment.start.duration_since(end) <= OLDEST_SAMPLE_FOR_NOW {
        moment.start = moment.start.min(end);
    }
    let (from_us, last_us) = (moment.start.as_microsecond(), moment.end.as_microsecond() - 1);
    let (mut worst, mut alarms) = (None, BTreeMap::new());
    for file in files.iter().rev().filter(|file| file.start <= moment.end) {
        let keep_worst = |sample: &Sample| {
            let findings = judge(&sample.capture).0;
            for finding in findings.iter().filter(|finding| finding.severity > Severity::Info) {
                alarms.entry(finding.id).or_insert(sample.span.end_us);
            }
            // An episode's times are the ends of its samples.
            let ends_at_typed_time = last_us - from_us < 1_000_000 && sample.span.end_us <= last_us;
            let heaviest =
                findings.iter().map(Finding::weight).reduce(|a, b| if b > a { b } else { a });
            let weight = (ends_at_typed_time, heaviest);
            if worst.as_ref().is_none_or(|(known, _)| weight > *known) {
                worst = Some((weight, sample.clone()));
            }
        };
        let damaged =
            file.read(|span| span.start_us < last_us && from_us <= span.end_us, keep_worst)?;
        if let Some((_, sample)) = &mut worst {
            sample.capture.notes.extend(file.damage_note(damaged));
        }
        if worst.is_some() && file.start < moment.start {
            break;
        }
    }
    let Some((_, Sample { span, mut capture, .. })) = worst else {
        let reason = format!(
            "nothing was recorded at {}, in the time zone {}. The recording runs from {} to {}, and `netdoc doctor --from` lists its gaps",
            time::to_the_second(moment.start),
            time::zone_words(moment.start),
            time::to_the_second(files[0].start),
            time::to_the_second(end)
        );
        return Err(Unreadable::new(path, reason).into());
    };
    let [start, end] = [span.start_us, span.end_us].map(time::of_micros);
    let age = capture.window.now.sockets_age;
    capture.notes.extend(age.map(|age| {
        format!(
            "In this sample, the list of sockets and processes is {} older than the counters, \
             because the host has too many to list each time.",
            show::duration(age)
        )
    }));
    let when = format!(
        "This is the sample from {} to {}, in the time zone {}.",
        time::to_the_second(start),
        time::to_the_second(end),
        time::zone_words(end)
    );
    capture.notes.insert(0, when);
    let shown = judge(&capture).0;
    alarms.retain(|id, _| shown.iter().all(|finding| !finding.is_or_causes(*id)));
    let others: Vec<String> = alarms
        .iter()
        .map(|(id, end_us)| format!("{id} at {}", time::to_the_second(time::of_micros(*end_us))))
        .collect();
    capture.notes.extend(
        (!others.is_empty())
            .then(|| format!("Other samples in that period show {}.", show::list(&others))),
    );
    capture.sockets = capture.window.now.notable_sockets();
    Ok(capture)
}
