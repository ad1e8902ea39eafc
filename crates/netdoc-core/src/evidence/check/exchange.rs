//! What was exchanged on a connection: with the proxy, in the TLS handshake and in HTTP.

use std::time::Duration;

/// A part is none if it was not needed, or an earlier one failed.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Exchange {
    pub tunnel: Option<Tunnel>,
    pub tls: Option<Tls>,
    pub request: Option<Request>,
    /// At the end, the peer had not acknowledged all that was sent.
    pub has_unacknowledged_data: bool,
    /// At the end, this host had unsent data although the peer's window was open.
    pub has_unsent_data: bool,
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

/// A `CONNECT` request to the proxy.
pub type Tunnel = Request;

/// How a connection ended before the peer's reply was complete.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Break {
    Stalled,
    Closed,
    Reset,
}

/// What new connections showed after a stall.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Retry {
    StallsAgain,
    /// In two rounds, the exchange worked with a small MSS and stalled with the usual one.
    NeedsSmallSegments {
        mss_bytes: u32,
    },
    /// With the usual MSS.
    Works(Duration),
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Tls {
    pub took: Duration,
    /// The version, such as "TLS 1.3".
    pub outcome: Result<String, TlsFailure>,
    /// As the server sent it, with its own certificate first.
    pub chain: Vec<Certificate>,
    pub is_for_this_name: bool,
    pub asks_for_client_certificate: bool,
    /// Where the trusted certificates come from: "the system's trust store", or a file.
    pub roots: String,
    pub root_count: usize,
    /// The user chose them, with `--cacert` or a variable.
    pub roots_are_chosen: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum TlsFailure {
    Dates,
    Name,
    UnknownIssuer,
    /// Another fault of a certificate, as a clause.
    Certificate(String),
    Alert(Alert),
    /// With the start of what the server sent.
    NotTls(String),
    Broken(Break),
    Other(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Certificate {
    /// The common name, or else the whole name.
    pub subject: String,
    pub issuer: String,
    /// The subject alternative names.
    pub names: Vec<String>,
    pub not_before: Date,
    pub not_after: Date,
    pub is_self_signed: bool,
    /// Where the issuer's certificate can be fetched.
    pub issuer_url: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Date {
    pub unix_s: i64,
    /// `2026-03-01 12:00 UTC`
    pub shown: String,
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Request {
    pub took: Duration,
    pub outcome: Result<Response, RequestFailure>,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum RequestFailure {
    Broken(Break),
    /// With the start of what the server sent.
    NotHttp(String),
    /// A TLS alert. In TLS 1.3, that is how a missing client certificate shows.
    Alert(Alert),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Response {
    pub status: u16,
    pub reason: String,
    pub server: Option<String>,
    /// Without any password, and without the values of its parameters.
    pub location: Option<String>,
    pub first_byte: Duration,
    pub body_bytes: u64,
    /// From `Content-Length`.
    pub expected_bytes: Option<u64>,
    /// How the body ended early.
    pub broke: Option<Break>,
    /// The start of a text body, or an HTML page's title. None if the request had secrets, since it could repeat them.
    pub excerpt: Option<String>,
    /// That text has the word "certificate", whether or not it may be shown.
    pub mentions_certificate: bool,
    /// Its headers show that a forward proxy made it.
    pub is_from_proxy: bool,
}

/// A TLS alert from the server.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Alert {
    #[error("unrecognised name")]
    #[serde(rename = "unrecognised name")]
    UnrecognisedName,
    /// With its name, such as "handshake failure".
    #[error("{0}")]
    #[serde(untagged)]
    Other(String),
}
