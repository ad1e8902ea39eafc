//! Tells the messages of TLS itself from requests and responses, by the headers of their records.

use std::time::Duration;

use super::segment::{Content, Segment, Side};

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tls {
    #[default]
    Unseen,
    ClientHello,
    ServerHello,
    /// A TLS 1.3 client has finished, so the server may send session tickets.
    Finished(Duration),
    /// The server's next record had this size. It was a ticket if one more of that size follows.
    OneRecord(u32),
    Over,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Message {
    Handshake,
    /// The second of two session tickets, or both. A response hardly ever is two records of one size.
    LastTicket,
    /// The server's first record after the handshake, which may be a single ticket.
    FirstRecord {
        finished_at: Duration,
    },
    Application,
}

impl Tls {
    pub(super) fn classify(&mut self, from: Side, segment: &Segment) -> Message {
        use Message::{Application, Handshake, LastTicket};
        let (next, message) = match (*self, from, segment.content) {
            (Self::Unseen, Side::Client, Content::TlsHandshake) => (Self::ClientHello, Handshake),
            (Self::ClientHello, Side::Server, Content::TlsHandshake) => {
                (Self::ServerHello, Handshake)
            }
            (_, Side::Client, Content::Tls13Finished { has_data }) => {
                (Self::Finished(segment.at), if has_data { Application } else { Handshake })
            }
            // In TLS 1.2 the client's next flight would be a plain handshake record.
            (Self::ServerHello, Side::Client, Content::TlsData { record_bytes })
                if Content::FINISHED_BYTES.contains(&record_bytes) =>
            {
                (
                    Self::Finished(segment.at),
                    if segment.length > record_bytes { Application } else { Handshake },
                )
            }
            (Self::ServerHello, Side::Client, Content::TlsHandshake) if segment.length > 6 => {
                (Self::Over, Handshake)
            }
            (state, _, Content::TlsHandshake | Content::Tls13Finished { .. }) => (state, Handshake),
            (Self::Finished(finished_at), Side::Server, Content::TlsData { record_bytes })
                if segment.length == record_bytes =>
            {
                (Self::OneRecord(record_bytes), Message::FirstRecord { finished_at })
            }
            (Self::Finished(_), Side::Server, Content::TlsData { record_bytes })
                if segment.length == 2 * record_bytes =>
            {
                (Self::Over, LastTicket)
            }
            (Self::OneRecord(first), Side::Server, Content::TlsData { record_bytes })
                if [record_bytes, segment.length] == [first; 2] =>
            {
                (Self::Over, LastTicket)
            }
            (Self::Finished(_), Side::Server, _) | (Self::OneRecord(_), _, _) => {
                (Self::Over, Application)
            }
            (state, ..) => (state, Application),
        };
        *self = next;
        message
    }
}
