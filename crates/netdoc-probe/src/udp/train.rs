//! Sends a series (train) of probes to one port, and measures loss, reordering and jitter. If
//! netdoc listens there, each direction is counted separately.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use netdoc_core::util::durations::{Durations, Spread};
use netdoc_linux::poll;
use netdoc_linux::signals::Cancel;
use netdoc_linux::{Context, datagram, sockopts};

use super::reply_source::{ReplySource, SourceCounts};
use super::wire::{Kind, Message, Tally};
use super::{Answer, Config, PortReport, Progress, Service, State, scan};
use crate::clock::{Arrival, Clock};
use crate::{Error, Failure, failure};

/// The least wait for late replies and duplicates after the last probe.
const LATE_REPLY_WAIT: Duration = Duration::from_millis(200);
/// After a longer pause, as of a stopped process, the missed probes are not sent in one burst.
const LONGEST_CATCH_UP: Duration = Duration::from_millis(10);
/// The last replies may be lost, so the listener is asked what it got. At 50% loss each way, one run in 300 fails.
const TALLY_TRIES: u32 = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Train {
    pub count: u32,
    pub interval: Duration,
}

impl Train {
    /// When the probe after the one that was `due` and is sent `now` should go.
    fn next_due(self, due: Duration, now: Duration) -> Duration {
        let was_paused = now.saturating_sub(due) > LONGEST_CATCH_UP;
        if was_paused { now } else { due }.saturating_add(self.interval)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Directions {
    /// Distinct probes that reached the listener.
    pub arrived: u32,
    pub forward_duplicates: u32,
    pub forward_reordered: u32,
    pub return_duplicates: u32,
    pub return_reordered: u32,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct TrainResult {
    pub sent: u32,
    pub received: u32,
    /// Replies that were dropped because our own socket was full. They are not loss on the path.
    pub unread: u32,
    /// None if the replies carry no number, as a real service's do not.
    pub duplicates: Option<u32>,
    pub reordered: Option<u32>,
    pub rtts: Option<Spread>,
    pub directions: Option<Directions>,
    /// The first failure, if the port closed or the path was blocked during the train.
    pub failure: Option<Failure>,
}

/// The counts of a train. They use no socket and no clock.
#[derive(Default)]
struct TrainCounts {
    /// When each probe was sent, and whether it has been answered.
    probes: Vec<(Duration, bool)>,
    received: u32,
    duplicates: u32,
    reordered: u32,
    highest_seq: u32,
    rtts: Durations,
    largest_rtt: Duration,
    /// The listener numbers its replies by arrival.
    ordinals: HashSet<u32>,
    return_duplicates: u32,
    return_reordered: u32,
    latest: Option<Tally>,
    failure: Option<Failure>,
    sources: SourceCounts,
    is_forgotten: bool,
    is_final: bool,
}

impl TrainCounts {
    /// A reply that a client would discard does not count as received.
    fn add_reply(
        &mut self,
        (from, source): (SocketAddr, ReplySource),
        ours: Option<Message>,
        arrival: Arrival,
    ) {
        let (received_before, is_wrong) = (self.received, source == ReplySource::Wrong);
        match ours {
            _ if is_wrong => {}
            Some(message) => self.take(message, arrival),
            None => self.received = self.sent().min(self.received + 1),
        }
        if is_wrong || self.received > received_before {
            self.sources.add(from, source);
        }
    }

    fn sent(&self) -> u32 {
        self.probes.len().try_into().unwrap_or(u32::MAX)
    }

    fn take(&mut self, message: Message, arrival: Arrival) {
        let is_tally = message.seq == u32::MAX;
        if message.kind == Kind::Reply {
            let (tally, before) = (message.tally, self.latest.unwrap_or(message.tally));
            self.is_forgotten |= tally.epoch != before.epoch;
            self.is_final |= is_tally;
            if tally.arrivals >= before.arrivals {
                self.latest = Some(tally);
            }
            if !is_tally && self.ordinals.len() <= 4 * self.probes.len() {
                let is_new = self.ordinals.insert(tally.arrivals);
                self.return_duplicates += u32::from(!is_new);
                self.return_reordered += u32::from(is_new && tally.arrivals < before.arrivals);
            }
        }
        let Some((sent, answered)) = self.probes.get_mut(message.seq as usize) else { return };
        if std::mem::replace(answered, true) {
            self.duplicates = self.duplicates.saturating_add(1);
            return;
        }
        self.received += 1;
        self.reordered += u32::from(message.seq < self.highest_seq);
        self.highest_seq = self.highest_seq.max(message.seq);
        let rtt = arrival.since(*sent);
        self.largest_rtt = self.largest_rtt.max(rtt);
        self.rtts.record(rtt);
    }

    fn result(&self, is_numbered: bool) -> TrainResult {
        let is_whole = !self.is_forgotten && (self.is_final || self.received == self.sent());
        let directions = self.latest.filter(|_| is_whole).map(|tally| Directions {
            arrived: tally.distinct.clamp(self.received, self.sent()),
            forward_duplicates: tally.arrivals.saturating_sub(tally.distinct),
            forward_reordered: tally.reordered,
            return_duplicates: self.return_duplicates,
            return_reordered: self.return_reordered,
        });
        TrainResult {
            sent: self.sent(),
            received: self.received,
            unread: 0,
            duplicates: is_numbered.then_some(self.duplicates),
            reordered: is_numbered.then_some(self.reordered),
            rtts: self.rtts.spread(),
            directions,
            failure: self.failure.clone(),
        }
    }
}

/// None for a datagram that is no reply to this train.
fn read_reply(
    (to, from): (SocketAddr, SocketAddr),
    ours: Option<Message>,
    bytes: &[u8],
    config: &Config,
) -> Option<(ReplySource, Answer)> {
    let (service, reply_summary) = scan::describe(ours, config.service(to.port()), bytes);
    let is_reply = ours.is_some()
        || Message::decode(bytes).is_none() && (service.is_some() || config.may_be_reply(to, from));
    let reply = Answer::Reply { from, service, reply_summary, rtt: None };
    is_reply.then_some((ReplySource::of(to, from, service), reply))
}

pub(super) fn run(
    report: &mut PortReport,
    train: Train,
    config: &Config,
    cancel: &Cancel,
    progress: &mut impl FnMut(Progress),
) -> Result<(), Error> {
    let (to, session, clock) = (report.to, fastrand::u64(..), Clock::start());
    let socket = config.open(to)?;
    let (first_rtt, answers_requests) = match &report.answer {
        Answer::Reply { rtt, service, .. } => {
            (rtt.unwrap_or_default(), *service != Some(Service::Netdoc))
        }
        _ => (Duration::ZERO, false),
    };
    let request = |attempt| config.request(to.port(), attempt).filter(|_| answers_requests);
    let mut is_numbered = request(0).is_none();
    let mut counts = TrainCounts { largest_rtt: first_rtt, ..TrainCounts::default() };
    let mut buffer = vec![0; 1 << 16];
    let mut listen_until = |until: Duration, counts: &mut TrainCounts| -> Result<(), Error> {
        loop {
            while let Some(received) =
                datagram::receive(&socket, &mut buffer).doing("read from the UDP socket")?
            {
                counts.failure =
                    counts.failure.take().or_else(|| failure::of_queued(&received.error?));
                let (Some(from), None) = (received.address, received.error) else { continue };
                let bytes = &buffer[..received.length.min(buffer.len())];
                let ours = Message::decode(bytes).filter(|message| message.session == session);
                let Some((source, reply)) = read_reply((to, from), ours, bytes, config) else {
                    continue;
                };
                let (state, is_wrong) = (report.state(), source == ReplySource::Wrong);
                if state == State::NoAnswer || state == State::OtherAddress && !is_wrong {
                    report.answer = reply;
                }
                is_numbered &= ours.is_some();
                counts.add_reply((from, source), ours, clock.arrival(received.stamped));
            }
            match until.checked_sub(clock.now()) {
                Some(left) if !counts.is_final => {
                    poll::any_of([socket.as_fd()], Some(left.min(LATE_REPLY_WAIT)));
                }
                _ => return Ok(()),
            }
            if cancel.is_requested() && until > clock.now() + LATE_REPLY_WAIT {
                return Ok(());
            }
        }
    };

    let mut due = Duration::ZERO;
    for seq in 0..train.count {
        listen_until(due, &mut counts)?;
        due = train.next_due(due, clock.now());
        if cancel.is_requested() {
            break;
        }
        let bytes = request(seq).unwrap_or_else(|| {
            Message::asking(Kind::Probe, session, seq).encode(config.probe_bytes)
        });
        counts.probes.push((clock.now(), false));
        // A probe that this host refuses to send counts as lost in the forward direction.
        if let Err(errno) = datagram::send(&socket, &bytes, to) {
            counts.failure.get_or_insert(failure::of_send(errno));
        }
        if seq > 0
            && seq.is_multiple_of(train.count.div_ceil(10))
            && clock.now() > Duration::from_secs(1)
        {
            progress(Progress::Train { port: to.port(), sent: seq });
        }
    }
    let last_sent = clock.now();
    // A late reply must not count as lost, so the wait grows with the round-trip time, and is
    // longer while a reply is missing.
    loop {
        let is_missing = counts.received < counts.sent() && !cancel.is_requested();
        let least =
            if is_missing { config.timeout.min(LATE_REPLY_WAIT * 5) } else { LATE_REPLY_WAIT };
        let end = last_sent + least.max(counts.largest_rtt * 2);
        if clock.now() >= end {
            break;
        }
        listen_until(end.min(clock.now() + LATE_REPLY_WAIT), &mut counts)?;
    }
    for _ in 0..TALLY_TRIES {
        if counts.latest.is_some() && !counts.is_final && counts.received < counts.sent() {
            datagram::send(
                &socket,
                &Message::asking(Kind::AskTally, session, u32::MAX).encode(0),
                to,
            )
            .ok();
            listen_until(
                clock.now() + (LATE_REPLY_WAIT / 4).max(counts.largest_rtt / 4),
                &mut counts,
            )?;
        }
    }
    let result = counts.result(is_numbered);
    let replied = result.directions.map_or(result.sent, |ways| ways.arrived);
    let unread = sockopts::drops(&socket).unwrap_or(0).min(replied - result.received);
    report.other_source = counts.sources.other(result.sent).or(report.other_source);
    report.train = Some(TrainResult { unread, ..result });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::listen::Sessions;
    use super::*;

    /// The probes that arrive, in their order; then the replies that arrive, by their place among those sent.
    fn travel(count: usize, there: &[u32], back: &[usize]) -> TrainResult {
        let (mut listener, mut counts) = (
            Sessions::default(),
            TrainCounts { probes: vec![(Duration::ZERO, false); count], ..TrainCounts::default() },
        );
        let mut ask = |kind, seq| listener.answer(Message::asking(kind, 1, seq)).unwrap();
        let replies: Vec<Message> = there.iter().map(|&seq| ask(Kind::Probe, seq)).collect();
        for message in
            back.iter().map(|&place| replies[place]).chain([ask(Kind::AskTally, u32::MAX)])
        {
            counts.take(message, Arrival { read: LATE_REPLY_WAIT, waited: Duration::ZERO });
        }
        counts.result(true)
    }

    #[test]
    fn a_train_keeps_its_schedule_but_does_not_catch_up_after_a_pause() {
        let (train, ms) =
            (Train { count: 100, interval: Duration::from_millis(5) }, Duration::from_millis);
        assert_eq!(
            [train.next_due(ms(50), ms(52)), train.next_due(ms(50), ms(900))],
            [ms(55), ms(905)]
        );
    }

    #[test]
    fn loss_at_the_end_is_put_on_the_right_direction() {
        let result = travel(10, &[0, 1, 2, 3, 4, 5, 6, 7], &[0, 1, 2, 3, 4]);
        assert_eq!((result.sent, result.directions.unwrap().arrived, result.received), (10, 8, 5));
    }

    #[test]
    fn duplicates_and_reordering_are_told_apart_by_direction() {
        let counts = |result: TrainResult| {
            let ways = result.directions.unwrap();
            [
                ways.forward_duplicates,
                ways.forward_reordered,
                ways.return_duplicates,
                ways.return_reordered,
            ]
        };
        assert_eq!(counts(travel(4, &[0, 2, 1, 1, 3], &[0, 1, 2, 3, 4])), [1, 1, 0, 0]);
        assert_eq!(counts(travel(4, &[0, 1, 2, 3], &[0, 2, 1, 1, 3])), [0, 0, 1, 1]);
    }
}
