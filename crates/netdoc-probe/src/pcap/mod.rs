//! Feeds the packets of a capture file, or of an interface, to the analysis.

mod decode;
mod file;
mod live;
pub(crate) mod writer;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use netdoc_core::analysis::pcap::{Analysis, Conclusion, Transport};
use netdoc_core::util::units::{PortSet, show};
use netdoc_linux::Context;
use netdoc_linux::poll;
use netdoc_linux::signals::Cancel;

use crate::Error;
use decode::{Frame, Packet, Skip};
use file::{Entry, Stop};

/// Ctrl-C also reaches a tcpdump that writes into our pipe. It gets this long to flush its packets.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(300);
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub struct Packets {
    pub all: u64,
    pub tcp: u64,
    /// Packets that the capture itself dropped because its buffer was full.
    pub dropped: u64,
    /// The times of the first and the last packet, since 1970.
    pub times: Option<(Duration, Duration)>,
    /// False if the reading stopped before the end.
    pub is_complete: bool,
}

#[derive(Debug)]
pub struct Examined {
    pub packets: Packets,
    pub conclusion: Conclusion,
    /// The error that stopped the packets from being saved completely.
    pub unsaved: Option<io::Error>,
}

#[derive(Default)]
struct PacketCounter {
    ports: Option<PortSet>,
    analysis: Option<Analysis>,
    packets: Packets,
    cut_short: u64,
    fragments: u64,
    unusable: u64,
    /// The number of frames with an unknown link type, and the latest such type.
    unknown_link: (u64, u16),
}

impl PacketCounter {
    fn add(&mut self, frame: &Frame<'_>) {
        self.packets.all += 1;
        let (first, last) = self.packets.times.unwrap_or((frame.at, frame.at));
        self.packets.times = Some((first.min(frame.at), last.max(frame.at)));
        let analysis =
            self.analysis.get_or_insert_with(|| Analysis::new(self.ports.take(), frame.at));
        analysis.advance_to(frame.at);
        match decode::packet(frame, self.packets.all) {
            Ok(Packet::Tcp(segment)) => {
                self.packets.tcp += 1;
                analysis.add(&segment);
            }
            Ok(Packet::Icmp(error)) if error.quoted.transport != Transport::Udp => {
                analysis.add_icmp(&error);
            }
            Ok(Packet::Icmp(_)) | Err(Skip::NotTcp) => {}
            Err(Skip::CutShort) => self.cut_short += 1,
            Err(Skip::Fragment) => self.fragments += 1,
            Err(Skip::UnknownLink) => self.unknown_link = (self.unknown_link.0 + 1, frame.link),
        }
    }

    fn finish(mut self, stopped: Option<String>, is_live: bool) -> Examined {
        let mut conclusion =
            self.analysis.unwrap_or_else(|| Analysis::new(None, Duration::ZERO)).finish(is_live);
        self.packets.is_complete = stopped.is_none();
        let left_out = [
            (
                self.cut_short,
                "whose headers are cut short or damaged. Capture with `-s 128` or more".into(),
            ),
            (self.fragments, "with only an IP fragment".into()),
            (self.unusable, "with no timestamp or no content".into()),
            (self.unknown_link.0, format!("of the unsupported link type {}", self.unknown_link.1)),
        ];
        let left_out = left_out.iter().filter(|(count, _)| *count > 0);
        let left_out = left_out
            .map(|(count, which)| format!("Left out: {} {which}.", show::plural(*count, "packet")));
        let dropped = (self.packets.dropped > 0).then(|| {
            format!(
                "The capture itself dropped {}, so the counts are too low and some waits seem \
                 longer than they were.",
                show::plural(self.packets.dropped, "packet")
            )
        });
        conclusion.notes.splice(..0, stopped.into_iter().chain(dropped).chain(left_out));
        Examined { packets: self.packets, conclusion, unsaved: None }
    }
}

