//! Datagrams that a capture has twice: at a bridge and at a veth, or inside a tunnel and bare.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use super::Datagram;
use crate::analysis::pcap::{IcmpError, Quoted};

const SLOT_BITS: u32 = 15;
/// A copy may wait in a queue between two interfaces.
const FORWARDED_WITHIN: Duration = Duration::from_millis(500);
/// A bridge or a mirror port copies within microseconds.
const COPIED_WITHIN: Duration = Duration::from_millis(1);

#[derive(Debug, Clone, Copy, Default)]
struct Seen {
    fingerprint: u64,
    tap: u64,
    at: Duration,
}

/// Remembers recent packets in a table of fixed size, where a newer one may take an older one's slot.
#[derive(Debug, Default)]
pub(super) struct Copies {
    slots: Vec<[Seen; 2]>,
    pub(super) count: u64,
}

impl Copies {
    pub(super) fn has_datagram(&mut self, datagram: &Datagram<'_>) -> bool {
        let &Datagram { fingerprint, tap, at, .. } = datagram;
        self.has(Seen { fingerprint, tap, at }, datagram.has_ip_id || datagram.dns.is_some())
    }

    pub(super) fn has_error(&mut self, error: &IcmpError) -> bool {
        let (Quoted { source, destination, .. }, mut hasher) =
            (error.quoted, rustc_hash::FxHasher::default());
        (error.sender, source, destination, error.kind as u8).hash(&mut hasher);
        self.has(Seen { fingerprint: hasher.finish(), tap: error.tap, at: error.at }, false)
    }

    /// `is_unique` if the sender does not give the next packet the same fingerprint.
    fn has(&mut self, packet: Seen, is_unique: bool) -> bool {
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
        self.slots.resize(1 << SLOT_BITS, Default::default());
        let index = packet.fingerprint.wrapping_mul(SPREAD) >> (u64::BITS - SLOT_BITS);
        let slot = &mut self.slots[usize::try_from(index).unwrap_or(0)];
        let is_copy = slot.iter().any(|seen| {
            let apart = packet.at.abs_diff(seen.at);
            seen.fingerprint == packet.fingerprint
                && if seen.tap == packet.tap {
                    is_unique && apart < COPIED_WITHIN
                } else {
                    apart < FORWARDED_WITHIN
                }
        });
        if is_copy {
            self.count += 1;
        } else {
            *slot = [packet, slot[0]];
        }
        is_copy
    }
}
