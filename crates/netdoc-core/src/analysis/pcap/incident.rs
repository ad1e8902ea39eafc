//! Something that went wrong on one connection, with the packets that show it.

use std::net::SocketAddr;
use std::time::Duration;

use super::segment::{Party, Segment, Side};

const EXAMPLES: usize = 3;
const MOST_PACKETS_LISTED: usize = 5;

/// Each becomes one finding for a service. The side is the one that the finding names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    NeverAnswered,
    SynResent,
    SynAckResent,
    /// The server answered a SYN for an earlier connection between the same ports.
    MetOldConnection,
    Refused,
    /// While there was still work on the connection.
    Reset(Side),
    IdleReset(Side),
    ZeroWindow(Side),
    IgnoredDuplicateAcks(Side),
    NotAcking(Side),
    NeverArrived(Side),
    /// Holds the side that closed the connection, if either did.
    Unanswered(Option<Side>),
    /// The response began 100 ms or more after its request.
    SlowResponse,
    FinResent(Side),
    Nagle(Side),
    /// Throughput fell. Holds the party that limits it since then, or none if the sender has less
    /// to send.
    Fall(Option<Party>),
    Loss,
}

#[derive(Debug, Clone)]
pub(crate) struct Incident {
    pub(super) kind: Kind,
    pub(crate) packets: Vec<u64>,
    pub(crate) lasted: Duration,
    pub(crate) detail: Option<String>,
}

/// The incidents of one kind. All are counted, and the longest are kept as examples.
#[derive(Debug, Default)]
pub(crate) struct Incidents {
    pub(crate) count: u64,
    pub(crate) lasted: Duration,
    /// With their clients, longest first.
    pub(crate) examples: Vec<(SocketAddr, Incident)>,
}

impl Incidents {
    pub(super) fn add(&mut self, client: SocketAddr, incident: Incident) {
        self.count += 1;
        self.lasted += incident.lasted;
        let place = self.examples.partition_point(|(_, known)| known.lasted >= incident.lasted);
        if place < EXAMPLES {
            self.examples.insert(place, (client, incident));
            self.examples.truncate(EXAMPLES);
        }
    }
}

/// The packets of what may become an incident.
#[derive(Debug, Default)]
pub(super) struct IncidentPackets {
    pub(super) count: u64,
    pub(super) began: Duration,
    first_packets: [u64; MOST_PACKETS_LISTED],
}

impl IncidentPackets {
    pub(super) fn add(&mut self, segment: &Segment) {
        if self.count == 0 {
            *self = Self { began: segment.at, ..Self::default() };
        }
        self.first_packets
            .iter_mut()
            .find(|number| **number == 0)
            .into_iter()
            .for_each(|free| *free = segment.number);
        self.count += 1;
    }

    /// `last` is the packet that ended it, if one did.
    pub(super) fn incident(&self, kind: Kind, until: Duration, last: Option<u64>) -> Incident {
        let packets =
            self.first_packets.into_iter().filter(|number| *number > 0).chain(last).collect();
        Incident { kind, packets, lasted: until.saturating_sub(self.began), detail: None }
    }
}