/// Reads a pcap or pcapng stream. An error after the first packet becomes a note.
pub fn examine(source: impl Read, ports: Option<PortSet>) -> Result<Examined, Error> {
    let mut counter = PacketCounter { ports, ..PacketCounter::default() };
    let outcome = file::read(source, |entry| match entry {
        Entry::Frame(frame) => counter.add(&frame),
        Entry::Unusable => {
            (counter.packets.all, counter.unusable) =
                (counter.packets.all + 1, counter.unusable + 1)
        }
        Entry::Dropped(count) => {
            counter.packets.dropped = counter.packets.dropped.saturating_add(count)
        }
    });
    let read = counter.packets.all;
    let stopped = match outcome {
        Ok(()) => None,
        Err(Stop::NotACapture(reason)) => return Err(Error::NotACapture(reason)),
        Err(Stop::CutOff) => Some("is cut off".to_owned()),
        Err(Stop::Damaged) => Some("is damaged".to_owned()),
        Err(Stop::Failed(error)) if error.raw_os_error() == Some(nix::libc::ECANCELED) => {
            Some("was interrupted by Ctrl-C".to_owned())
        }
        Err(Stop::Failed(error)) if read == 0 => return Err(error).doing("read the capture")?,
        Err(Stop::Failed(error)) => Some(format!("cannot be read ({error})")),
    };
    match stopped {
        Some(how) if read == 0 => {
            Err(Error::NotACapture(format!("it {how} before its first packet")))
        }
        _ if read > 0 && counter.unknown_link.0 == read => Err(Error::NotACapture(format!(
            "its link type is {}, but netdoc reads only Ethernet, Linux cooked, loopback and \
             raw IP",
            counter.unknown_link.1
        ))),
        _ => Ok(counter.finish(
            stopped.map(|how| {
                format!("The capture {how} after packet {read}. The results end there.")
            }),
            false,
        )),
    }
}

/// A file or a pipe that ends at Ctrl-C, and tells how many bytes it has given.
pub struct Interruptible<'a, P> {
    file: File,
    cancel: &'a Cancel,
    interrupted: Option<Instant>,
    given: u64,
    progress: P,
}

impl<'a, P: FnMut(u64)> Interruptible<'a, P> {
    pub fn new(file: File, cancel: &'a Cancel, progress: P) -> Self {
        Self { file, cancel, interrupted: None, given: 0, progress }
    }
}

impl<P: FnMut(u64)> Read for Interruptible<'_, P> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.interrupted.is_none() {
            self.cancel.wait([self.file.as_fd()], None);
            self.interrupted = self.cancel.is_requested().then(Instant::now);
        }
        if let Some(at) = self.interrupted
            && !FLUSH_TIMEOUT
                .checked_sub(at.elapsed())
                .is_some_and(|left| poll::any_of([self.file.as_fd()], Some(left)))
        {
            return Err(nix::Error::ECANCELED.into());
        }
        let count = self.file.read(buffer)?;
        self.given += count as u64;
        (self.progress)(self.given);
        Ok(count)
    }
}

/// Watches an interface, or `any`, until the time is over or a signal comes.
pub struct Watch {
    tap: live::Tap,
}

impl Watch {
    pub fn begin(dev: &str) -> Result<Self, Error> {
        Ok(Self { tap: live::Tap::open(dev)? })
    }

    /// `progress` is told the time and the packets so far.
    pub fn run(
        mut self,
        duration: Duration,
        ports: Option<PortSet>,
        save: Option<File>,
        cancel: &Cancel,
        mut progress: impl FnMut(Duration, u64),
    ) -> Result<Examined, Error> {
        const SAVE: &str = "save the packets";
        let mut copy = save
            .map(|file| writer::Writer::begin(file, live::SNAP_BYTES))
            .transpose()
            .doing(SAVE)?;
        let mut counter = PacketCounter { ports, ..PacketCounter::default() };
        let (start, mut next_look) = (Instant::now(), Duration::ZERO);
        // Packets that arrived before the end are still read.
        let (mut ended_at, mut unsaved) = (None, None);
        let stopped = loop {
            match self.tap.next() {
                Ok(Some(frame)) if ended_at.is_none_or(|end| frame.at <= end) => {
                    counter.add(&frame);
                    if let Some(Err(error)) =
                        copy.as_mut().map(|copy| copy.add(frame.at, frame.bytes, frame.wire_length))
                    {
                        (copy, unsaved) = (None, Some(error));
                        break Some(
                            "The capture ended early, because the packets could not be saved."
                                .into(),
                        );
                    }
                }
                Ok(_) if ended_at.is_some() => break None,
                Ok(_) => {}
                Err(_) => {
                    break Some(
                        "The capture ended early, because the interface is down or gone.".into(),
                    );
                }
            }
            let elapsed = start.elapsed();
            if ended_at.is_none() && elapsed >= next_look.min(duration) {
                ended_at = (elapsed >= duration || cancel.is_requested()).then(live::now);
                next_look = elapsed + PROGRESS_EVERY;
                progress(elapsed, counter.packets.all);
            }
        };
        let unsaved = unsaved.or(copy.and_then(|copy| copy.finish().err()));
        counter.analysis.iter_mut().for_each(|analysis| analysis.advance_to(live::now()));
        counter.packets.dropped = self.tap.dropped();
        Ok(Examined { unsaved, ..counter.finish(stopped, true) })
    }
}
