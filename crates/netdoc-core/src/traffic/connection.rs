//! One connection, packet by packet.

use std::net::SocketAddr;
use std::time::Duration;

use super::end::End;
use super::incident::{Incident, Kind, Trail};
use super::segment::{Party, Segment, Side};
use super::sequence::Sent;
use super::stalls::Moment;
use super::tally::Tally;
use super::timeline::{Slice, Timeline};
use super::turns::{Piece, Turns};
use crate::units::show;

/// From here on a connection has a throughput worth following.
const BULK_BYTES: u64 = 256 << 10;
/// A reset after this much quiet is some timeout's work.
const LONG_IDLE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) client: SocketAddr,
    /// Its place among the tallies.
    pub(super) service: usize,
    pub(super) last_at: Duration,
    ends: [End; 2],
    turns: Turns,
    is_established: bool,
    is_reset: bool,
    closed_at: Option<Duration>,
    bytes: u64,
    last_sender: Side,
    resends: Trail,
    timeline: Option<Box<Timeline>>,
}

/// The sender, and its peer.
fn pair([client, server]: &mut [End; 2], from: Side) -> (&mut End, &mut End) {
    if from == Side::Client { (client, server) } else { (server, client) }
}

impl Connection {
    pub(super) fn new(client: SocketAddr, service: usize, at: Duration) -> Self {
        Self {
            client,
            service,
            last_at: at,
            ends: Default::default(),
            turns: Turns::default(),
            is_established: false,
            is_reset: false,
            closed_at: None,
            bytes: 0,
            last_sender: Side::Client,
            resends: Trail::default(),
            timeline: None,
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.is_reset || self.ends.iter().all(End::has_finished)
    }

    /// Whether this SYN begins another connection between the same ports.
    pub(super) fn is_replaced_by(&self, syn: &Segment) -> bool {
        let sender = &self.ends[self.side_of(syn) as usize];
        sender.opening.map_or(sender.sent.is_seen(), |(seq, _)| seq != syn.seq)
    }

    fn side_of(&self, segment: &Segment) -> Side {
        if segment.source == self.client { Side::Client } else { Side::Server }
    }

    fn rtt(&self) -> Option<Duration> {
        self.ends.iter().map(|end| end.reach.estimate()).sum()
    }

    fn note(&self, tally: &mut Tally, incidents: impl IntoIterator<Item = Incident>) {
        for incident in incidents {
            tally.note(self.client, incident);
        }
    }

    /// False if it is a copy of a packet that was seen before.
    pub(super) fn add(&mut self, segment: &Segment, tally: &mut Tally) -> bool {
        let from = self.side_of(segment);
        let (sender, peer) = pair(&mut self.ends, from);
        let is_news = || {
            sender.sent.widen(segment.seq) + segment.span() > sender.sent.next()
                && segment.span() > 0
                || segment.has(Segment::ACK)
                    && peer.sent.is_seen()
                    && peer.sent.widen(segment.ack) > peer.sent.acked()
        };
        if sender.copies.is_copy(segment, is_news) {
            return false;
        }
        tally.packets += 1;
        if segment.has(Segment::RST) {
            self.reset(from, segment, tally);
        } else {
            sender.reach.hop_limit = Some(segment.hop_limit);
            if segment.has(Segment::ACK) {
                self.acknowledge(from, segment, tally);
            }
            self.send(from, segment, tally);
        }
        self.last_at = segment.at;
        true
    }

    fn acknowledge(&mut self, from: Side, segment: &Segment, tally: &mut Tally) {
        let (acker, sender) = pair(&mut self.ends, from);
        let unseen_before = sender.sent.unseen_bytes;
        let (advance, now) = (sender.sent.acknowledge(segment.ack), Moment::from(segment));
        if sender.sent.unseen_bytes > unseen_before {
            self.turns.lose_track(tally);
            acker.reach.stop_timing();
        }
        if advance < 0 && sender.sent.is_seen() {
            return;
        }
        tally.needless_resends += u64::from(segment.reports_duplicate());
        let is_repeat = (acker.window.replace(segment.window) == Some(segment.window)
            || segment.options.sack_end.is_some())
            && !segment.reports_duplicate();
        let window = if segment.window == 0 && !segment.has(Segment::SYN | Segment::FIN) {
            sender.stalls.window_shuts(segment);
            self.turns.window_shut_by(from);
            None
        } else {
            sender.stalls.window_opens(from.other(), now)
        };
        if advance > 0 {
            acker.reach.acknowledged(segment, sender.sent.acked(), advance);
            let to_acker = acker.reach.estimate().unwrap_or_default();
            if sender.sent.in_flight() == 0 {
                sender.stalls.all_acknowledged(segment, to_acker);
            } else if !sender.has_sent_fin {
                self.turns.still_delivering(segment.at);
            }
            let rtt = to_acker + sender.reach.estimate().unwrap_or_default();
            let ended = [
                sender.stalls.end_duplicate_acks(from.other(), now, rtt),
                sender.stalls.end_resends(from.other(), now),
            ];
            self.note(tally, ended.into_iter().flatten());
            if from == Side::Client && !self.is_established && self.ends[1].opening.is_some() {
                self.establish(segment, tally);
            }
        } else if advance == 0
            && is_repeat
            && segment.span() == 0
            && segment.window > 0
            && sender.sent.in_flight() > 0
        {
            sender.stalls.duplicate_ack(segment);
            self.in_slice(segment, tally, |slice| slice.duplicate_acks += 1);
        }
        self.note(tally, window);
    }

    fn establish(&mut self, ack: &Segment, tally: &mut Tally) {
        self.is_established = true;
        self.turns.open(ack.at, self.rtt().unwrap_or_default());
        self.note(tally, self.handshake_retries(ack.into()));
    }

    fn handshake_retries(&self, now: Moment) -> Option<Incident> {
        let [syns, answers] = self.ends.each_ref().map(|end| &end.syns);
        let (kind, trail) = match (syns.count, answers.count) {
            (_, 2..) => (Kind::SynAckResent, answers),
            (2.., 0) if !self.is_established => (Kind::NeverAnswered, syns),
            (2.., _) => (Kind::SynResent, syns),
            _ => return None,
        };
        Some(trail.incident(kind, now.at, now.packet))
    }

    fn send(&mut self, from: Side, segment: &Segment, tally: &mut Tally) {
        let rtt = self.rtt().filter(|rtt| !rtt.is_zero());
        let (sender, peer) = pair(&mut self.ends, from);
        let sent = sender.sent.send(segment, sender.stalls.window_is_shut(), rtt);
        let start = sender.sent.widen(segment.seq);
        let end = start + segment.span();
        if sent == Sent::Nothing {
            if start > sender.sent.next() {
                sender.stalls.ack_ahead_of_data(segment);
            }
            return;
        }
        tally.data_segments += 1;
        tally.retransmits += u64::from(sent == Sent::Resent);
        tally.reordered += u64::from(sent == Sent::Late);
        if segment.has(Segment::SYN) {
            sender.opening = Some((segment.seq, segment.options));
            sender.syns.add(segment);
            return peer.reach.time(segment, start + 1);
        }
        let fin = segment.has(Segment::FIN).then(|| {
            let is_first = !std::mem::replace(&mut sender.has_sent_fin, true);
            sender.stalls.fin(from, segment, is_first)
        });
        if sent == Sent::New {
            peer.reach.time(segment, end);
            if segment.length > 0 {
                self.new_data(from, segment, tally);
            }
        } else {
            self.repair(from, segment, sent, tally);
        }
        if segment.has(Segment::FIN) && self.closed_at.is_none() {
            self.closed_at = Some(segment.at);
            self.turns.close(from, segment.at);
        }
        self.note(tally, fin.flatten());
    }

    fn repair(&mut self, from: Side, segment: &Segment, sent: Sent, tally: &mut Tally) {
        let rtt = self.rtt().unwrap_or_default();
        let (sender, peer) = pair(&mut self.ends, from);
        let start = sender.sent.widen(segment.seq);
        peer.reach.stop_timing();
        if start + segment.span() > sender.sent.acked() && !sender.stalls.window_is_shut() {
            self.turns.repaired(segment.at);
        }
        if (start..start + segment.span()).contains(&sender.sent.acked()) && peer.sent.is_seen() {
            let ignored = sender.stalls.end_duplicate_acks(from, segment.into(), rtt);
            sender.stalls.oldest_resent(segment);
            self.note(tally, ignored);
        }
        let bytes = if sent == Sent::Late { segment.length.into() } else { 0 };
        tally.bytes[from as usize] += bytes;
        if sent == Sent::Resent {
            self.resends.add(segment);
            tally.data_resends += 1;
        }
        self.in_slice(segment, tally, |slice| {
            slice.bytes += bytes;
            slice.resent += u64::from(sent == Sent::Resent);
        });
    }

    fn new_data(&mut self, from: Side, segment: &Segment, tally: &mut Tally) {
        let (sender, peer) = pair(&mut self.ends, from);
        let is_full = sender.is_full(peer, segment);
        let then_waits_for = match (sender.has_filled_window_of(peer), is_full) {
            (true, _) => from.other().into(),
            (_, true) => Party::Network,
            _ => from.into(),
        };
        let ran_dry = then_waits_for == from.into() && sender.is_short(peer, segment);
        let to_sender = sender.reach.estimate().unwrap_or_default();
        let nagle = sender
            .stalls
            .new_data(from, segment, ran_dry, to_sender)
            .filter(|_| self.turns.speaker() == Some(from));
        let crosses = peer.has_data_in_flight();
        let piece = Piece { from, at: segment.at, length: segment.length, then_waits_for, crosses };
        let waited = self.turns.add(piece, &mut sender.reach, tally);
        self.note(tally, nagle);

        let bytes = u64::from(segment.length);
        tally.bytes[from as usize] += bytes;
        (self.bytes, self.last_sender) = (self.bytes + bytes, from);
        if self.bytes >= BULK_BYTES && self.timeline.is_none() {
            self.timeline = Some(Box::new(Timeline::new(segment.at)));
        }
        self.in_slice(segment, tally, |slice| {
            slice.bytes += bytes;
            slice.spent.add(waited);
        });
    }

    fn in_slice(&mut self, segment: &Segment, tally: &mut Tally, count: impl Fn(&mut Slice)) {
        for timeline in [&mut tally.timeline].into_iter().chain(self.timeline.as_deref_mut()) {
            let slice = timeline.at(segment.at);
            slice.first_packet.get_or_insert(segment.number);
            count(slice);
        }
    }

    fn reset(&mut self, from: Side, segment: &Segment, tally: &mut Tally) {
        if self.is_over() {
            return;
        }
        self.is_reset = true;
        self.closed_at.get_or_insert(segment.at);
        let [client, server] = &self.ends;
        let unacknowledged = self.ends.iter().any(End::has_data_in_flight);
        let is_closing = client.has_sent_fin || server.has_sent_fin;
        let kind = match from {
            Side::Server if client.opening.is_some() && server.opening.is_none() => Kind::Refused,
            _ if !is_closing
                && (unacknowledged || self.turns.awaits_response())
                && self.bytes > 0 =>
            {
                Kind::Reset(from)
            }
            _ => Kind::IdleReset(from),
        };
        let quiet = segment.at.saturating_sub(self.last_at);
        let usual = self.ends[from as usize]
            .reach
            .hop_limit
            .filter(|usual| usual.abs_diff(segment.hop_limit) > 1);
        let detail = match usual {
            Some(usual) => Some(format!(
                "its TTL is {}, not the {}'s {usual}, so a device between them may have sent it",
                segment.hop_limit,
                from.name()
            )),
            None => {
                (quiet >= LONG_IDLE).then(|| format!("after {} of quiet", show::duration(quiet)))
            }
        };
        self.note(
            tally,
            Some(Incident { kind, packets: vec![segment.number], lasted: Duration::ZERO, detail }),
        );
    }

    /// `capture_at` is how far the capture has come.
    pub(super) fn finish(&mut self, capture_at: Duration, tally: &mut Tally) {
        let now =
            Moment { at: if self.is_over() { self.last_at } else { capture_at }, packet: None };
        let rtt = self.rtt().unwrap_or_default();
        for side in [Side::Client, Side::Server] {
            let End { stalls, reach, sent, .. } = &mut self.ends[side as usize];
            reach
                .estimate()
                .into_iter()
                .for_each(|rtt| tally.round_trips[side as usize].record(rtt));
            tally.unseen_bytes += sent.unseen_bytes;
            let open = [
                stalls.end_duplicate_acks(side, now, rtt),
                stalls.end_resends(side, now),
                stalls.window_opens(side, now),
            ];
            self.note(tally, open.into_iter().flatten());
        }
        if !self.is_established && !self.is_reset {
            self.note(tally, self.handshake_retries(now));
        }
        let [client, server] = &self.ends;
        tally.connections += 1;
        tally.met_midway += u64::from(client.opening.is_none() && server.opening.is_none());
        tally.one_sided +=
            u64::from(self.bytes > 0 && !(client.sent.is_seen() && server.sent.is_seen()));
        tally.behind_proxy += u64::from(server.reach.is_behind_proxy());
        self.turns.finish(
            self.closed_at.unwrap_or(now.at),
            server.sent.is_seen() && !client.has_data_in_flight(),
            tally,
        );
        if self.resends.count > 0 {
            let detail = Some(format!("{} resent", show::plural(self.resends.count, "segment")));
            self.note(
                tally,
                Some(Incident { detail, ..self.resends.incident(Kind::Loss, self.last_at, None) }),
            );
        }
        let fall = self.timeline.as_ref().and_then(|timeline| timeline.fall());
        self.note(tally, fall.map(|fall| fall.incident(self.last_sender, tally.timeline.start)));
    }
}
