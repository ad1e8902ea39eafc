//! A service's figures, and where its time goes.

use std::net::SocketAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::incident::Kind;
use super::segment::{Party, Spent};
use super::tally::Tally;
use crate::util::durations::Durations;
use crate::util::units::{milliseconds, seconds};

/// Below this, where the capture was taken changes nothing that matters.
pub(super) const SHORT_PATH: Duration = Duration::from_millis(1);
/// A capture that lacks a tenth of the data has lost too many turns to judge by.
const GAPS: u64 = 10;
/// Streams that take a third of the time are the service's work, and the rest only controls them.
const STREAMS: u32 = 3;
/// More than a request that got no answer would have.
const STREAM_PIECES: u64 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    /// The two sides take turns.
    Requests,
    /// Requests do not wait for responses, so the two cannot be paired.
    Pipelined,
    Streaming,
    /// The capture has only one direction.
    OneSided,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Service {
    pub server: SocketAddr,
    pub connections: u64,
    /// Those whose handshake is not in the capture.
    pub met_midway: u64,
    pub packets: u64,
    pub client_bytes: u64,
    pub server_bytes: u64,
    /// Unknown if there is too little data.
    pub pattern: Option<Pattern>,
    /// Turns of the client that got a response.
    pub requests: Option<u64>,
    /// Requests that the server acknowledged, and then closed on or left for a second or more.
    pub unanswered: u64,
    /// The server's own time, without the round trip to it.
    pub response_p50_ms: Option<f64>,
    pub response_p99_ms: Option<f64>,
    /// The client's own pause between a response and its next request.
    pub think_p50_ms: Option<f64>,
    /// The median over the connections, of each one's lowest.
    pub rtt_ms: Option<f64>,
    pub(crate) rtt_to_client_ms: Option<f64>,
    pub(crate) rtt_to_server_ms: Option<f64>,
    /// `client`, `server` or `network`; unknown too if the path is too short to tell.
    pub captured_at: Option<Party>,
    pub retransmits: u64,
    /// Those that the receiver reported as duplicates, so that nothing had been lost.
    pub(crate) needless_retransmits: u64,
    pub reordered: u64,
    /// Requests on one connection if the client never paused.
    pub possible_per_s: Option<f64>,
    /// Requests on one connection.
    pub actual_per_s: Option<f64>,
    pub client_pct: Option<f64>,
    pub server_pct: Option<f64>,
    pub network_pct: Option<f64>,
    /// What limits throughput: whom the connections wait for most, pauses between requests included.
    pub bottleneck: Option<Party>,
    /// Where most of a request's time goes, from its first byte to the last of its response.
    pub latency_source: Option<Party>,
    /// That party's share of it.
    pub latency_source_pct: Option<f64>,
    pub verdict: String,
    /// What limits these figures.
    pub caveats: Vec<String>,
    /// Equal slices from the start of the capture.
    pub timeline: Vec<Point>,
}

#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
pub struct Point {
    pub offset_s: f64,
    pub bytes_per_s: f64,
    pub response_avg_ms: Option<f64>,
    pub retransmits: u64,
}

impl Tally {
    pub(crate) fn pattern(&self) -> Option<Pattern> {
        let requests = self.responses.count();
        if self.one_sided * 2 > self.connections {
            Some(Pattern::OneSided)
        } else if self.spent_streaming.total() * STREAMS > self.spent.total()
            || requests == 0 && self.longest_turn_pieces >= STREAM_PIECES
        {
            Some(Pattern::Streaming)
        } else if self.pipelined_requests * 2 > requests {
            Some(Pattern::Pipelined)
        } else {
            (requests > 0).then_some(Pattern::Requests)
        }
    }

    /// The time that the verdict is about.
    pub(super) fn judged_time(&self) -> Spent {
        let has_streams =
            self.pattern() == Some(Pattern::Streaming) && !self.spent_streaming.total().is_zero();
        if has_streams { self.spent_streaming } else { self.spent }
    }

    fn is_stuck(&self) -> bool {
        self.incidents.keys().any(|kind| {
            matches!(kind, Kind::Unanswered(_) | Kind::NeverArrived(_) | Kind::NotAcking(_))
        })
    }

    fn unanswered(&self) -> u64 {
        self.incidents
            .iter()
            .filter(|(kind, _)| matches!(kind, Kind::Unanswered(_)))
            .map(|(_, incidents)| incidents.count)
            .sum()
    }

    pub(super) fn has_many_gaps(&self) -> bool {
        self.unseen_bytes > (self.bytes[0] + self.bytes[1]) / GAPS
    }

