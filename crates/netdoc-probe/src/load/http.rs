//! The request of an HTTP load, and one connection's progress with it.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, OnceLock};

use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};
use socket2::Socket;

use super::{Cause, cause_of};
use crate::Error;
use crate::check::certificate::{Seen, Verifier};
use crate::http::response::{Part, ResponseReader};
use crate::http::{Address, Roots, Trust, USER_AGENT, crypto_provider};

/// The parts of a request that the user chose.
#[derive(Debug, Default)]
pub struct RequestOptions<'a> {
    pub method: Option<&'a str>,
    /// Each is `Name: value`. As in curl, `Name:` removes a default and `Name;` sends an empty value.
    pub headers: &'a [String],
    pub body: Option<Vec<u8>>,
    pub accepts_any_certificate: bool,
}

pub struct Request {
    bytes: Vec<u8>,
    is_head: bool,
    /// Sending it twice does no harm.
    pub(super) is_idempotent: bool,
    tls: Option<Tls>,
}

impl std::fmt::Debug for Request {
    /// The bytes may hold a password.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Request").finish_non_exhaustive()
    }
}

struct Tls {
    name: ServerName<'static>,
    provider: Arc<rustls::crypto::CryptoProvider>,
    roots: Arc<Roots>,
    accepts_any_certificate: bool,
}

fn is_token(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    !text.is_empty() && text.bytes().all(is_allowed)
}

/// The name, and the value unless the header is to be left out. No error repeats a value, which may be a secret.
fn header(typed: &str, place: usize) -> Result<(&str, Option<&str>), Error> {
    let parts = match typed.split_once(':') {
        Some((name, value)) => Some((name, Some(value.trim()).filter(|value| !value.is_empty()))),
        None => typed.strip_suffix(';').map(|name| (name, Some(""))),
    };
    parts
        .filter(|(name, value)| is_token(name) && !value.unwrap_or("").contains(['\r', '\n']))
        .ok_or_else(|| {
            Error::Usage(format!(
                "header {place} is not one line of the form 'Name: value'. Example: \
                 -H 'Accept: text/html'"
            ))
        })
}

impl Request {
    pub fn new(
        address: &Address,
        wishes: &RequestOptions<'_>,
        trust: &Trust,
    ) -> Result<Self, Error> {
        let method = wishes.method.unwrap_or(if wishes.body.is_some() { "POST" } else { "GET" });
        if !is_token(method) {
            return Err(Error::Usage(format!("'{method}' is not an HTTP method. Example: -X PUT")));
        }
        let chosen = wishes.headers.iter().zip(1..).map(|(typed, place)| header(typed, place));
        let chosen: Vec<_> = chosen.collect::<Result<_, _>>()?;
        let is_chosen = |name: &str| chosen.iter().any(|(own, _)| own.eq_ignore_ascii_case(name));
        if is_chosen("Transfer-Encoding") || is_chosen("Content-Length") {
            return Err(Error::Usage(
                "netdoc sets the length of the body itself. Leave out the headers Content-Length \
                 and Transfer-Encoding"
                    .into(),
            ));
        }
        let credentials = address.credentials();
        let length = wishes.body.as_ref().map(|body| body.len().to_string());
        let defaults = [
            ("Host", Some(address.authority())),
            ("Authorization", credentials.as_deref()),
            ("User-Agent", Some(USER_AGENT)),
            ("Content-Length", length.as_deref()),
            ("Content-Type", length.as_ref().map(|_| "application/x-www-form-urlencoded")),
        ];
        let headers = defaults.iter().filter(|(name, _)| !is_chosen(name)).chain(&chosen);
        let headers: String = headers
            .filter_map(|(name, value)| Some(format!("{name}: {}\r\n", (*value)?)))
            .collect();
        let head = format!("{method} {} HTTP/1.1\r\n{headers}\r\n", address.path());
        let tls = || {
            let name = ServerName::try_from(address.target.host.clone());
            Ok::<_, Error>(Tls {
                name: name
                    .map_err(|error| Error::Usage(format!("cannot use that host: {error}")))?,
                provider: crypto_provider().into(),
                roots: trust.roots().clone(),
                accepts_any_certificate: wishes.accepts_any_certificate,
            })
        };
        Ok(Self {
            bytes: [head.as_bytes(), wishes.body.as_deref().unwrap_or_default()].concat(),
            is_head: method == "HEAD",
            is_idempotent: ["GET", "HEAD", "OPTIONS", "PUT", "DELETE"].contains(&method),
            tls: address.target.speaks_tls.then(tls).transpose()?,
        })
    }

