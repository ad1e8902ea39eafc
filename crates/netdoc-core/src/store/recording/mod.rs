//! One file of `netdoc record`: samples that follow each other without a gap.
//!
//! Each sample is JSON, compressed with the file's zstd dictionary. The dictionary is the text of
//! the first sample, and is written several times so that damage to one copy loses nothing.
//!
//! The first sample holds both of its snapshots. Later samples hold only their second snapshot, and
//! leave out the sockets if these were not read again.

mod frame;

use std::io;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};

use super::container_types::Identity;
use super::snapshot::restore_summaries;
use super::{Stored, snapshot_types as stored};
use crate::Known;
use crate::evidence::capture::Capture;
use crate::evidence::snapshot::Snapshot;
use crate::evidence::window::Window;
use frame::{Frame, LARGEST_SAMPLE_BYTES, VERSION};

const ZSTD_LEVEL: i32 = 6;
/// The number of samples between two copies of the dictionary.
const DICTIONARY_EVERY: u64 = 64;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Entry {
    /// A number that is the same in all samples of one run of the recorder.
    run: u64,
    /// What was measured in the recorder's own network namespace.
    window: stored::Window,
    /// What was measured in each other network namespace. It is null without `--all-netns`.
    namespaces: Option<Vec<(Identity, stored::Window)>>,
}

pub fn schema() -> schemars::Schema {
    schemars::schema_for!(Entry)
}

/// The time that a sample covers, in microseconds since 1970. It excludes the start and includes
/// the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub start_us: i64,
    pub end_us: i64,
}

#[derive(Debug, Clone)]
pub struct Sample {
    pub span: Span,
    /// The same for all samples of one run of the recorder.
    pub run: u64,
    /// Its windows have no earlier snapshot if the sample that holds it is damaged.
    pub capture: Capture,
}

/// Makes the bytes of one file.
#[derive(Default)]
pub struct Encoder {
    /// The compressor, and the frame that holds its dictionary.
    compressor: Option<(Compressor<'static>, Vec<u8>)>,
    samples: u64,
}

impl Encoder {
    /// Returns the bytes to append to the file for this sample.
    pub fn encode(&mut self, Sample { span, run, capture }: &Sample) -> io::Result<Vec<u8>> {
        let is_first = self.samples == 0;
        let store = |window: &Window| {
            let mut window = window.clone();
            window.earlier.take_if(|_| !is_first);
            if !is_first && window.now.sockets_age.is_some() {
                window.now.forget_sockets();
            }
            Stored::store(&window)
        };
        let others = |all: &Vec<(_, Window)>| {
            all.iter().map(|(identity, window)| (Stored::store(identity), store(window))).collect()
        };
        let entry = Entry {
            run: *run,
            window: store(&capture.window),
            namespaces: capture.namespaces.as_ref().map(others),
        };
        let text = serde_json::to_vec(&entry)?;
        let unpacked_bytes = u32::try_from(text.len()).map_err(io::Error::other)?;
        let frame = |is_sample, payload: &[u8]| {
            Frame {
                version: VERSION,
                is_sample,
                unpacked_bytes,
                start_us: span.start_us,
                end_us: span.end_us,
                payload,
            }
            .to_bytes()
        };
        let (compressor, dictionary) = match &mut self.compressor {
            Some(known) => known,
            none => none.insert((
                Compressor::with_dictionary(ZSTD_LEVEL, &text)?,
                frame(false, &zstd::bulk::compress(&text, ZSTD_LEVEL)?),
            )),
        };
        let has_dictionary = is_first || self.samples % DICTIONARY_EVERY == 2;
        self.samples += 1;
        let sample = frame(true, &compressor.compress(&text)?);
        Ok(if has_dictionary { [&dictionary[..], &sample].concat() } else { sample })
    }
}

/// Reads the bytes of one file.
pub struct Decoder<'a> {
    samples: Vec<Frame<'a>>,
    decompressor: Option<Decompressor<'static>>,
    /// How many byte ranges are not valid frames, plus how many frames cannot be decoded.
    pub damaged: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Known<Self> {
        let (frames, damaged) = frame::split(bytes);
        if let Some(Frame { version, .. }) = frames.iter().find(|frame| frame.version != VERSION) {
            return Err(super::too_new("recording", version, VERSION));
        }
        let (samples, dictionaries): (Vec<_>, Vec<_>) =
            frames.into_iter().partition(|frame| frame.is_sample);
        let decompressor = dictionaries.iter().find_map(|frame| {
            Decompressor::with_dictionary(&unpack(&mut Decompressor::new().ok()?, frame)?).ok()
        });
        Ok(Self { samples, decompressor, damaged })
    }

