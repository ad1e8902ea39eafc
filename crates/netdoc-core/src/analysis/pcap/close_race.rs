//! A request that is sent as the server closes the connection, or after it has.

use std::time::Duration;

use super::incident::{Incident, Kind};
use super::request_response::CLOSING_MESSAGE_BYTES;
use super::segment::{Content, Segment, Side};
use super::stalls::Moment;
use crate::util::units::show;

/// A server that closes sooner after its response does so because of that response.
const IDLE: Duration = Duration::from_millis(20);
/// A server that closes an unused connection sooner is turning connections away.
const IDLE_IF_UNUSED: Duration = Duration::from_millis(500);

/// Data of the client that the server has not answered.
#[derive(Debug, Clone, Copy)]
struct Request {
    packet: u64,
    at: Duration,
    seq: u32,
    ack: u32,
    length: u32,
    /// The client had not yet received a FIN when it sent this.
    is_unaware: bool,
}

/// The server's FIN, or its reset if no FIN came first.
#[derive(Debug, Clone, Copy)]
struct Close {
    packet: u64,
    at: Duration,
    /// The sequence number that acknowledges it.
    end: u32,
    /// The request had arrived by then.
    follows_request: bool,
}

#[derive(Debug, Default)]
pub(super) struct CloseRace {
    idle_since: Duration,
    /// The length of the latest request that was answered.
    answered_length: Option<u32>,
    request: Option<Request>,
    close: Option<Close>,
    /// The sequence number that acknowledges what may be the server's notice that it closes.
    notice_end: Option<u32>,
    /// The client closed without knowing that the server had, so it expected no answer.
    has_client_left: bool,
}

fn is_after(one: u32, other: u32) -> bool {
    one.wrapping_sub(other).cast_signed() > 0
}

impl CloseRace {
    pub(super) fn new(at: Duration) -> Self {
        Self { idle_since: at, ..Self::default() }
    }

    fn has_heard_close(&self, segment: &Segment) -> bool {
        self.close.is_some_and(|close| !is_after(close.end, segment.ack))
    }

    /// Whether the client closes because of a notice that its request has crossed.
    fn follows_notice(&self, segment: &Segment) -> bool {
        self.notice_end
            .zip(self.request)
            .is_some_and(|(end, request)| is_after(end, request.ack) && !is_after(end, segment.ack))
    }

    /// Takes new data.
    pub(super) fn data(&mut self, from: Side, segment: &Segment) {
        let is_alert = segment.content == Content::TlsAlert;
        if from == Side::Server {
            let is_notice = is_alert
                || segment.length <= CLOSING_MESSAGE_BYTES && segment.at >= self.idle_since + IDLE;
            self.notice_end = is_notice.then(|| segment.seq.wrapping_add(segment.length));
        }
        match (from, &mut self.request) {
            _ if is_alert => {}
            (Side::Client, Some(request)) => {
                request.length = request.length.saturating_add(segment.length);
            }
            (Side::Client, None) => {
                self.request = Some(Request {
                    packet: segment.number,
                    at: segment.at,
                    seq: segment.seq,
                    ack: segment.ack,
                    length: segment.length,
                    is_unaware: !self.has_heard_close(segment),
                });
            }
            (Side::Server, Some(request)) if is_after(segment.ack, request.seq) => {
                (self.answered_length, self.idle_since) = (Some(request.length), segment.at);
                self.request = None;
            }
            // A short message may be the server's notice that it closes.
            (Side::Server, None) if segment.length > CLOSING_MESSAGE_BYTES => {
                self.idle_since = segment.at;
            }
            (Side::Server, _) => {}
        }
    }

    /// Takes a FIN or a reset. If the server closes an idle connection, returns how long it was idle.
    pub(super) fn closes(&mut self, from: Side, segment: &Segment) -> Option<Duration> {
        if from == Side::Client {
            self.has_client_left |= !self.has_heard_close(segment) && !self.follows_notice(segment);
            return None;
        } else if self.close.is_some() || self.has_client_left {
            return None;
        }
        let follows_request = self
            .request
            .is_some_and(|request| segment.has(Segment::RST) || is_after(segment.ack, request.seq));
        let end = segment.seq.wrapping_add(segment.length).wrapping_add(1);
        self.close = Some(Close { packet: segment.number, at: segment.at, end, follows_request });
        Some(segment.at.saturating_sub(self.idle_since))
            .filter(|it| *it >= IDLE && !follows_request)
    }

    /// The request that met the closed connection. A closing message such as QUIT is none.
    fn lost_request(&self) -> Option<(Request, Close)> {
        let (request, close) = self.request.zip(self.close).filter(|_| !self.has_client_left)?;
        let is_usual =
            self.answered_length.is_some_and(|usual| usual.abs_diff(request.length) <= usual / 4);
        (request.is_unaware || is_usual || request.length > CLOSING_MESSAGE_BYTES)
            .then_some((request, close))
    }

    /// Whether a request like the one before it came after the server's FIN.
    pub(super) fn has_lost_request(&self) -> bool {
        self.lost_request().is_some_and(|(request, close)| {
            !close.follows_request
                && self.answered_length.is_some_and(|it| it.abs_diff(request.length) <= it / 4)
        })
    }

    /// `reset` is the server's, and `idle_timeout` is when it has closed other idle connections.
    pub(super) fn incident(
        &self,
        reset: Option<Moment>,
        is_acknowledged: bool,
        idle_timeout: Option<Duration>,
        to_server: Duration,
    ) -> Option<Incident> {
        let (request, close) = self.lost_request()?;
        let idle = close.at.saturating_sub(self.idle_since);
        let how = if close.follows_request {
            // A crash looks the same, unless the time is that of the server's idle timeout.
            let is_at_once = close.at.saturating_sub(request.at) <= to_server + IDLE;
            let is_timeout = idle_timeout.is_some_and(|it| it.abs_diff(idle) <= it / 20);
            (is_at_once && is_timeout).then_some("as the request arrived")?
        } else if request.is_unaware {
            // After a half-close, the client's data is still wanted.
            let is_lost = reset.is_some() || !is_acknowledged || self.answered_length.is_some();
            is_lost.then_some("and the request crossed its FIN")?
        } else {
            reset.and(Some("and the client sent the request although it had the FIN"))?
        };
        let least = if self.answered_length.is_some() { IDLE } else { IDLE_IF_UNUSED };
        (idle >= least).then(|| {
            let mut packets = vec![request.packet, close.packet];
            packets.extend(reset.and_then(|reset| reset.packet));
            packets.sort_unstable();
            packets.dedup();
            let detail =
                format!("the server closed after {} of idle time, {how}", show::duration(idle));
            Incident::new(Kind::IdleCloseRace, packets, request.at, Duration::ZERO).detail(detail)
        })
    }
}
