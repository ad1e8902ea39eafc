//! One TLS 1.3 session ticket that follows the first request looks like a short response. What comes
//! after it, on this connection or on the service's others, tells which it is.

use std::time::Duration;

use super::Connection;
use crate::analysis::pcap::incident::{Incident, Kind};
use crate::analysis::pcap::request_response::UNANSWERED_AFTER;
use crate::analysis::pcap::segment::{Segment, Side};
use crate::analysis::pcap::stalls::Moment;
use crate::analysis::pcap::tally::Tally;
use crate::analysis::pcap::tls::Message;
use crate::util::units::show;

/// A server sends its ticket as soon as the handshake ends, which takes no longer than this.
const SENT_WITHIN: Duration = Duration::from_millis(100);
/// From a bare session id, to a ticket that holds the session's certificates.
const TICKET_BYTES: std::ops::RangeInclusive<u32> = 50..=4096;

/// The only record that the server has sent since the first request.
#[derive(Debug, Clone, Copy)]
pub(super) struct LoneRecord {
    bytes: u32,
    at: Duration,
    packet: u64,
}

impl Connection {
    /// Takes data, other than a closing message, that has just been added to the turns.
    pub(super) fn follow_tickets(
        &mut self,
        from: Side,
        segment: &Segment,
        message: Message,
        tally: &mut Tally,
    ) {
        match (self.lone_record.take(), message) {
            (_, Message::LastTicket) => self.request_response.discard_tickets(),
            (_, Message::FirstRecord { finished_at }) => {
                let to_server = self.ends[Side::Server as usize].rtt_samples.current();
                let (bytes, at) = (segment.length, segment.at);
                if at > finished_at + to_server + SENT_WITHIN || !TICKET_BYTES.contains(&bytes) {
                    return;
                }
                if !self.request_response.has_begun_first_response() {
                    tally.ticket_bytes = Some(bytes);
                } else if tally.ticket_bytes == Some(bytes) {
                    self.request_response.discard_tickets();
                } else {
                    self.lone_record = Some(LoneRecord { bytes, at, packet: segment.number });
                }
            }
            (Some(_), _) if from == Side::Client => tally.answers_in_first_record = true,
            // Data that comes much later may have been pushed, after a whole response.
            (Some(record), _) if segment.at <= record.at + UNANSWERED_AFTER => {
                tally.ticket_bytes.get_or_insert(record.bytes);
            }
            _ => {}
        }
    }

    /// Returns an incident if the capture cannot tell whether the first request was answered.
    pub(super) fn settle_lone_record(&mut self, end: Moment, tally: &Tally) -> Option<Incident> {
        let record = self.lone_record.take()?;
        let lasted = end.at.saturating_sub(record.at);
        if tally.ticket_bytes == Some(record.bytes) && !tally.answers_in_first_record {
            self.request_response.discard_tickets();
            return None;
        } else if lasted < UNANSWERED_AFTER
            || tally.ticket_bytes.is_some()
            || tally.answers_in_first_record
        {
            return None;
        }
        self.request_response.discard_tickets();
        let packets = [record.packet].into_iter().chain(end.packet).collect();
        let detail = format!(
            "the server sent one TLS record of {} right after the handshake, and nothing more",
            show::bytes(record.bytes)
        );
        Some(Incident::new(Kind::TicketOrResponse, packets, record.at, lasted).detail(detail))
    }
}
