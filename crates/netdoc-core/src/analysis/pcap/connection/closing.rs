//! How a connection ends: with a reset, or with data or a response still outstanding when the
//! connection or the capture ends.

use std::time::Duration;

use super::Connection;
use crate::analysis::pcap::end::End;
use crate::analysis::pcap::incident::{Incident, Kind};
use crate::analysis::pcap::request_response::Ending;
use crate::analysis::pcap::segment::{Segment, Side};
use crate::analysis::pcap::stalls::Moment;
use crate::analysis::pcap::tally::Tally;
use crate::util::units::show;

/// Several retransmission timeouts. A lost segment should have arrived by then.
const OVERDUE: Duration = Duration::from_secs(1);
/// Longer than two resends in a row take.
const SILENT_FOR: Duration = Duration::from_millis(800);
/// A reset after this much idle time probably comes from an idle timeout.
const LONG_IDLE: Duration = Duration::from_secs(10);

impl Connection {
    pub(super) fn reset(&mut self, from: Side, segment: &Segment, tally: &mut Tally) {
        if self.is_over() {
            return;
        }
        self.is_reset = true;
        self.closed.get_or_insert((from, segment.into()));
        let [client, server] = &self.ends;
        let unacknowledged = self.ends.iter().any(End::has_data_in_flight);
        let is_closing = client.has_sent_fin || server.has_sent_fin;
        let kind = match from {
            Side::Server if client.opening.is_some() && server.opening.is_none() => Kind::Refused,
            _ if !is_closing
                && (unacknowledged || self.request_response.awaits_response())
                && self.bytes > 0 =>
            {
                Kind::Reset(from)
            }
            _ => Kind::IdleReset(from),
        };
        let quiet = segment.at.saturating_sub(self.last_at);
        let usual = self.ends[from as usize]
            .rtt_samples
            .hop_limit
            .filter(|usual| usual.abs_diff(segment.hop_limit) > 1);
        let detail = match usual {
            Some(usual) => Some(format!(
                "the reset has TTL {}, but the {}'s other packets have TTL {usual}, so a device \
                 between them may have sent it",
                segment.hop_limit,
                from.name()
            )),
            None => (quiet >= LONG_IDLE)
                .then(|| format!("the connection had been idle for {}", show::duration(quiet))),
        };
        self.note(
            tally,
            Some(Incident { kind, packets: vec![segment.number], lasted: Duration::ZERO, detail }),
        );
    }

    fn missing_data(&self, end: Moment) -> Option<Incident> {
        [Side::Client, Side::Server].into_iter().find_map(|side| {
            let (bytes, packet, since) = self.ends[side as usize].sent.awaited_hole()?;
            let lasted = end.at.saturating_sub(since);
            (lasted >= OVERDUE && self.ends[side.other() as usize].sent.is_seen()).then(|| {
                Incident {
                    kind: Kind::NeverArrived(side),
                    packets: [packet].into_iter().chain(end.packet).collect(),
                    lasted,
                    detail: Some(format!("{} of earlier data never arrived", show::bytes(bytes))),
                }
            })
        })
    }

    /// A side that sent packets earlier, and then acknowledged none of the last few.
    fn silent_peer(&self, sender: Side, rtt: Duration) -> Option<Incident> {
        let (asked, peer) =
            (&self.ends[sender as usize].since_peer_was_heard, &self.ends[sender.other() as usize]);
        let incident = asked.incident(Kind::NotAcking(sender.other()), self.last_at, None);
        let is_silence = asked.count >= 2
            && self.ends[sender as usize].has_asked_again
            && incident.lasted >= SILENT_FOR + 2 * rtt
            && peer.sent.is_seen()
            && self.is_established_or_midway();
        let detail = Some(format!(
            "the {} sent nothing more, although {} needed an ACK",
            sender.other().name(),
            show::plural(asked.count, "packet")
        ));
        is_silence.then_some(Incident { detail, ..incident })
    }

    fn is_established_or_midway(&self) -> bool {
        self.is_established || self.ends.iter().all(|end| end.opening.is_none())
    }

    /// `capture_at` is the time of the capture's latest packet.
    pub(in crate::analysis::pcap) fn finish(&mut self, capture_at: Duration, tally: &mut Tally) {
        let now =
            Moment { at: if self.is_over() { self.last_at } else { capture_at }, packet: None };
        let rtt = self.rtt().unwrap_or_default();
        let mut silence = None;
        for side in [Side::Client, Side::Server] {
            let silent_peer = self.silent_peer(side, rtt);
            silence = silence.or(silent_peer.as_ref().map(|incident| incident.lasted));
            let End { stalls, rtt_samples, sent, .. } = &mut self.ends[side as usize];
            rtt_samples
                .estimate()
                .into_iter()
                .for_each(|rtt| tally.round_trips[side as usize].record(rtt));
            tally.unseen_bytes += sent.unseen_bytes;
            let open = [
                stalls.end_duplicate_acks(side, now, rtt),
                stalls.end_resends(side, now).or(silent_peer),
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
        tally.behind_proxy += u64::from(server.rtt_samples.is_behind_proxy());
        // A server whose accept queue is full ignores data too, and that is no loss on the path.
        let was_turned_away = server.syns.count > 1;
        let (closed_by, end) =
            self.closed.map_or((None, now), |(side, moment)| (Some(side), moment));
        let missing = self.missing_data(end);
        let ending = Ending {
            moment: end,
            closed_by,
            // A reset by the server is a finding of its own.
            request_arrived: server.sent.is_seen()
                && !client.has_data_in_flight()
                && !(self.is_reset && closed_by == Some(Side::Server) && !server.has_sent_fin),
            awaited_data: missing.as_ref().map(|incident| incident.lasted).or(silence),
            was_turned_away,
        };
        let unanswered = self.request_response.finish(&ending, tally);
        let slow_responses = self.request_response.take_slow_responses();
        self.note(tally, missing.into_iter().chain(unanswered).chain(slow_responses));
        if self.resends.count > 0 && !was_turned_away {
            tally.data_resends += self.resends.count;
            tally.first_data_resends += self.first_data_resends;
            let detail =
                Some(format!("{} retransmitted", show::plural(self.resends.count, "segment")));
            self.note(
                tally,
                Some(Incident { detail, ..self.resends.incident(Kind::Loss, self.last_at, None) }),
            );
        }
        let fall = self.timeline.as_ref().and_then(|timeline| timeline.fall());
        self.note(tally, fall.map(|fall| fall.incident(self.last_sender, tally.timeline.start)));
    }
}
