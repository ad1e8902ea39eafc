//! ICMP errors about a connection's packets: a SYN that is rejected, and data that is too big.

use std::ops::Range;
use std::time::Duration;

use super::Connection;
use crate::analysis::pcap::icmp::{IcmpError, IcmpKind};
use crate::analysis::pcap::incident::{Facts, Incident, IncidentPackets, Kind};
use crate::analysis::pcap::segment::{Segment, Side};
use crate::util::units::show;

/// A sender that gets the error resends at once. A later resend comes from its timer.
const BY_TIMEOUT: Duration = Duration::from_millis(150);
const SMALLEST_HEADERS: u32 = 40;

#[derive(Debug)]
pub(super) struct TooBig {
    sender: Side,
    /// None if only the smaller resends show it, as when a filter has kept ICMP out of the capture.
    error: Option<IcmpError>,
    /// The first error or resend, and its time.
    first: (u64, Duration),
    /// The data that was in flight at the latest error.
    dropped: Range<i64>,
    resent: u64,
    /// The resends of the oldest data that were still too big.
    unchanged: IncidentPackets,
}

impl TooBig {
    fn new(sender: Side, dropped: Range<i64>, first: (u64, Duration)) -> Box<Self> {
        let unchanged = IncidentPackets::default();
        Box::new(Self { sender, error: None, first, dropped, resent: 0, unchanged })
    }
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
            let first = (error.number, error.at);
            let too_big =
                self.too_big.get_or_insert_with(|| TooBig::new(sender, dropped.clone(), first));
            if too_big.sender == sender {
                if too_big.error.is_none_or(|known| error.mtu < known.mtu) {
                    too_big.error = Some(*error);
                }
                too_big.dropped = dropped;
            }
        } else if sender == Side::Client && self.is_unanswered() {
            self.rejection.get_or_insert_with(|| Box::new(*error));
        }
    }

    /// Whether the resend replaces data that a router has reported as too big.
    pub(super) fn resends_what_was_too_big(&mut self, from: Side, segment: &Segment) -> bool {
        let (sender, peer) = (&self.ends[from as usize], &self.ends[from.other() as usize]);
        if self.too_big.is_none()
            && !sender.stalls.is_resending()
            && sender.shrinks_segments(peer, segment)
        {
            let dropped = sender.sent.acked()..sender.sent.next();
            self.too_big = Some(TooBig::new(from, dropped, (segment.number, segment.at)));
        }
        let Some(too_big) = self.too_big.as_mut().filter(|it| it.sender == from) else {
            return false;
        };
        let start = sender.sent.widen(segment.seq);
        if start >= too_big.dropped.end {
            return false;
        }
        too_big.resent += 1;
        let fits = too_big.error.is_none_or(|error| {
            error.mtu.is_some_and(|mtu| segment.length + SMALLEST_HEADERS <= mtu)
        });
        if !fits && start == too_big.dropped.start && segment.at >= too_big.first.1 + BY_TIMEOUT {
            too_big.unchanged.add(segment);
        }
        if let Some(mtu) = too_big.error.and_then(|error| error.mtu) {
            self.ends[from as usize].follow_path_mtu(mtu, segment);
        }
        true
    }

    pub(super) fn too_big_incident(&self) -> Option<Incident> {
        let TooBig { sender, error, first, dropped, resent, unchanged } =
            self.too_big.as_deref()?;
        let is_stuck = self.ends[*sender as usize].sent.acked() <= dropped.start;
        let mut incident = if unchanged.count >= 2 || unchanged.count == 1 && is_stuck {
            unchanged.incident(Kind::TooBigIgnored(*sender), unchanged.latest, None)
        } else {
            let resent = show::plural(*resent, "packet");
            Incident::new(Kind::TooBig(*sender), Vec::new(), first.1, Duration::ZERO)
                .detail(format!("{resent} had to be sent again"))
        };
        incident.packets.insert(0, first.0);
        Some(Incident { began: first.1, facts: error.map(Facts::Icmp), ..incident })
    }

    pub(super) fn rejection_incident(&self) -> Option<Incident> {
        let error = self.rejection.as_deref().filter(|_| self.is_unanswered())?;
        let syns = &self.ends[Side::Client as usize].syns;
        let mut incident = syns.incident(Kind::Rejected(error.kind), error.at, Some(error.number));
        incident.packets.sort_unstable();
        Some(Incident { lasted: Duration::ZERO, facts: Some(Facts::Icmp(*error)), ..incident })
    }
}