    /// Visits the samples whose span is wanted, in order. Other samples are decoded only if a
    /// wanted one depends on them.
    pub fn read(&mut self, is_wanted: impl Fn(Span) -> bool, mut each: impl FnMut(&Sample)) {
        let wanted =
            |frame: &Frame<'_>| is_wanted(Span { start_us: frame.start_us, end_us: frame.end_us });
        let Some((first, last)) =
            self.samples.iter().position(wanted).zip(self.samples.iter().rposition(wanted))
        else {
            return;
        };
        let has_all_sockets = |sample: &mut Sample| {
            sample.capture.windows_mut().all(|window| window.now.sockets_age.is_none())
        };
        let start = (0..first)
            .rev()
            .find(|index| self.decode(*index).as_mut().is_some_and(has_all_sockets));
        let mut previous: Option<Sample> = None;
        for index in start.unwrap_or(0)..=last {
            let Some(mut sample) = self.decode(index) else {
                self.damaged += 1;
                continue;
            };
            join(previous.take().map(|previous| previous.capture), &mut sample.capture);
            if is_wanted(sample.span) {
                each(&sample);
            }
            previous = Some(sample);
        }
    }

    fn decode(&mut self, index: usize) -> Option<Sample> {
        let frame = self.samples[index];
        let text = String::from_utf8(unpack(self.decompressor.as_mut()?, &frame)?).ok()?;
        let entry: Entry = serde_json::from_str(&text).ok().filter(|_| has_sane_times(&text))?;
        let mut capture = Capture {
            namespaces: entry.namespaces.load(),
            kinds: vec!["netdoc record"],
            ..Capture::live(entry.window.load())
        };
        capture.windows_mut().for_each(restore_summaries);
        Some(Sample {
            span: Span { start_us: frame.start_us, end_us: frame.end_us },
            run: entry.run,
            capture,
        })
    }
}

fn unpack(decompressor: &mut Decompressor<'_>, frame: &Frame<'_>) -> Option<Vec<u8>> {
    let bytes = usize::try_from(frame.unpacked_bytes)
        .ok()
        .filter(|bytes| *bytes <= LARGEST_SAMPLE_BYTES)?;
    decompressor.decompress(frame.payload, bytes).ok()
}

/// Rejects durations so large that adding them would overflow.
fn has_sane_times(text: &str) -> bool {
    text.split(r#""secs":"#)
        .skip(1)
        .all(|rest| rest.trim_start().bytes().take_while(u8::is_ascii_digit).count() <= 12)
}

/// Makes the end of each of the previous windows the start of the next.
fn join(previous: Option<Capture>, capture: &mut Capture) {
    let (own, others) = previous.map(|previous| (previous.window.now, previous.namespaces)).unzip();
    let mut others: rustc_hash::FxHashMap<u64, Snapshot> = others
        .into_iter()
        .flatten()
        .flatten()
        .map(|(identity, window)| (identity.inode, window.now))
        .collect();
    join_window(own, &mut capture.window);
    for (identity, window) in capture.namespaces.iter_mut().flatten() {
        join_window(others.remove(&identity.inode), window);
    }
}

fn join_window(previous: Option<Snapshot>, window: &mut Window) {
    window.earlier = window.earlier.take().or(previous);
    let Some(earlier) = &mut window.earlier else { return };
    if window.now.sockets_age.is_some() && window.now.tcp.is_err() {
        window.now.reuse_sockets_of(earlier);
    }
    // Comparing a reused socket list with itself would suggest that no data had moved.
    if window.now.sockets_age.or(earlier.sockets_age).is_some() {
        earlier.forget_sockets();
    }
}
