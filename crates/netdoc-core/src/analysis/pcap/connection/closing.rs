//! How a connection ends: unanswered, with a reset, or with data or a response still outstanding when the
//! connection or the capture ends.

use std::time::Duration;

use super::Connection;
use super::reset::hops;
use crate::analysis::pcap::end::{End, SMALL_SEGMENT};
use crate::analysis::pcap::incident::{Facts, Incident, Kind, Origin};
use crate::analysis::pcap::request_response::Ending;
use crate::analysis::pcap::segment::Side;
use crate::analysis::pcap::stalls::Moment;
use crate::analysis::pcap::tally::Tally;
use crate::util::units::show;

/// Several retransmission timeouts. A lost segment should have arrived by then.
const OVERDUE: Duration = Duration::from_secs(1);
/// Longer than two resends in a row take.
const SILENT_FOR: Duration = Duration::from_millis(800);
/// A SYN is overdue after this long, and three times as long as the service's slowest handshake.
const SYN_OVERDUE: Duration = Duration::from_millis(200);

/// A device on the path may have forgotten a connection that was idle for this long.
const LONG_IDLE: Duration = Duration::from_secs(2);
/// A transfer that goes on for this long without loss has found the speed of its path.
const SETTLED_FOR: Duration = Duration::from_secs(1);

/// Adds what tells an idle timeout from an MTU black hole.
fn with_circumstances(mut silence: Incident, idle: Duration, in_flight: i64) -> Incident {
    let (follows_idle_time, is_small) = (idle >= LONG_IDLE, in_flight <= SMALL_SEGMENT.into());
    if follows_idle_time {
        let words = format!("the connection had been idle for {}", show::duration(idle));
        silence.detail = silence.detail.map(|detail| format!("{words}, and then {detail}"));
    }
    Incident { facts: Some(Facts::Silence { follows_idle_time, is_small }), ..silence }
}

fn syn_overdue_after(tally: &Tally) -> Duration {
    match tally.slowest_handshake {
        Duration::ZERO => OVERDUE,
        slowest => (slowest * 3).clamp(SYN_OVERDUE, OVERDUE),
    }
}

impl Connection {
    /// A client that gives up within a second sends only one SYN.
    fn unanswered_syns(&self, capture_at: Duration, tally: &mut Tally) -> Option<Incident> {
        let syns = &self.ends[Side::Client as usize].syns;
        if syns.count == 1 && capture_at < syns.began + syn_overdue_after(tally) {
            return None;
        }
        tally.single_syns += u64::from(syns.count == 1);
        Some(syns.incident(Kind::NeverAnswered, syns.latest, None))
    }

    /// A client that has given up answers the SYN-ACK with a reset.
    fn answered_too_late(&self, tally: &Tally) -> Option<Incident> {
        let [syns, answers] = self.ends.each_ref().map(|end| &end.syns);
        let (reset, waited) = (self.reset.as_ref()?, answers.began.saturating_sub(syns.began));
        (syns.count > 0 && waited >= syn_overdue_after(tally)).then(|| {
            syns.incident(Kind::NeverAnswered, syns.latest, reset.moment.packet).detail(format!(
                "a SYN-ACK came only after {}, when the client had given up",
                show::duration(waited)
            ))
        })
    }

    fn handshake_failure(&self, capture_at: Duration, tally: &mut Tally) -> Option<Incident> {
        if self.is_established || self.reset.as_ref().is_some_and(|it| it.from == Side::Server) {
            None
        } else if self.is_unanswered() && self.old_connections_ack.is_none() {
            self.rejection_incident().or_else(|| self.unanswered_syns(capture_at, tally))
        } else {
            let last = Moment { at: self.last_at, packet: None };
            self.answered_too_late(tally).or_else(|| self.handshake_retries(last))
        }
    }

