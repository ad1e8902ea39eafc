//! A service's figures, and the verdict on where its time goes.

use std::net::SocketAddr;
use std::time::Duration;

use serde::Serialize;

use super::segment::{Party, Side};
use super::tally::Tally;
use crate::durations::Durations;
use crate::units::{milliseconds, seconds, show};

/// Below this, where the capture was taken changes nothing that matters.
const SHORT_PATH: Duration = Duration::from_millis(1);
/// A capture that lacks a tenth of the data has lost too many turns to judge by.
const GAPS: u64 = 10;
/// More than a request that got no answer would have.
const STREAM_PIECES: u64 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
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

#[derive(Debug, Clone, Serialize)]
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
    /// Requests that the server acknowledged and had not answered a second or more later.
    pub unanswered: u64,
    /// The server's own time, without the round trip to it.
    pub response_p50_ms: Option<f64>,
    pub response_p99_ms: Option<f64>,
    /// The client's own pause between a response and its next request.
    pub think_p50_ms: Option<f64>,
    /// The median over the connections, of each one's lowest.
    pub rtt_ms: Option<f64>,
    pub rtt_to_client_ms: Option<f64>,
    pub rtt_to_server_ms: Option<f64>,
    /// `client`, `server` or `network`; unknown too if the path is too short to tell.
    pub captured_at: Option<Party>,
    pub retransmits: u64,
    /// Those that the receiver reported as duplicates, so that nothing had been lost.
    pub needless_retransmits: u64,
    pub reordered: u64,
    /// Requests on one connection if the client never paused.
    pub possible_per_s: Option<f64>,
    /// Requests on one connection.
    pub actual_per_s: Option<f64>,
    pub client_pct: Option<f64>,
    pub server_pct: Option<f64>,
    pub network_pct: Option<f64>,
    pub bottleneck: Option<Party>,
    pub verdict: String,
    /// What limits these figures.
    pub caveats: Vec<String>,
    /// Equal slices from the start of the capture.
    pub timeline: Vec<Point>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Point {
    pub offset_s: f64,
    pub bytes_per_s: f64,
    pub response_avg_ms: Option<f64>,
    pub retransmits: u64,
}

impl Tally {
    fn pattern(&self) -> Option<Pattern> {
        let requests = self.responses.count();
        if self.one_sided * 2 > self.connections {
            Some(Pattern::OneSided)
        } else if self.streamed * 2 > self.spent.total()
            || requests == 0 && self.longest_turn_pieces >= STREAM_PIECES
        {
            Some(Pattern::Streaming)
        } else if self.pipelined_requests * 2 > requests {
            Some(Pattern::Pipelined)
        } else {
            (requests > 0).then_some(Pattern::Requests)
        }
    }

    fn has_many_gaps(&self) -> bool {
        self.unseen_bytes > (self.bytes[0] + self.bytes[1]) / GAPS
    }

    /// None if gaps in the capture, or round trips that are not known, could change the answer.
    fn bottleneck(&self) -> Option<Party> {
        let (party, mut at_worst) = (self.spent.most()?, self.spent);
        let doubt = self.maybe_network[party].min(self.spent[party]);
        at_worst[party] -= doubt;
        at_worst[Party::Network] += doubt;
        at_worst.most().filter(|most| *most == party && !self.has_many_gaps())
    }

    fn caveats(&self) -> Vec<String> {
        let unknown = |side: Side| {
            (!self.maybe_network[side].is_zero()).then(|| format!("Without a handshake the round trip to the {0} is not known, and counts as the {0}'s time.", side.name()))
        };
        let caveats = [
            unknown(Side::Client),
            unknown(Side::Server),
            (self.behind_proxy > 0).then(|| "Acks come far sooner than the handshake did, so a nearer proxy or NAT sends them. The round trip is the handshake's.".into()),
            (self.unseen_bytes > 0).then(|| format!("The capture lacks {} that arrived, so it missed packets.", show::bytes(self.unseen_bytes))),
            (self.unanswered > 0 && self.responses.count() > 0).then(|| format!("Not in the figures: {}.", self.describe_unanswered())),
        ];
        caveats.into_iter().flatten().collect()
    }

    fn describe_unanswered(&self) -> String {
        format!(
            "{} that the server acknowledged and did not answer, for up to {}",
            show::plural(self.unanswered, "request"),
            show::duration(self.longest_unanswered)
        )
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
        let share = |party: Party| {
            (can_account && !self.spent.total().is_zero())
                .then(|| 100.0 * self.spent[party].div_duration_f64(self.spent.total()))
        };
        let mut service = Service {
            server: self.server,
            connections: self.connections,
            met_midway: self.met_midway,
            packets: self.packets,
            client_bytes: self.bytes[0],
            server_bytes: self.bytes[1],
            pattern,
            requests: (takes_turns || pattern.is_none()).then(|| self.responses.count()),
            unanswered: self.unanswered,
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
            bottleneck: self.bottleneck().filter(|_| can_account),
            verdict: String::new(),
            caveats: self.caveats(),
            timeline: self.points(),
        };
        service.verdict = self.verdict(&service);
        service
    }

    fn verdict(&self, service: &Service) -> String {
        let undecided = || match self.spent.most() {
            _ if self.has_many_gaps() => "the capture has too many gaps to say who is slow".into(),
            Some(party) => format!("the time goes to the {} or to the path to it", party.name()),
            None => "it is too brief to judge".into(),
        };
        match service.pattern {
            None if self.unanswered > 0 => format!("has {}", self.describe_unanswered()),
            None if self.bytes == [0; 2] => "carries no data here".into(),
            None => "has no request with its response here".into(),
            Some(Pattern::OneSided) => "is captured in one direction only, so its times are unknown".into(),
            Some(Pattern::Pipelined) => "gets requests that overlap its responses, as with pipelining or HTTP/2, so response times would be meaningless".into(),
            Some(Pattern::Streaming) => {
                let sender = if self.bytes[0] > self.bytes[1] { Side::Client } else { Side::Server };
                let reason = match service.bottleneck {
                    Some(Party::Network) => "the network sets the pace".into(),
                    Some(party) if party == sender.into() => format!("the {} sends no faster", sender.name()),
                    Some(party) => format!("the {} takes it no faster, by its window", party.name()),
                    None => undecided(),
                };
                format!("streams {} from the {}, so response times would be meaningless: {reason}", show::bytes(self.bytes[sender as usize]), sender.name())
            }
            Some(Pattern::Requests) => {
                // A rate that is a guide needs no decimals.
                let rate = |per_s: f64| show::number(if per_s >= 10.0 { per_s.round() } else { per_s });
                let rates = service.possible_per_s.zip(service.actual_per_s);
                let rates = rates.map(|(possible, actual)| format!(", could do {} a second, gets {}", rate(possible), rate(actual)));
                let reason = match service.bottleneck {
                    Some(Party::Client) if rates.is_some() => "the load is not arriving".into(),
                    Some(party) => format!("the time goes to the {}", party.name()),
                    None => undecided(),
                };
                let response = service.response_p50_ms.unwrap_or_default();
let answers = match service.rtt_to_server_ms {
// What is left after taking off a round trip is no surer than that round trip.
Some(rtt) if response < rtt / 20.0 => format!("within the round trip of {}", show::number(rtt)),
_ => format!("in {}", show::number(response)),
};
format!("answers {answers} ms{}: {reason}", rates.unwrap_or_default())
}}
    }
}