    /// None if gaps in the capture, or round trips that are not known, could change the answer.
    fn most_of(&self, spent: Spent) -> Option<Party> {
        let mut at_worst = spent;
        let party = at_worst.most()?;
        let doubt = self.maybe_network[party].min(at_worst[party]);
        at_worst[party] -= doubt;
        at_worst[Party::Network] += doubt;
        at_worst.most().filter(|most| *most == party && !self.has_many_gaps())
    }

    fn points(&self) -> Vec<Point> {
        let width_s = seconds(self.timeline.width);
        let slices = self.timeline.slices.iter().enumerate().filter(|_| self.bytes != [0; 2]);
        slices
            .map(|(place, slice)| Point {
                offset_s: seconds(self.timeline.width.mul_f64(place as f64)),
                bytes_per_s: slice.bytes as f64 / width_s,
                response_avg_ms: (slice.responses > 0)
                    .then(|| milliseconds(slice.response_time) / slice.responses as f64),
                retransmits: slice.resent,
            })
            .collect()
    }

    pub(super) fn report(&self) -> Service {
        let pattern = self.pattern();
        let (takes_turns, can_account) = (
            pattern == Some(Pattern::Requests),
            matches!(pattern, Some(Pattern::Requests | Pattern::Streaming)),
        );
        let [responses, pauses] =
            [&self.responses, &self.pauses].map(|times| times.spread().filter(|_| takes_turns));
        let median = |times: &Durations| times.spread().map(|spread| spread.median);
        let [to_client, to_server] = self.round_trips.each_ref().map(median);
        let rtt =
            to_client.zip(to_server).map(|(one, other)| one + other).filter(|rtt| !rtt.is_zero());
        let is_at = |leg: Option<Duration>| leg.zip(rtt).is_some_and(|(leg, rtt)| leg * 5 < rtt);
        let rate = |time: Duration| {
            (takes_turns && !time.is_zero()).then(|| self.pauses.count() as f64 / seconds(time))
        };
        let spent = self.judged_time();
        let share = |party: Party| {
            (can_account && !spent.total().is_zero())
                .then(|| 100.0 * spent[party].div_duration_f64(spent.total()))
        };
        let mut in_requests = self.spent;
        in_requests[Party::Client] =
            in_requests[Party::Client].saturating_sub(self.between_requests);
        let latency_source = self
            .most_of(in_requests)
            .filter(|_| takes_turns || pattern.is_none() && self.is_stuck());
        let mut service = Service {
            server: self.server,
            connections: self.connections,
            met_midway: self.met_midway,
            packets: self.packets,
            client_bytes: self.bytes[0],
            server_bytes: self.bytes[1],
            pattern,
            requests: (takes_turns || pattern.is_none()).then(|| self.responses.count()),
            unanswered: self.unanswered(),
            response_p50_ms: responses.as_ref().map(|spread| milliseconds(spread.median)),
            response_p99_ms: responses.map(|spread| milliseconds(spread.p99)),
            think_p50_ms: pauses.map(|spread| milliseconds(spread.median)),
            rtt_ms: rtt.map(milliseconds),
            rtt_to_client_ms: to_client.filter(|leg| !leg.is_zero()).map(milliseconds),
            rtt_to_server_ms: to_server.filter(|leg| !leg.is_zero()).map(milliseconds),
            captured_at: (rtt >= Some(SHORT_PATH)).then(|| {
                match (is_at(to_client), is_at(to_server)) {
                    (true, _) => Party::Client,
                    (_, true) => Party::Server,
                    _ => Party::Network,
                }
            }),
            retransmits: self.retransmits,
            needless_retransmits: self.needless_resends.min(self.retransmits),
            reordered: self.reordered,
            possible_per_s: rate(self.cycle_time.saturating_sub(self.pause_time)),
            actual_per_s: rate(self.cycle_time),
            client_pct: share(Party::Client),
            server_pct: share(Party::Server),
            network_pct: share(Party::Network),
            bottleneck: self
                .most_of(spent)
                .filter(|_| can_account || pattern.is_none() && self.is_stuck()),
            latency_source,
            latency_source_pct: latency_source
                .map(|party| 100.0 * in_requests[party].div_duration_f64(in_requests.total())),
            verdict: String::new(),
            caveats: Vec::new(),
            timeline: self.points(),
        };
        (service.verdict, service.caveats) = (self.verdict(&service), self.caveats(&service));
        service
    }
}
