//! ICMP errors about a connection's packets: a SYN that is rejected, and data that is too big.

use std::time::Duration;

use super::Connection;
use crate::analysis::pcap::icmp::{IcmpError, IcmpKind};
use crate::analysis::pcap::incident::{Facts, Incident, IncidentPackets, Kind};
use crate::analysis::pcap::segment::{Segment, Side};

/// A sender that gets the error resends at once. A later resend comes from its timer.
const BY_TIMEOUT: Duration = Duration::from_millis(150);
const SMALLEST_HEADERS: u32 = 40;

#[derive(Debug)]
pub(super) struct TooBig {
    sender: Side,
    error: IcmpError,
    /// The data that was in flight at the first error, up to that at the latest.
    dropped: std::ops::Range<i64>,
    resent: u64,
    /// The resends of the oldest data that were still too big.
    unchanged: IncidentPackets,
}

impl Connection {
    pub(in crate::analysis::pcap) fn add_icmp(&mut self, error: &IcmpError, seq: u32) {
        let sender = if error.quoted.source == self.client { Side::Client } else { Side::Server };
        let sent = &self.ends[sender as usize].sent;
        // The kernel, too, ignores an error about data that is not in flight.
        if !(sent.acked()..=sent.next()).contains(&sent.widen(seq)) {
            return;
        }
        if error.kind == IcmpKind::TooBig {
            let dropped = sent.acked()..sent.next();
            let too_big = self.too_big.get_or_insert_with(|| {
                let unchanged = IncidentPackets::default();
                Box::new(TooBig { sender, error: *error, dropped: 0..0, resent: 0, unchanged })
            });
            if too_big.sender == sender {
                if error.mtu < too_big.error.mtu {
                    too_big.error = *error;
                }
                too_big.dropped = dropped;
            }
        } else if sender == Side::Client && self.is_unanswered() {
            self.rejection.get_or_insert_with(|| Box::new(*error));
        }
    }

    /// Whether the resend replaces data that a router has reported as too big.
    pub(super) fn resends_what_was_too_big(&mut self, from: Side, segment: &Segment) -> bool {
        let Some(too_big) = self.too_big.as_mut().filter(|it| it.sender == from) else {
            return false;
        };
        let sent = &self.ends[from as usize].sent;
        let start = sent.widen(segment.seq);
        if start >= too_big.dropped.end {
            return false;
        }
        too_big.resent += 1;
        let fits = too_big.error.mtu.is_some_and(|mtu| segment.length + SMALLEST_HEADERS <= mtu);
        if !fits && start == too_big.dropped.start && segment.at >= too_big.error.at + BY_TIMEOUT {
            too_big.unchanged.add(segment);
        }
        true
    }

    pub(super) fn too_big_incident(&self) -> Option<Incident> {
        let TooBig { sender, error, dropped, resent, unchanged } = self.too_big.as_deref()?;
        let is_stuck = self.ends[*sender as usize].sent.acked() <= dropped.start;
        let mut incident = if unchanged.count >= 2 || unchanged.count == 1 && is_stuck {
            unchanged.incident(Kind::TooBigIgnored(*sender), unchanged.latest, None)
        } else {
            let resent = crate::util::units::show::plural(*resent, "packet");
            Incident::new(Kind::TooBig(*sender), Vec::new(), error.at, Duration::ZERO)
                .detail(format!("{resent} had to be sent again"))
        };
        incident.packets.insert(0, error.number);
        Some(Incident { began: error.at, facts: Some(Facts::Icmp(*error)), ..incident })
    }

    pub(super) fn rejection_incident(&self) -> Option<Incident> {
        let error = self.rejection.as_deref().filter(|_| self.is_unanswered())?;
        let syns = &self.ends[Side::Client as usize].syns;
        let mut incident = syns.incident(Kind::Rejected(error.kind), error.at, Some(error.number));
        incident.packets.sort_unstable();
        Some(Incident { lasted: Duration::ZERO, facts: Some(Facts::Icmp(*error)), ..incident })
    }
}
