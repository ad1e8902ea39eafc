//! Follows the round trip to each end over time, and notes the packets that waited in a queue.

use super::{Connection, pair};
use crate::analysis::pcap::incident::{Facts, Incident, Kind};
use crate::analysis::pcap::paths::{Filler, Paths, Queue};
use crate::analysis::pcap::rtt::{AckTimer, JITTER, Sample};
use crate::analysis::pcap::segment::{Segment, Side};
use crate::analysis::pcap::tally::Tally;
use crate::analysis::pcap::transfer::Known;

/// One end's data is followed as a transfer once the connection has carried this much.
const TRANSFER_BYTES: u64 = 32 << 10;

impl Connection {
    /// `segment` comes from the end that `sample` has timed.
    pub(super) fn follow_round_trip(
        &mut self,
        from: Side,
        segment: &Segment,
        sample: &Sample,
        tally: &mut Tally,
        paths: &mut Paths,
    ) {
        let (end, peer) = pair(&mut self.ends, from);
        let path = paths.to(segment.source.ip(), segment.hop_limit);
        // The ACK that seems to be missing may be the packet that the capture has missed.
        let timer = if end.has_missed_packet { AckTimer::Unknown } else { end.ack_timer() };
        let other_leg = peer.rtt_samples.estimate().unwrap_or_default();
        let rtt = end.rtt_samples.follow(sample, path.rtt_at(segment.at), timer, other_leg);
        let lowest = end.rtt_samples.measured().unwrap_or(sample.at_most);
        tally.timed_messages += u64::from(sample.message.is_some());
        let Some((since, lowest_rtt)) = path.add(sample, rtt, lowest, segment.at) else { return };

        let waited = rtt.saturating_sub(lowest_rtt);
        let (source, destination) = (segment.source, segment.destination);
        if let Some((packet, _)) = sample.message {
            let queue =
                Queue { host: source.ip(), lowest_rtt, filler: path.filler(rtt, segment.at) };
            let (packets, began) = (vec![packet, segment.number], segment.at.saturating_sub(rtt));
            let incident = Incident {
                until: segment.at,
                facts: Some(Facts::Queue(queue)),
                ..Incident::new(Kind::QueueDelay(from), packets, began, waited)
            };
            return tally.note_queue(self.client, from, since, incident);
        }
        let transfers =
            [(&end.transfer, source, destination), (&peer.transfer, destination, source)];
        let fillers = transfers.into_iter().filter_map(|(transfer, from, to)| {
            Some(Filler { from, to, bytes_per_s: transfer.as_ref()?.bytes_per_s })
        });
        if let Some(filler) =
            fillers.max_by_key(|it| it.bytes_per_s).filter(|it| it.bytes_per_s > 0)
        {
            path.is_filled_by(filler, rtt, segment.at);
            tally.own_queue_waits.record(waited);
        }
    }

    /// Takes new data, which has just been added to its sender's sequence.
    pub(super) fn follow_transfer(
        &mut self,
        from: Side,
        segment: &Segment,
        tally: &mut Tally,
        paths: &mut Paths,
    ) {
        let (sender, peer) = pair(&mut self.ends, from);
        // A series of short messages is no transfer, however much it adds up to.
        if sender.transfer.is_none()
            && (self.bytes < TRANSFER_BYTES || sender.is_short(peer, segment))
        {
            return;
        }
        let (to_sender, to_receiver) = (sender.rtt_samples.estimate(), peer.rtt_samples.estimate());
        let rtt = to_sender.zip(to_receiver).map(|(one, other)| one + other);
        let current = sender.rtt_samples.current() + peer.rtt_samples.current();
        let known = Known {
            window_scale: peer.window_scale(sender),
            to_sender,
            rtt,
            is_queued: rtt.is_some_and(|lowest| current > 2 * lowest + JITTER),
            has_handshake: self.is_established,
            has_loss: self.resends.count > 0,
        };
        let start = sender.sent.widen(segment.seq);
        let sample = sender.transfer.get_or_insert_default().send(segment, start, &known);
        if let Some(sample) = sample.filter(Sample::is_exact) {
            sender.rtt_samples.echoed(sample.at_most);
            self.follow_round_trip(from, segment, &sample, tally, paths);
        }
    }
}
