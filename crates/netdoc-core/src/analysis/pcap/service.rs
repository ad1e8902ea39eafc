//! A service's figures, and where its time goes.

use std::net::SocketAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::incident::Kind;
use super::segment::{Party, Side, Spent};
use super::tally::Tally;
use crate::util::durations::Durations;
use crate::util::units::{milliseconds, seconds};

/// With a shorter round trip, it does not matter where the capture was taken.
pub(super) const SHORT_PATH: Duration = Duration::from_millis(1);
/// A capture that lacks one byte in this many has too many gaps for a verdict.
const MISSING_ONE_IN: u64 = 10;
/// A service counts as streaming if streams take more than one part in this many of its time. Its
/// other connections then only control the streams.
const STREAMING_ONE_IN: u32 = 3;
/// With this many segments in one turn and no response, the data is a stream and not an unanswered
/// request.
const STREAM_PIECES: u64 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    /// The client sends a request and waits for the response.
    Requests,
    /// Requests do not wait for responses, so the two cannot be paired.
    Pipelined,
    Streaming,
    /// The capture has only one direction.
    OneSided,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Service {
    /// The server's address and port.
    pub server: SocketAddr,
    /// The number of connections to this server in the capture.
    pub connections: u64,
    /// The number of connections whose handshake is not in the capture.
    pub met_midway: u64,
    /// The number of packets in both directions.
    pub packets: u64,
    /// The payload bytes that clients sent, without retransmissions.
    pub client_bytes: u64,
    /// The payload bytes that the server sent, without retransmissions.
    pub server_bytes: u64,
    /// The kind of traffic. Null if there is too little data to tell.
    pub pattern: Option<Pattern>,
    /// The number of requests that got a response. Null if `pattern` is `pipelined`, `streaming` or
    /// `one-sided`.
    pub requests: Option<u64>,
    /// The number of requests that the server acknowledged but did not answer: it closed the
    /// connection, or sent no response for a second or more.
    pub unanswered: u64,
    /// The median time that the server took to respond, in milliseconds, without the network round
    /// trip. Null unless `pattern` is `requests`.
    pub response_p50_ms: Option<f64>,
    /// The 99th percentile of the time that the server took to respond, in milliseconds, without
    /// the network round trip. Null unless `pattern` is `requests`.
    pub response_p99_ms: Option<f64>,
    /// The client's median pause between a response and its next request, in milliseconds. Null
    /// unless `pattern` is `requests` and a connection made more than one request.
    pub think_p50_ms: Option<f64>,
    /// The round-trip time between client and server, in milliseconds: the median of each
    /// connection's lowest value. Null if unknown.
    pub rtt_ms: Option<f64>,
    /// The median time that a queue added to the round trip of a request or a response, in
    /// milliseconds, while the queue stood. Null if the capture shows no standing queue.
    pub queue_delay_ms: Option<f64>,
    /// The round-trip time from the capture point to the client, in milliseconds. Null if unknown
    /// or zero.
    pub(crate) rtt_to_client_ms: Option<f64>,
    /// The round-trip time from the capture point to the server, in milliseconds. Null if unknown
    /// or zero.
    pub(crate) rtt_to_server_ms: Option<f64>,
    /// Where the capture was taken: near the `client`, near the `server`, or in the `network`
    /// between them. Null if the round-trip time is unknown or under 1 ms.
    pub captured_at: Option<Party>,
    /// The number of retransmitted packets in both directions. With segmentation offload, one
    /// packet can hold several segments.
    pub retransmits: u64,
    /// The number of retransmitted segments that the receiver reported as duplicates, which means
    /// that the original was not lost.
    pub(crate) needless_retransmits: u64,
    /// The number of segments that arrived out of order and were not retransmissions.
    pub reordered: u64,
    /// The requests per second that one connection could handle if the client never paused. Null if
    /// `actual_per_s` is null.
    pub possible_per_s: Option<f64>,
    /// The requests per second that one connection handled. Null unless `pattern` is `requests` and
    /// a connection made more than one request.
    pub actual_per_s: Option<f64>,
    /// The percentage of the connections' time that was spent waiting for the client. Null unless
    /// `pattern` is `requests` or `streaming`.
    pub client_pct: Option<f64>,
    /// The percentage of the connections' time that was spent waiting for the server. Null unless
    /// `pattern` is `requests` or `streaming`.
    pub server_pct: Option<f64>,
    /// The percentage of the connections' time that was spent waiting for the network. Null unless
    /// `pattern` is `requests` or `streaming`.
    pub network_pct: Option<f64>,
    /// What limits throughput: the party that the connections wait for most, including the client's
    /// pauses between requests. Null if the capture cannot show it.
    pub bottleneck: Option<Party>,
    /// The party that takes most of a request's time, from the first byte of the request to the
    /// last byte of the response. Null if the capture cannot show it.
    pub latency_source: Option<Party>,
    /// The percentage of a request's time that `latency_source` takes. Null if `latency_source` is
    /// null.
    pub latency_source_pct: Option<f64>,
    /// The conclusion in words. It is written to follow the server's address.
    pub verdict: String,
    /// Sentences that say why these figures may be inexact or incomplete.
    pub caveats: Vec<String>,
    /// The traffic over time, in slices of equal length from the start of the capture. Empty if no
    /// data was sent.
    pub timeline: Vec<Point>,
    #[serde(skip)]
    pub has_warning: bool,
}

#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
pub struct Point {
    /// When the slice begins, in seconds from the start of the capture.
    pub offset_s: f64,
    /// The payload bytes per second in both directions, without retransmissions.
    pub bytes_per_s: f64,
    /// The server's mean response time in this slice, in milliseconds. Null if the slice has no
    /// response.
    pub response_avg_ms: Option<f64>,
    /// The number of packets that were retransmitted in this slice.
    pub retransmits: u64,
}

impl Tally {
    pub(crate) fn pattern(&self) -> Option<Pattern> {
        let requests = self.responses.count();
        if self.one_sided * 2 > self.connections {
            Some(Pattern::OneSided)
        } else if self.spent_streaming.total() * STREAMING_ONE_IN > self.spent.total()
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
            matches!(
                kind,
                Kind::Unanswered(_)
                    | Kind::NeverArrived(_)
                    | Kind::NotAcking(_)
                    | Kind::TooBigIgnored(_)
            )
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
        self.unseen_bytes > (self.bytes[0] + self.bytes[1]) / MISSING_ONE_IN
    }

    /// None if gaps in the capture, or round trips and windows that are not known, could change the answer.
    fn most_of(&self, spent: Spent) -> Option<Party> {
        let mut at_worst = spent;
        let party = at_worst.most()?;
        for side in [Side::Client, Side::Server] {
            let doubts = &self.doubts[side as usize];
            let (doubt, other) = match party {
                Party::Network => (self.maybe_window[side], side.into()),
                _ if party == side.into() => {
                    (doubts.unknown_rtt + doubts.late_acks, Party::Network)
                }
                _ => continue,
            };
            let doubt = doubt.min(at_worst[party]);
            at_worst[party] -= doubt;
            at_worst[other] += doubt;
        }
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
            queue_delay_ms: self
                .queue_waits
                .iter()
                .max_by_key(|it| it.count())
                .and_then(median)
                .map(milliseconds),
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
            has_warning: false,
        };
        (service.verdict, service.caveats) = (self.verdict(&service), self.caveats(&service));
        service
    }
}
