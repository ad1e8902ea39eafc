//! The proxy tunnel, TLS handshake and HTTP request on one connection, and the extra connections
//! that explain why one of them failed.

use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use netdoc_core::evidence::check::{Exchange, Retry, Target, TlsFailure};
use netdoc_linux::Context;

use super::proxy::ChosenProxy;
use super::wire::Wire;
use super::{request, tls};
use crate::Error;
use crate::connect::{self, Connect};
use crate::http::{Address, Trust, USER_AGENT};
use crate::secrets::Secrets;

/// Segments of this size fit every IPv4 path.
const SMALL_MSS_BYTES: u32 = 536;
/// With this MSS a packet has 1280 bytes, which fits every IPv6 path.
const SMALL_IPV6_MSS_BYTES: u32 = 1220;
const RETRY_WAIT: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy)]
pub(super) struct Conversation<'a> {
    pub(super) address: &'a Address,
    pub(super) proxy: Option<&'a ChosenProxy>,
    pub(super) trust: &'a Trust,
    /// The timeout for each step: the tunnel, the TLS handshake and the request.
    pub(super) wait: Duration,
}

impl Conversation<'_> {
    /// Also returns the address that a redirect leads to.
    pub(super) fn run(&self, stream: TcpStream) -> (Exchange, Option<Address>) {
        let (mut wire, mut exchange) = (Wire::new(stream), Exchange::default());
        let location = self.speak(&mut wire, &mut exchange);
        exchange.has_unacknowledged_data = wire.has_unacknowledged_data();
        exchange.has_unsent_data = wire.has_unsent_data();
        (exchange.sent_bytes, exchange.received_bytes) = (wire.sent_bytes, wire.received_bytes);
        let mut next = None;
        if let Some(Ok(response)) = exchange.request.as_mut().map(|request| &mut request.outcome) {
            response.is_from_proxy &= self.proxy.is_some() && exchange.tls.is_none();
            let location =
                location.filter(|_| [301, 302, 303, 307, 308].contains(&response.status));
            if let Some((shown, address)) =
                location.and_then(|to| self.address.redirected(&to, &self.secrets_of_get()))
            {
                (response.location, next) = (Some(super::outside_text(shown.as_bytes())), address);
            }
        }
        (exchange, next)
    }

    fn speak(&self, wire: &mut Wire, exchange: &mut Exchange) -> Option<String> {
        let target = &self.address.target;
        if let Some(proxy) = self.proxy.filter(|_| target.speaks_tls) {
            wire.set_deadline_after(self.wait);
            let to = target.endpoint();
            let text = request_text(&format!("CONNECT {to}"), &to, &[self.proxy_credentials()]);
            let tunnel = exchange.tunnel.insert(request::send(wire, &text, true, &proxy.secrets).0);
            tunnel.outcome.as_ref().ok().filter(|response| response.status / 100 == 2)?;
        }
        let mut session = None;
        if target.speaks_tls {
            wire.set_deadline_after(self.wait);
            let (tls, established) = tls::handshake(wire, target, self.trust);
            exchange.tls = Some(tls);
            session = Some(established?);
        }
        if !target.speaks_http {
            return None;
        }
        wire.set_deadline_after(self.wait);
        let (text, secrets) = (self.get(), self.secrets_of_get());
        let (request, location) = match &mut session {
            Some(session) => {
                request::send(&mut rustls::Stream::new(session, wire), &text, false, &secrets)
            }
            None => request::send(wire, &text, false, &secrets),
        };
        exchange.request = Some(request);
        location
    }

    fn proxy_credentials(&self) -> (&'static str, Option<String>) {
        ("Proxy-Authorization", self.proxy.and_then(|chosen| chosen.credentials.clone()))
    }

    /// Without a tunnel, the request has the proxy's credentials too.
    fn secrets_of_get(&self) -> Secrets {
        let proxy = self.proxy.filter(|_| !self.address.target.speaks_tls);
        proxy.iter().fold(self.address.secrets.clone(), |own, proxy| own.and(&proxy.secrets))
    }

    fn get(&self) -> String {
        let (authority, path) = (self.address.authority(), self.address.path());
        let mut headers =
            vec![("Accept", Some("*/*".into())), ("Authorization", self.address.credentials())];
        if self.proxy.is_some() && !self.address.target.speaks_tls {
            headers.push(self.proxy_credentials());
            request_text(&format!("GET http://{authority}{path}"), authority, &headers)
        } else {
            request_text(&format!("GET {path}"), authority, &headers)
        }
    }

    /// Tries again after a stall, with a small MSS and with the usual one. The small MSS must work
    /// twice, so that a server that stalls now and then is not mistaken for an MTU black hole.
    pub(super) fn retry(&self, to: SocketAddr) -> Result<Option<Retry>, Error> {
        let mss_bytes = if to.is_ipv4() { SMALL_MSS_BYTES } else { SMALL_IPV6_MSS_BYTES };
        let again = |mss_bytes: Option<u32>, wait: Duration| {
            let began = Instant::now();
            let held = open(to, mss_bytes)?.map(|stream| Self { wait, ..*self }.run(stream).0);
            Ok::<_, Error>(held.map(|exchange| (exchange, began.elapsed())))
        };
        let Some((small, took)) = again(Some(mss_bytes), RETRY_WAIT)? else { return Ok(None) };
        if small.has_stalled() {
            return Ok(Some(Retry::StallsAgain));
        }
        let wait = RETRY_WAIT.max(2 * took);
        let Some((usual, usual_took)) = again(None, wait)? else { return Ok(None) };
        if !usual.has_stalled() {
            return Ok(Some(Retry::Works(usual_took)));
        }
        let has_large_packets = small.sent_bytes.max(small.received_bytes) > mss_bytes.into();
        let works_again = has_large_packets
            && again(Some(mss_bytes), RETRY_WAIT)?.is_some_and(|(small, _)| !small.has_stalled());
        Ok(Some(if works_again {
            Retry::NeedsSmallSegments { mss_bytes }
        } else {
            Retry::Works(took)
        }))
    }

    /// Whether the port speaks plain HTTP where TLS has failed, or the reverse. No credentials are sent.
    pub(super) fn speaks_other_protocol(
        &self,
        to: SocketAddr,
        failed: &Exchange,
    ) -> Result<bool, Error> {
        let target = &self.address.target;
        let may_be = match (&failed.tls, failed.request.as_ref().map(|request| &request.outcome)) {
            _ if self.proxy.is_some() || !target.speaks_http => false,
            (Some(tls), _) => {
                matches!(tls.outcome, Err(TlsFailure::NotTls(_) | TlsFailure::Broken(_)))
            }
            (None, Some(Ok(response))) => response.status == 400,
            (None, _) => !failed.has_stalled(),
        };
        let Some(stream) = may_be.then(|| open(to, None)).transpose()?.flatten() else {
            return Ok(false);
        };
        let mut wire = Wire::new(stream);
        wire.set_deadline_after(RETRY_WAIT);
        if target.speaks_tls {
            let text = request_text("GET /", self.address.authority(), &[]);
            // A TLS port of nginx or Apache answers a plain request with 400.
            let answer = request::send(&mut wire, &text, false, &Secrets::default()).0.outcome;
            let was_http = matches!(&failed.tls, Some(tls) if matches!(tls.outcome, Err(TlsFailure::NotTls(_))));
            Ok(answer.is_ok_and(|response| response.status != 400 || was_http))
        } else {
            tls::handshake(&mut wire, &Target { speaks_tls: true, ..target.clone() }, self.trust);
            Ok(tls::is_record(&wire.start))
        }
    }
}

/// Returns None if the connect fails.
fn open(to: SocketAddr, mss_bytes: Option<u32>) -> Result<Option<TcpStream>, Error> {
    let mut connects = [Connect::begin_with(to, |socket| {
        Ok(mss_bytes.map_or(Ok(()), |bytes| socket.set_tcp_mss(bytes)).doing("set the MSS")?)
    })?];
    connect::wait(&mut connects, Instant::now() + RETRY_WAIT, |_| false);
    connects[0].is_connected().then(|| connects[0].take_stream()).transpose()
}

fn request_text(start: &str, host: &str, headers: &[(&str, Option<String>)]) -> String {
    let lines =
        headers.iter().filter_map(|(name, value)| Some(format!("{name}: {}\r\n", value.as_ref()?)));
    let lines: String = lines.collect();
    format!("{start} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: {USER_AGENT}\r\n{lines}\r\n")
}