    fn idle_close_race(&self, tally: &Tally) -> Option<Incident> {
        let [client, server] = &self.ends;
        let reset = self.reset.as_ref().filter(|reset| reset.from == Side::Server);
        let is_acknowledged = !client.has_data_in_flight();
        let to_server = server.rtt_samples.current();
        let is_by_device =
            reset.is_some_and(|it| it.origin() == Origin::Device) && !server.has_sent_fin;
        self.close_race
            .incident(reset.map(|it| it.moment), is_acknowledged, tally.idle_timeout, to_server)
            .filter(|_| !is_by_device)
    }

    /// Notes the stalls that never ended, and returns how long a silent peer was waited for.
    /// `is_explained` if another incident tells why data got no ACK.
    fn finish_ends(
        &mut self,
        now: Moment,
        is_explained: bool,
        tally: &mut Tally,
    ) -> Option<Duration> {
        let (rtt, mut silence) = (self.current_rtt(), None);
        for side in [Side::Client, Side::Server] {
            let silent_peer = self.silent_peer(side, rtt);
            silence = silence.or(silent_peer.as_ref().map(|incident| incident.lasted));
            let idle = self.ends[side as usize].idle_before_silence();
            let End { stalls, rtt_samples, sent, repeated_fins, transfer, .. } =
                &mut self.ends[side as usize];
            if let Some(rtt) = rtt_samples.estimate() {
                tally.round_trips[side as usize].record(rtt);
            }
            tally.unseen_bytes += sent.unseen_bytes;
            let open = [
                stalls.end_duplicate_acks(side, now, rtt).filter(|_| !is_explained),
                stalls
                    .end_resends(side, now)
                    .or(silent_peer)
                    .filter(|_| !is_explained)
                    .map(|it| with_circumstances(it, idle, sent.in_flight())),
                stalls.window_opens(side, now),
                transfer.as_ref().and_then(|transfer| transfer.steady_limit(side)),
                repeated_fins
                    .as_ref()
                    .map(|fins| fins.incident(Kind::FinRepeated(side), fins.latest, None)),
            ];
            for incident in open.into_iter().flatten() {
                tally.note(self.client, incident);
            }
        }
        silence.filter(|_| self.reset.is_none())
    }

    fn missing_data(&self, end: Moment) -> Option<Incident> {
        [Side::Client, Side::Server].into_iter().find_map(|side| {
            let (bytes, packet, since) = self.ends[side as usize].sent.awaited_hole()?;
            let lasted = end.at.saturating_sub(since);
            (lasted >= OVERDUE && self.ends[side.other() as usize].sent.is_seen()).then(|| {
                let packets = [packet].into_iter().chain(end.packet).collect();
                Incident::new(Kind::NeverArrived(side), packets, since, lasted)
                    .detail(format!("{} of earlier data never arrived", show::bytes(bytes)))
            })
        })
    }

    /// A side that sent packets earlier, and then acknowledged none of the last few.
    fn silent_peer(&self, sender: Side, rtt: Duration) -> Option<Incident> {
        let (asked, peer) =
            (&self.ends[sender as usize].since_peer_was_heard, &self.ends[sender.other() as usize]);
        let end = &self.ends[sender as usize];
        let is_silence = asked.count >= 2
            && end.has_asked_again
            && (!end.has_sent_fin || end.has_data_in_flight())
            && self.last_at.saturating_sub(asked.began) >= SILENT_FOR + 2 * rtt
            && peer.sent.is_seen()
            && self.is_established_or_midway();
        is_silence.then(|| {
            asked.incident(Kind::NotAcking(sender.other()), self.last_at, None).detail(format!(
                "the {} sent nothing more, although {} needed an ACK",
                sender.other().name(),
                show::plural(asked.count, "packet")
            ))
        })
    }

    /// Slow start speeds up until a queue overflows, so one early burst of loss is no fault.
    fn lost_only_in_slow_start(&self) -> bool {
        let burst = self.resends.latest.saturating_sub(self.resends.began);
        self.timeline.as_ref().is_some_and(|timeline| {
            let (bytes, lasted) = timeline.after(self.resends.latest);
            bytes >= self.bytes / 3 * 2 && lasted >= SETTLED_FOR.max(burst * 4)
        })
    }

