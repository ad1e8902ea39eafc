//! Splits a connection into requests and responses, and assigns each gap in the data to the client,
//! the server or the network. A turn is a run of data from one side.
//!
//! ```text
//! client  ██ request             ██
//! server       ·· response ·· ███  ·· pause ··
//! ```
//!
//! A gap between turns is one round trip plus the program's own time. A gap inside a turn counts
//! for the network, unless the sender had no more data or the receiver's window was full.

use std::time::Duration;

use super::incident::{Incident, Kind};
use super::rtt::{Basis, JITTER, RttSamples};
use super::segment::{Party, Side, Spent};
use super::stalls::Moment;
use super::tally::Tally;

/// Writes this far apart are separate messages, and not the parts of one.
const MESSAGES_APART: Duration = Duration::from_millis(1);
/// A TLS alert or a QUIT, which a connection may send after any length of idleness.
pub(super) const CLOSING_MESSAGE_BYTES: u32 = 64;
/// A turn that is this long and has this many segments is a transfer, and not a message.
const STREAM: (Duration, u64) = (Duration::from_secs(1), 10);
pub(super) const UNANSWERED_AFTER: Duration = Duration::from_secs(1);
/// Users notice this, and a delayed ack or a busy CPU costs less.
const SLOW_RESPONSE: Duration = Duration::from_millis(100);

/// Programs give the timeout of a long poll in whole seconds.
const SHORTEST_POLL_S: f32 = 0.95;

/// The slow responses of a connection that each took about the same time, as with a timer.
#[derive(Debug, Default)]
struct EqualWaits {
    count: u16,
    mean_s: f32,
}

impl EqualWaits {
    fn add(&mut self, wait: Duration) {
        let wait_s = wait.as_secs_f32();
        let is_equal = self.count == 0 || (wait_s - self.mean_s).abs() <= self.mean_s / 10.0;
        if wait_s >= SHORTEST_POLL_S && is_equal {
            self.count = self.count.saturating_add(1);
            self.mean_s += (wait_s - self.mean_s) / f32::from(self.count);
        }
    }

    /// Their number and total time, unless they are the exception. A worker may log in first.
    fn as_long_polls(&self, requests: u64) -> Option<(u64, Duration)> {
        let count = u64::from(self.count);
        let total = Duration::try_from_secs_f32(self.mean_s * f32::from(self.count)).ok()?;
        (count >= 2 && count == requests || count >= 3 && count * 2 >= requests)
            .then_some((count, total))
    }
}

/// New data from one side.
#[derive(Debug, Clone, Copy)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate observation")]
pub(super) struct Piece {
    pub(super) from: Side,
    pub(super) at: Duration,
    pub(super) packet: u64,
    pub(super) length: u32,
    /// The party that a gap before this side's next piece is assigned to.
    pub(super) then_waits_for: Party,
    /// It was sent before the other side's latest data had arrived.
    pub(super) crosses: bool,
    /// No earlier packet has acknowledged the other side's latest data.
    pub(super) is_first_ack: bool,
    pub(super) is_handshake: bool,
    /// Nagle's algorithm delayed it, so the program wrote it earlier.
    pub(super) was_held: bool,
}

/// How a connection, or the capture of it, ends.
pub(super) struct Ending {
    pub(super) moment: Moment,
    pub(super) closed_by: Option<Side>,
    /// The server acknowledged all that it was sent.
    pub(super) request_arrived: bool,
    /// How long a side has waited for data, or an ack, that never came.
    pub(super) awaited_data: Option<Duration>,
    /// The server ignored the handshake at first, so the early waits are not the network's.
    pub(super) was_turned_away: bool,
}

#[derive(Debug, Default, Clone, Copy)]
enum Phase {
    /// Before the first request, as while a server greets.
    #[default]
    Opening,
    Asking,
    /// With the server's own time so far.
    Answering(Duration),
}

