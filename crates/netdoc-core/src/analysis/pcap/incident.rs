//! Something that went wrong on one connection, with the packets that show it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::icmp::{IcmpError, IcmpKind};
use super::paths::Queue;
use super::segment::{Party, Segment, Side};
use super::transfer::Ceiling;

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
    /// An ICMP error answered the SYN.
    Rejected(IcmpKind),
    /// `from` is the side whose address the reset has.
    Reset {
        from: Side,
        origin: Origin,
        is_harmful: bool,
    },
    /// The client reset the connection while the server was still sending a transfer.
    DownloadAbandoned,
    IdleCloseRace,
    ZeroWindow(Side),
    IgnoredDuplicateAcks(Side),
    NotAcking(Side),
    NeverArrived(Side),
    /// Holds the side that closed the connection, if either did.
    Unanswered(Option<Side>),
    /// All that followed the first request may have been a TLS session ticket.
    TicketOrResponse,
    /// The response began 100 ms or more after its request.
    SlowResponse,
    FinResent(Side),
    /// With no data waiting.
    FinRepeated(Side),
    /// A router reported that the side's packets are too big, and it sent smaller ones.
    TooBig(Side),
    TooBigIgnored(Side),
    /// A message waited in a queue between the capture point and the side.
    QueueDelay(Side),

    /// Holds the receiver.
    WindowLimit(Side),
    /// The side's window is full, and its data may be waiting in a queue.
    FullWindow(Side),
    /// Holds the sender, which keeps less in flight than the window allows.
    FlightLimit(Side),
    Nagle(Side),
    /// Throughput fell. Holds the party that limits it since then, or none if the sender has less
    /// to send.
    Fall(Option<Party>),
    Loss,
}

impl Kind {
    /// Whether a connection or a request fails, which is worse than any delay.
    pub(crate) fn is_failure(self) -> bool {
        matches!(
            self,
            Self::NeverAnswered
                | Self::Refused
                | Self::Rejected(_)
                | Self::Reset { is_harmful: true, .. }
                | Self::IdleCloseRace
                | Self::NotAcking(_)
                | Self::NeverArrived(_)
                | Self::Unanswered(_)
                | Self::TooBigIgnored(_)
        )
    }
}

/// Who has sent a reset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    End,
    Unknown,
    Device,
}

/// What a rule needs beyond the kind.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Facts {
    Queue(Queue),
    Ceiling(Ceiling),
    Icmp(IcmpError),
    /// The end that is farther from the capture point.
    FarEnd(IpAddr),
    /// What came before a peer's silence, and whether the data that it ignores fits any MTU.
    Silence {
        follows_idle_time: bool,
        is_small: bool,
    },
}

#[derive(Debug, Clone)]
pub(crate) struct Incident {
    pub(super) kind: Kind,
    pub(crate) packets: Vec<u64>,
    /// Since 1970, like `until`.
    pub(crate) began: Duration,
    pub(super) until: Duration,
    /// The time that it cost.
    pub(crate) lasted: Duration,
    pub(crate) detail: Option<String>,
    pub(crate) facts: Option<Facts>,
}

impl Incident {
    pub(super) fn new(kind: Kind, packets: Vec<u64>, began: Duration, lasted: Duration) -> Self {
        Self { kind, packets, began, until: began + lasted, lasted, detail: None, facts: None }
    }

    pub(super) fn detail(self, detail: String) -> Self {
        Self { detail: Some(detail), ..self }
    }
}

/// The incidents of one kind. All are counted, and the longest are kept as examples.
#[derive(Debug, Default)]
pub(crate) struct Incidents {
    pub(crate) count: u64,
    pub(crate) lasted: Duration,
    /// From the start of the first to the end of the last.
    pub(crate) period: Option<(Duration, Duration)>,
    /// Those of the longest incident. For a queue, those of the latest one that names its filler.
    pub(crate) facts: Option<Facts>,
    /// With their clients, longest first.
    pub(crate) examples: Vec<(SocketAddr, Incident)>,
}

impl Incidents {
    pub(super) fn cover(&mut self, from: Duration, until: Duration) {
        let (first, last) = self.period.unwrap_or((from, until));
        self.period = Some((first.min(from), last.max(until)));
    }

    pub(super) fn add(&mut self, client: SocketAddr, incident: Incident) {
        self.count += 1;
        self.lasted += incident.lasted;
        self.cover(incident.began, incident.until);
        let place = self.examples.partition_point(|(_, known)| known.lasted >= incident.lasted);
        let names_filler =
            |facts| matches!(facts, Some(Facts::Queue(Queue { filler: Some(_), .. })));
        if self.facts.is_none()
            || names_filler(incident.facts)
            || place == 0 && !names_filler(self.facts)
        {
            self.facts = incident.facts.or(self.facts);
        }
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
    pub(super) latest: Duration,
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
        (self.count, self.latest) = (self.count + 1, segment.at);
    }

    /// `last` is the packet that ended it, if one did.
    pub(super) fn incident(&self, kind: Kind, until: Duration, last: Option<u64>) -> Incident {
        let packets =
            self.first_packets.into_iter().filter(|number| *number > 0).chain(last).collect();
        Incident::new(kind, packets, self.began, until.saturating_sub(self.began))
    }
}