    fn note_loss(&self, tally: &mut Tally) {
        let count = self.resends.count;
        tally.data_resends += count;
        tally.first_data_resends += self.first_data_resends;
        tally.slow_start_resends += if self.lost_only_in_slow_start() { count } else { 0 };
        let [to_client, to_server] = (self.ends.each_ref())
            .map(|end| (end.rtt_samples.hop_limit.map(hops), end.rtt_samples.estimate()));
        let far_end = if to_client > to_server { self.client } else { tally.server };
        let loss = Incident {
            lasted: self.last_at.saturating_sub(self.resends.began),
            detail: Some(format!("{} retransmitted", show::plural(count, "segment"))),
            facts: Some(Facts::FarEnd(far_end.ip())),
            ..self.resends.incident(Kind::Loss, self.resends.latest, None)
        };
        tally.note(self.client, loss);
    }

    pub(super) fn is_established_or_midway(&self) -> bool {
        self.is_established || self.ends.iter().all(|end| end.opening.is_none())
    }

    /// `capture_at` is the time of the capture's latest packet.
    pub(in crate::analysis::pcap) fn finish(&mut self, capture_at: Duration, tally: &mut Tally) {
        let now =
            Moment { at: if self.is_over() { self.last_at } else { capture_at }, packet: None };
        let (race, too_big) = (self.idle_close_race(tally), self.too_big_incident());
        let is_too_big =
            too_big.as_ref().is_some_and(|it| matches!(it.kind, Kind::TooBigIgnored(_)));
        // Who closed it is not the cause, if a device has reset it or the request came too late.
        let is_cut_off =
            race.is_some() || self.reset.as_ref().is_some_and(|it| it.origin() == Origin::Device);
        let silence = self.finish_ends(now, is_cut_off || is_too_big, tally);
        let failure = self.handshake_failure(capture_at, tally);
        let is_answered = failure.as_ref().is_none_or(|it| it.kind != Kind::NeverAnswered);
        let ending = race.or_else(|| self.reset_incident(false)).filter(|_| failure.is_none());
        self.note(tally, failure.into_iter().chain(ending).chain(too_big));
        let (closed_by, end) =
            self.closed.map_or((None, now), |(side, moment)| (Some(side), moment));
        let undecided = self.settle_lone_record(end, tally);
        let [client, server] = &self.ends;
        tally.connections += 1;
        tally.answered_syns += u64::from(
            is_answered
                && client.opening.is_some()
                && (!self.is_unanswered() || self.reset.is_some()),
        );
        tally.met_midway += u64::from(client.opening.is_none() && server.opening.is_none());
        tally.one_sided +=
            u64::from(self.bytes > 0 && !(client.sent.is_seen() && server.sent.is_seen()));
        tally.behind_proxy += u64::from(server.rtt_samples.is_behind_proxy());
        // A server whose accept queue is full ignores data too, and that is no loss on the path.
        let was_turned_away = server.syns.count > 1;
        let missing = self.missing_data(end).filter(|_| !is_too_big);
        let ending = Ending {
            moment: end,
            closed_by,
            // A reset by the server is a finding of its own.
            request_arrived: server.sent.is_seen()
                && !client.has_data_in_flight()
                && !is_cut_off
                && undecided.is_none()
                && !(self.reset.is_some()
                    && closed_by == Some(Side::Server)
                    && !server.has_sent_fin),
            awaited_data: missing.as_ref().map(|incident| incident.lasted).or(silence),
            was_turned_away,
        };
        let unanswered = self.request_response.finish(&ending, tally);
        let slow_responses = self.request_response.take_slow_responses();
        self.note(
            tally,
            missing.into_iter().chain(unanswered).chain(undecided).chain(slow_responses),
        );
        if self.resends.count > 0 && !was_turned_away {
            self.note_loss(tally);
        }
        let fall = self.timeline.as_ref().and_then(|timeline| timeline.fall());
        self.note(tally, fall.map(|fall| fall.incident(self.last_sender, tally.timeline.start)));
    }
}
