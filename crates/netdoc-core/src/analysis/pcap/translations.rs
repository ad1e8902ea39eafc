//! Connections that the capture has both before and after NAT. NAT changes addresses and ports, and
//! leaves the rest of the TCP header as it is.

use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::segment::Segment;
use super::{Key, key_of};
use crate::util::units::show;

/// A packet is forgotten when a later one takes its slot.
const SLOTS: usize = 4096;
/// The longest queue, or difference of clocks in a merged capture, between the two sightings.
const SEEN_AGAIN_WITHIN: Duration = Duration::from_secs(1);

/// A source and a destination.
type Ends = (SocketAddr, SocketAddr);

#[derive(Debug, Clone, Copy)]
struct Sighting {
    header: u64,
    ends: Ends,
    at: Duration,
    tap: u64,
    hop_limit: u8,
    ip_id: Option<u16>,
}

#[derive(Debug, Default)]
pub(super) struct Translations {
    /// The first packets of recent connections.
    recent: Vec<Option<Sighting>>,
    /// One packet's ends as they were translated, and as they were first seen.
    originals: FxHashMap<Key, (Ends, Ends)>,
    count: u64,
    example: Option<(Ends, Ends)>,
}

impl Translations {
    /// Remembers one of a connection's first packets. Returns the ends with which it was seen before,
    /// if they are different.
    pub(super) fn earlier_ends(&mut self, segment: &Segment) -> Option<Ends> {
        let &Segment { seq, ack, flags, window, length, at, tap, hop_limit, ip_id, .. } = segment;
        let header =
            FxBuildHasher.hash_one((seq, ack, flags, window, length, segment.options.timestamp));
        let ends = (segment.source, segment.destination);
        self.recent.resize(SLOTS, None);
        let slot = &mut self.recent[usize::try_from(header % SLOTS as u64).ok()?];
        let same = slot.as_ref().filter(|seen| {
            seen.header == header
                && seen.ip_id.zip(ip_id).is_none_or(|(one, other)| one == other)
                && seen.at.abs_diff(at) <= SEEN_AGAIN_WITHIN
        });
        match same {
            Some(seen) if seen.ends == ends => None,
            // A scanner sends the same header to many ports, but from one place.
            Some(seen) if seen.tap != tap || seen.hop_limit != hop_limit => Some(seen.ends),
            _ => {
                *slot = Some(Sighting { header, ends, at, tap, hop_limit, ip_id });
                None
            }
        }
    }

    pub(super) fn add(&mut self, translated: Ends, original: Ends) {
        self.originals.insert(key_of(translated.0, translated.1), (translated, original));
        self.count += 1;
        self.example.get_or_insert((translated, original));
    }

    pub(super) fn forget(&mut self, translated: &Key) {
        if !self.originals.is_empty() {
            self.originals.remove(translated);
        }
    }

    pub(super) fn original(&self, source: SocketAddr, destination: SocketAddr) -> Option<Ends> {
        if self.originals.is_empty() {
            return None;
        }
        let &(translated, (one, other)) = self.originals.get(&key_of(source, destination))?;
        Some(if translated.0 == source { (one, other) } else { (other, one) })
    }

    pub(super) fn note(&self) -> Option<String> {
        let (translated, original) = self.example?;
        Some(format!(
            "The capture has {} on both sides of a NAT. Each counts once, under the addresses that \
             came first. For example, {} to {} is also there as {} to {}.",
            show::plural(self.count, "connection"),
            original.0,
            original.1,
            translated.0,
            translated.1
        ))
    }
}
