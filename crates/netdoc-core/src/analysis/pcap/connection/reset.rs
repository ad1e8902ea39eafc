//! A reset, and whether the end that it names has sent it.

use std::time::Duration;

use super::Connection;
use crate::analysis::pcap::end::End;
use crate::analysis::pcap::incident::{Incident, Kind, Origin};
use crate::analysis::pcap::request_response::CLOSING_MESSAGE_BYTES;
use crate::analysis::pcap::rtt::JITTER;
use crate::analysis::pcap::segment::{Segment, Side};
use crate::analysis::pcap::stalls::Moment;
use crate::analysis::pcap::tally::Tally;
use crate::util::units::show;

/// A reset after this much idle time probably comes from an idle timeout.
const LONG_IDLE: Duration = Duration::from_secs(10);
/// A connection that had a packet this recently is in use, even if nothing is pending just then.
const IN_USE: Duration = Duration::from_secs(1);
/// With two round trips, this is the time in which packets from before a reset may still pass.
const STILL_IN_FLIGHT: Duration = Duration::from_millis(20);

/// What shows who has sent a reset.
#[derive(Debug, Clone, Copy)]
enum Sign {
    Ttl {
        reset: u8,
        usual: u8,
    },
    /// It did not come in where that end's other packets do.
    OtherInterface,
    TooQuick {
        after: Duration,
        rtt: Duration,
    },
    /// The end sent this packet later, so it still had the connection.
    GoesOn(u64),
    IpId {
        reset: u16,
        latest: u16,
    },
    /// It has no ACK flag, so it answers a packet for which its sender has no connection.
    NoConnection,
}

/// The routers that a packet has crossed, if it began with one of the usual TTLs.
pub(super) fn hops(ttl: u8) -> u8 {
    [64, 128].into_iter().find(|initial| ttl <= *initial).unwrap_or(255) - ttl
}

impl Sign {
    fn origin(self) -> Origin {
        match self {
            // Some systems give their resets another initial TTL.
            Self::Ttl { reset, usual } if hops(reset) == hops(usual) => Origin::Unknown,
            Self::IpId { .. } | Self::NoConnection => Origin::Unknown,
            _ => Origin::Device,
        }
    }

    fn words(self, side: &str) -> String {
        match self {
            Self::Ttl { reset, usual } => {
                format!(
                    "the reset has TTL {reset}, but the {side}'s other packets have TTL {usual}"
                )
            }
            Self::OtherInterface => {
                format!("the reset did not come in where the {side}'s other packets do")
            }
            Self::TooQuick { after, rtt } => format!(
                "the reset came after {}, but the round trip to the {side} takes {}",
                show::duration(after),
                show::duration(rtt)
            ),
            Self::GoesOn(packet) => {
                format!("the {side} still used the connection in packet {packet}")
            }
            Self::IpId { reset, latest } => {
                format!("the reset has IP id {reset}, but the {side}'s ids had reached {latest}")
            }
            Self::NoConnection => "the reset's sender did not know the connection".into(),
        }
    }
}

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate observation")]
pub(super) struct Reset {
    pub(super) from: Side,
    pub(super) moment: Moment,
    seq: u32,
    is_refusal: bool,
    is_pending: bool,
    /// The other end was in the middle of a transfer.
    ends_transfer: bool,
    is_closing: bool,
    quiet: Duration,
    signs: Vec<Sign>,
}

impl Reset {
    pub(super) fn origin(&self) -> Origin {
        self.signs.iter().map(|sign| sign.origin()).max().unwrap_or(Origin::End)
    }
}

impl Connection {
    /// `asked_at` is when the other end began to wait for an ACK, if it does.
    pub(super) fn reset(&mut self, from: Side, segment: &Segment, asked_at: Option<Duration>) {
        if self.is_over() {
            return;
        }
        self.closed.get_or_insert((from, segment.into()));
        self.close_race.closes(from, segment);
        let [client, server] = &self.ends;
        let is_closing = client.has_sent_fin || server.has_sent_fin;
        let (sender, peer) = (&self.ends[from as usize], &self.ends[from.other() as usize]);
        let unacknowledged = peer.unacknowledged_by(segment);
        let is_pending = unacknowledged > 0
            || sender.has_data_in_flight()
            || sender.has_more_to_transfer()
            || self.request_response.awaits_response();
        let ends_transfer = self.request_response.speaker() == Some(from.other())
            && (peer.has_more_to_transfer()
                || peer.transfer.is_some() && unacknowledged > CLOSING_MESSAGE_BYTES.into());
        self.reset = Some(Box::new(Reset {
            from,
            moment: segment.into(),
            seq: segment.seq,
            is_refusal: from == Side::Server && client.opening.is_some() && !server.sent.is_seen(),
            is_pending: !is_closing && is_pending && self.bytes > 0,
            ends_transfer,
            is_closing,
            quiet: segment.at.saturating_sub(self.last_at),
            signs: self.signs(&self.ends[from as usize], segment, asked_at, is_closing),
        }));
    }