    pub fn length(&self) -> usize {
        self.bytes.len()
    }

    pub fn uses_tls(&self) -> bool {
        self.tls.is_some()
    }
}

impl Tls {
    /// Each session has a full handshake, as a new client would. It also needs its own verifier,
    /// since a verifier examines only one certificate.
    fn session(&self) -> Result<Box<ClientConnection>, rustls::Error> {
        let verifier = Verifier {
            roots: self.roots.clone(),
            algorithms: self.provider.signature_verification_algorithms,
            seen: if self.accepts_any_certificate {
                Seen::default().into()
            } else {
                OnceLock::new()
            },
        };
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        config.alpn_protocols.push(b"http/1.1".to_vec());
        ClientConnection::new(config.into(), self.name.clone()).map(Box::new)
    }
}

type Outcome<T> = Result<T, Cause>;

#[derive(Default)]
pub(super) struct Exchange {
    session: Option<Box<ClientConnection>>,
    unsent_bytes: usize,
    response: ResponseReader,
    pub(super) status: u16,
    /// The bytes received of the current response.
    pub(super) received_bytes: u64,
    /// The connection takes no more requests.
    pub(super) is_over: bool,
    pub(super) has_answered: bool,
    pub(super) waits_to_write: bool,
}

impl Exchange {
    pub(super) fn new(request: &Request) -> Outcome<Self> {
        let session = request.tls.as_ref().map(Tls::session).transpose().map_err(|_| Cause::Tls)?;
        Ok(Self { session, ..Self::default() })
    }

    pub(super) fn is_handshaking(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.is_handshaking())
    }

    pub(super) fn begin(&mut self, request: &Request) {
        self.response = ResponseReader::new(request.is_head);
        (self.unsent_bytes, self.received_bytes) = (request.bytes.len(), 0);
    }

    /// Returns true if some bytes must wait until the socket is writable again.
    pub(super) fn write(&mut self, mut socket: &Socket, request: &Request) -> Outcome<bool> {
        let mut write_all = || -> io::Result<()> {
            loop {
                let unsent = &request.bytes[request.bytes.len() - self.unsent_bytes..];
                match &mut self.session {
                    Some(session) if session.wants_write() => _ = session.write_tls(&mut socket)?,
                    _ if unsent.is_empty() => return Ok(()),
                    Some(session) => self.unsent_bytes -= session.writer().write(unsent)?,
                    None => self.unsent_bytes -= socket.send(unsent)?,
                }
            }
        };
        match write_all() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(cause_of(&error)),
            result => Ok(result.is_err()),
        }
    }

    /// Reads what has arrived. Returns true if the server has closed the connection.
    pub(super) fn read(&mut self, mut socket: &Socket, buffer: &mut [u8]) -> Outcome<bool> {
        let read = match &mut self.session {
            Some(session) => session.read_tls(&mut socket),
            None => socket.read(buffer),
        };
        let length = match read {
            Ok(0) => return Ok(true),
            Ok(length) => length,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return Err(cause_of(&error)),
        };
        let Some(session) = &mut self.session else {
            return self.take(&buffer[..length]).map(|()| false);
        };
        session.process_new_packets().map_err(|_| Cause::Tls)?;
        loop {
            match self.session.as_mut().map(|session| session.reader().read(buffer)) {
                Some(Ok(0)) => return Ok(true),
                Some(Ok(length)) => self.take(&buffer[..length])?,
                _ => return Ok(false),
            }
        }
    }

    fn take(&mut self, bytes: &[u8]) -> Outcome<()> {
        self.received_bytes += bytes.len() as u64;
        let note = |part: Part<'_>| {
            if let Part::Head(head) = part {
                self.status = head.status;
                // After an answer to half a request, the server would misread the next one.
                self.is_over = head.ends_connection() || self.unsent_bytes > 0;
            }
        };
        self.response.feed(bytes, note).map_err(|_| Cause::NotHttp)
    }

    pub(super) fn has_response(&self, has_closed: bool) -> bool {
        self.response.is_complete() || has_closed && self.response.ends_with_close()
    }
}