#[derive(Debug, Default)]
pub(super) struct RequestResponse {
    last: Option<Piece>,
    phase: Phase,
    /// Until this time, the network was recovering from a loss.
    repaired_at: Duration,
    /// At this time, the last turn's data was still arriving.
    delivering_at: Duration,
    turn_began: Duration,
    turn_pieces: u64,
    request_began: Duration,
    /// From the start of the last request to the start of this one, and the client's own part of it.
    cycle: Option<(Duration, Duration)>,
    /// The wait before the last piece. It is subtracted again if that piece is a closing message.
    revocable: Option<(Party, Duration)>,
    spent: Spent,
    /// The part of the client's time in which it had no request under way.
    between_requests: Duration,
    /// The end of the request that is being answered.
    request_end: Option<Piece>,
    /// The server's own time before the first piece of that response, and that piece's packet.
    response_start: (Duration, u64),
    /// The network's time before that piece.
    response_transit: Duration,
    requests: u64,
    /// Kept here until the connection takes them.
    slow_responses: Vec<Incident>,
    equal_waits: EqualWaits,
    last_request_length: u32,
    streamed: Duration,
    /// Pieces that did not wait for their turn.
    overlaps: u64,
    /// Those of them that came before the first response.
    early_overlaps: u64,
}

impl RequestResponse {
    pub(super) fn open(&mut self, at: Duration, rtt: Duration) {
        let piece = Piece {
            from: Side::Client,
            at,
            length: 0,
            then_waits_for: Party::Client,
            crosses: false,
            is_first_ack: false,
            packet: 0,
            is_handshake: false,
            was_held: false,
        };
        if self.last.is_none() {
            (self.last, self.turn_began) = (Some(piece), at);
            self.spent[Party::Network] += rtt;
        }
    }

    /// The capture has missed data, so the turn under way cannot be timed.
    pub(super) fn lose_track(&mut self, tally: &mut Tally) {
        if let Some(last) = self.last.take() {
            self.end_turn(last.at, tally);
        }
        (self.phase, self.cycle, self.revocable, self.turn_pieces) =
            (Phase::Opening, None, None, 0);
    }

    pub(super) fn repaired(&mut self, at: Duration) {
        self.repaired_at = at;
    }

    pub(super) fn still_delivering(&mut self, at: Duration) {
        self.delivering_at = at;
    }

    pub(super) fn window_shut_by(&mut self, receiver: Side) {
        if let Some(last) = self.last.as_mut().filter(|last| last.from != receiver) {
            last.then_waits_for = receiver.into();
        }
    }

    pub(super) fn awaits_response(&self) -> bool {
        matches!(self.phase, Phase::Asking)
    }

    pub(super) fn speaker(&self) -> Option<Side> {
        self.last.map(|last| last.from)
    }

    pub(super) fn has_begun_first_response(&self) -> bool {
        matches!(self.phase, Phase::Answering(_)) && self.requests == 1
    }

    /// The server's pieces since the first request were TLS session tickets, so that request still waits.
    pub(super) fn discard_tickets(&mut self) {
        if let (Phase::Answering(so_far), 1, Some(request)) =
            (self.phase, self.requests, self.request_end)
        {
            self.spent[Party::Server] = self.spent[Party::Server].saturating_sub(so_far);
            self.spent[Party::Network] =
                self.spent[Party::Network].saturating_sub(self.response_transit);
            (self.phase, self.requests, self.last) = (Phase::Asking, 0, Some(request));
        }
    }

    /// Returns how the gap before the piece is divided among the parties. `rtt_samples` belongs to
    /// the piece's sender.
    pub(super) fn add(
        &mut self,
        mut piece: Piece,
        rtt_samples: &mut RttSamples,
        tally: &mut Tally,
    ) -> Spent {
        piece.is_handshake |= self.last.is_some_and(|last| {
            last.is_handshake && last.from == piece.from && last.then_waits_for == Party::Network
        });
        let last = self.last.replace(piece).unwrap_or(Piece { length: 0, ..piece });
        let gap = piece.at.saturating_sub(last.at);
        let changes_turn = last.from != piece.from;
        let (party, network) = if changes_turn {
            let rtt = Self::round_trip(piece, gap, rtt_samples, tally);
            let arrived = (last.at.max(self.repaired_at) + rtt).max(self.delivering_at);
            (piece.from.into(), arrived.saturating_sub(last.at))
        } else {
            (last.then_waits_for, self.repaired_at.saturating_sub(last.at))
        };
        let own = gap.saturating_sub(network);
        let mut waited = Spent::default();
        waited[Party::Network] = gap.min(network);
        waited[party] += own;
        self.spent.add(waited);

        if changes_turn || self.turn_pieces == 0 {
            self.end_turn(last.at, tally);
            (self.turn_began, self.turn_pieces) = (piece.at, 0);
        }
        self.turn_pieces += 1;
        let is_first_response = piece.from == Side::Server && self.awaits_response();
        self.revocable =
            (piece.length <= CLOSING_MESSAGE_BYTES && !is_first_response).then_some((party, own));
        self.note_overlap(piece, last, waited[Side::Client]);
        if is_first_response {
            self.last_request_length = last.length;
            (self.request_end, self.response_start) = (Some(last), (own, piece.packet));
            self.response_transit = waited[Party::Network];
        } else if piece.from == Side::Client && !self.awaits_response() {
            self.between_requests += waited[Side::Client];
        }
        self.advance(piece, waited[piece.from], tally);
        waited
    }