    fn signs(
        &self,
        end: &End,
        reset: &Segment,
        asked_at: Option<Duration>,
        is_closing: bool,
    ) -> Vec<Sign> {
        let continues_ids = end.continues_ids(reset);
        let is_in_sequence = continues_ids == Some(true);
        let ttl = end.rtt_samples.hop_limit.filter(|usual| {
            let is_jitter = is_in_sequence || end.has_changed_ttl;
            usual.abs_diff(reset.hop_limit) > u8::from(is_jitter)
        });
        let is_reply = !reset.has(Segment::ACK);
        let too_quick = asked_at
            .map(|at| reset.at.saturating_sub(at))
            .zip(end.rtt_samples.measured())
            .filter(|&(after, rtt)| is_reply && rtt >= JITTER && after * 2 < rtt)
            .filter(|_| !is_in_sequence && end.rtt_samples.handshake.is_some());
        // A host that has closed its socket answers in this way too.
        let is_unexpected = !is_closing && !is_in_sequence && self.is_established_or_midway();
        let ids = reset.ip_id.zip(end.latest_id()).filter(|_| continues_ids == Some(false));
        [
            ttl.map(|usual| Sign::Ttl { reset: reset.hop_limit, usual }),
            (end.copies.is_elsewhere(reset) && !is_in_sequence).then_some(Sign::OtherInterface),
            too_quick.map(|(after, rtt)| Sign::TooQuick { after, rtt }),
            ids.filter(|_| is_unexpected).map(|(reset, latest)| Sign::IpId { reset, latest }),
            (is_reply && is_unexpected).then_some(Sign::NoConnection),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// Takes a packet that follows the reset. An end that has sent a reset cannot go on, and neither
    /// can one that has accepted it.
    pub(super) fn after_reset(&mut self, from: Side, segment: &Segment, tally: &mut Tally) {
        let (rtt, is_open) = (self.current_rtt(), self.is_established_or_midway());
        let Some(reset) = self.reset.as_mut().filter(|reset| {
            is_open
                && !segment.has(Segment::SYN)
                && segment.at >= reset.moment.at + STILL_IN_FLIGHT + 2 * rtt
        }) else {
            return;
        };
        let goes_on = reset.signs.iter().any(|sign| matches!(sign, Sign::GoesOn(_)));
        let named = &self.ends[reset.from as usize].sent;
        // Data from before the reset can wait longer than the reset does, in a queue of its own.
        let is_later = segment.seq.wrapping_sub(reset.seq).cast_signed() >= 0;
        if from == reset.from && !goes_on && is_later {
            reset.signs.push(Sign::GoesOn(segment.number));
        } else if from != reset.from && goes_on && named.widen(segment.ack) > named.acked() {
            let packet = reset.moment.packet;
            self.note(tally, self.reset_incident(true));
            self.reset = None;
            self.closed.take_if(|(_, moment)| moment.packet == packet);
        }
    }

    pub(super) fn reset_incident(&self, was_ignored: bool) -> Option<Incident> {
        let reset = self.reset.as_deref()?;
        let (from, origin) = (reset.from, reset.origin());
        let is_cut_off = origin == Origin::Device && !reset.is_closing && reset.quiet < IN_USE;
        let is_harmful = !was_ignored
            && (reset.is_pending
                || reset.ends_transfer
                || is_cut_off
                || from == Side::Server && self.close_race.has_lost_request());
        let kind = if reset.is_refusal {
            Kind::Refused
        } else if is_harmful && reset.ends_transfer && from == Side::Client && origin == Origin::End
        {
            Kind::DownloadAbandoned
        } else {
            Kind::Reset { from, origin, is_harmful }
        };
        let stray = self.ends[from.other() as usize].sent.stray_packet();
        let others = [
            (origin == Origin::Device).then(|| "so a device between them has sent it".into()),
            stray.map(|packet| format!("packet {packet} was outside the window")),
            (reset.quiet >= LONG_IDLE).then(|| {
                format!("the connection had been idle for {}", show::duration(reset.quiet))
            }),
            was_ignored.then(|| "the connection went on".into()),
        ];
        let signs = reset.signs.iter().map(|sign| sign.words(from.name()));
        let details: Vec<String> = signs.chain(others.into_iter().flatten()).collect();
        let packets = reset.moment.packet.into_iter().collect();
        Some(Incident {
            detail: (!details.is_empty()).then(|| details.join("; ")),
            ..Incident::new(kind, packets, reset.moment.at, Duration::ZERO)
        })
    }
}