    /// The round trip in the `gap` before a turn. The tally is told what is uncertain about it.
    fn round_trip(
        piece: Piece,
        gap: Duration,
        samples: &mut RttSamples,
        tally: &mut Tally,
    ) -> Duration {
        if !piece.crosses {
            samples.answered(gap);
        }
        let (round_trip, doubts) =
            (samples.until_answer(gap), &mut tally.doubts[piece.from as usize]);
        let (rtt, quickest) = (round_trip.map(|it| it.time).unwrap_or_default(), samples.at_most());
        match round_trip.map(|it| it.basis) {
            None => doubts.unknown_rtt += quickest.unwrap_or_default(),
            Some(Basis::LateAck) => doubts.estimated_turns += 1,
            Some(Basis::Shared) if samples.measured().is_none() => doubts.has_shared_rtt = true,
            _ => {}
        }
        let is_slower = quickest.is_some_and(|it| gap > it * 4 + JITTER) && gap > rtt * 2;
        if let Some(late) = samples.doubt() {
            doubts.late_acks += late.min(gap);
        } else if is_slower
            && piece.is_first_ack
            && !matches!(samples.hop_limit, Some(64 | 128 | 255))
        {
            doubts.unconfirmed += gap.saturating_sub(rtt);
        }
        rtt
    }

    fn note_overlap(&mut self, piece: Piece, last: Piece, pause: Duration) {
        let is_alike = piece.length / 2 <= last.length && last.length / 2 <= piece.length;
        let asks_again = piece.from == Side::Client
            && self.awaits_response()
            && is_alike
            && !piece.was_held
            && pause >= MESSAGES_APART;
        self.overlaps += u64::from(asks_again || piece.crosses);
        self.early_overlaps += u64::from(asks_again && self.requests == 0);
    }

    fn advance(&mut self, piece: Piece, own: Duration, tally: &mut Tally) {
        self.phase = match (self.phase, piece.from) {
            (Phase::Opening, Side::Server) => Phase::Opening,
            (Phase::Opening, Side::Client) if piece.is_handshake => Phase::Opening,
            // Session tickets, which left before the first request came.
            (Phase::Asking, Side::Server) if piece.crosses && self.requests == 0 => Phase::Asking,
            (Phase::Answering(so_far), Side::Server) => Phase::Answering(so_far + own),
            (Phase::Asking, Side::Server) => {
                self.requests += 1;
                self.cycle
                    .take()
                    .into_iter()
                    .for_each(|(cycle, pause)| tally.add_cycle(cycle, pause));
                Phase::Answering(own)
            }
            (Phase::Asking, Side::Client) => {
                if let Some((cycle, pause)) = &mut self.cycle {
                    (*cycle, *pause, self.request_began) =
                        (*cycle + own, *pause + own, self.request_began + own);
                }
                Phase::Asking
            }
            (earlier, Side::Client) => {
                if let Phase::Answering(response) = earlier {
                    self.add_response(piece.at, response, tally);
                    self.cycle = Some((piece.at.saturating_sub(self.request_began), own));
                }
                self.request_began = piece.at;
                Phase::Asking
            }
        };
    }

    fn add_response(&mut self, at: Duration, time: Duration, tally: &mut Tally) {
        tally.add_response(at, time);
        // Only the wait for its start: later data may be pushed unasked, after any pause.
        let (lasted, packet) = self.response_start;
        if let Some(request) = self.request_end.filter(|_| lasted >= SLOW_RESPONSE) {
            tally.slow_responses.record(lasted);
            self.equal_waits.add(lasted);
            let packets = vec![request.packet, packet];
            self.slow_responses.push(Incident::new(
                Kind::SlowResponse,
                packets,
                request.at,
                lasted,
            ));
        }
    }

    pub(super) fn take_slow_responses(&mut self) -> impl Iterator<Item = Incident> + use<> {
        std::mem::take(&mut self.slow_responses).into_iter()
    }

    fn end_turn(&mut self, at: Duration, tally: &mut Tally) {
        tally.longest_turn_pieces = tally.longest_turn_pieces.max(self.turn_pieces);
        let lasted = at.saturating_sub(self.turn_began);
        if lasted >= STREAM.0 && self.turn_pieces >= STREAM.1 {
            self.streamed += lasted;
        }
    }

    /// The wait before a closing message and its FIN is idle time, so it counts for no party.
    pub(super) fn close(&mut self, by: Side, at: Duration) {
        let is_closing_message = self
            .last
            .is_some_and(|last| last.from == by && at.saturating_sub(last.at) < MESSAGES_APART);
        if let Some((party, wait)) =
            self.revocable.take().filter(|(_, wait)| is_closing_message && *wait >= STREAM.0)
        {
            self.spent[party] = self.spent[party].saturating_sub(wait);
            if let (Phase::Answering(response), Party::Server) = (&mut self.phase, party) {
                *response = response.saturating_sub(wait);
            }
        }
    }

    /// Gives the last request, if it got no response.
    pub(super) fn finish(&mut self, ending: &Ending, tally: &mut Tally) -> Option<Incident> {
        let last = self.last?;
        self.end_turn(last.at, tally);
        if ending.was_turned_away {
            self.spent[Party::Network] = Duration::ZERO;
        }
        let unanswered = self.unanswered(last, ending, tally);
        self.spent[Party::Server] +=
            unanswered.as_ref().map(|incident| incident.lasted).unwrap_or_default();
        self.spent[Party::Network] += ending.awaited_data.unwrap_or_default();
        if let (Phase::Answering(response), None) = (self.phase, ending.awaited_data) {
            self.add_response(last.at, response, tally);
        }
        if let Some((count, time)) = self.equal_waits.as_long_polls(self.requests) {
            tally.long_polls =
                (tally.long_polls.0 + count, tally.long_polls.1.saturating_add(time));
        }
        tally.add_connection(self.spent, self.streamed);
        tally.between_requests += self.between_requests.min(self.spent[Party::Client]);
        // At a steady rate, pipelined requests and responses alternate like any others, so only the
        // start of the connection shows the pipelining. A TLS handshake overlaps twice.
        let is_pipelined = self.overlaps >= 3 && self.overlaps * 5 >= self.requests
            || self.early_overlaps > 0 && self.requests >= 10;
        tally.pipelined_requests += if is_pipelined { self.requests } else { 0 };
        unanswered
    }

    fn unanswered(&self, last: Piece, ending: &Ending, tally: &mut Tally) -> Option<Incident> {
        // A closing message such as QUIT is not a request, because it needs no answer.
        let is_request = last.length > CLOSING_MESSAGE_BYTES
            || last.length.abs_diff(self.last_request_length) <= last.length / 4;
        let was_cut_off = is_request && ending.closed_by == Some(Side::Server);
        let lasted = ending.moment.at.saturating_sub(last.at);
        // A client that waits a second and then closes wanted an answer, however short its message
        // was.
        let was_awaited = lasted >= UNANSWERED_AFTER
            && (is_request || ending.closed_by == Some(Side::Client) && self.requests > 0);
        let is_open = self.awaits_response()
            && ending.request_arrived
            && self.turn_pieces < STREAM.1
            && ending.awaited_data.is_none();
        // A capture ends with its last packet, so a hang may be far longer than it shows.
        tally.still_waiting +=
            u64::from(is_open && is_request && ending.closed_by.is_none() && !was_awaited);
        (is_open && (was_cut_off || was_awaited)).then(|| {
            let packets = [last.packet].into_iter().chain(ending.moment.packet).collect();
            Incident::new(Kind::Unanswered(ending.closed_by), packets, last.at, lasted)
        })
    }
}
