//! Sends one HTTP request, and reads the start of its response.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use netdoc_core::evidence::check::{Break, Request, RequestFailure, Response};

use super::wire::how_it_broke;
use super::{outside_text, tls};
use crate::http::response::{Head, Part, ResponseReader};
use crate::secrets::Secrets;

/// Enough to show that full-size packets arrive.
const MOST_BODY_BYTES: u64 = 64 << 10;
const KEPT_BODY_BYTES: usize = 4096;
/// These headers mark a response that a forward proxy made itself.
const PROXY_HEADERS: [&str; 2] = ["x-squid-error", "proxy-authenticate"];

struct Progress<'a> {
    secrets: &'a Secrets,
    response: Option<Response>,
    /// The start of the answer, and then of the body.
    kept: Vec<u8>,
    is_text: bool,
    is_endless: bool,
    location: Option<String>,
}

/// Also returns the `Location` header, exactly as the server sent it. Nothing else in the result
/// repeats the `secrets`.
pub(super) fn send(
    stream: &mut (impl Read + Write),
    text: &str,
    is_tunnel: bool,
    secrets: &Secrets,
) -> (Request, Option<String>) {
    let (began, mut progress) = (Instant::now(), Progress::new(secrets));
    let ending = progress.exchange(stream, text, is_tunnel, began);
    let excerpt = excerpt(&progress.kept).filter(|_| progress.is_text);
    let outcome = match (progress.response, ending) {
        (Some(response), ending) => Ok(Response {
            broke: ending.err().as_ref().map(how_it_broke),
            mentions_certificate: excerpt
                .as_ref()
                .is_some_and(|text| text.to_lowercase().contains("certificate")),
            // A body can repeat a secret in more encodings than netdoc can recognise.
            excerpt: excerpt.filter(|_| secrets.is_empty()),
            ..response
        }),
        (None, Err(error)) if error.kind() != ErrorKind::InvalidInput => Err(tls::alert(&error)
            .map_or(RequestFailure::Broken(how_it_broke(&error)), RequestFailure::Alert)),
        (None, _) => Err(RequestFailure::NotHttp(outside_text(secrets.hide(&progress.kept)))),
    };
    (Request { took: began.elapsed(), outcome }, progress.location)
}

impl<'a> Progress<'a> {
    fn new(secrets: &'a Secrets) -> Self {
        Self {
            secrets,
            response: None,
            kept: Vec::new(),
            is_text: false,
            is_endless: false,
            location: None,
        }
    }

    fn exchange(
        &mut self,
        stream: &mut (impl Read + Write),
        text: &str,
        is_tunnel: bool,
        began: Instant,
    ) -> io::Result<()> {
        // Even if the write fails, the server may have sent a reason, so its answer is still read.
        let sent = stream.write_all(text.as_bytes());
        let (mut reader, mut buffer) = (ResponseReader::new(is_tunnel), vec![0; 16 << 10]);
        let (mut first_byte, mut last_byte) = (None, began);
        while !reader.is_complete() && !self.has_enough() {
            let length = match stream.read(&mut buffer) {
                Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                read => read,
            };
            let length = match length.map_err(|error| (how_it_broke(&error), error)) {
                Ok(length) => length,
                Err((Break::Closed, _)) if reader.ends_with_close() => return Ok(()),
                // A body that is still arriving when the time is up is only slow.
                Err((Break::Stalled, _))
                    if self.response.is_some() && last_byte.elapsed() < began.elapsed() / 2 =>
                {
                    return Ok(());
                }
                Err((_, error)) if error.get_ref().is_some() => return Err(error),
                Err((_, error)) => return sent.and(Err(error)),
            };
            last_byte = Instant::now();
            let first_byte = *first_byte.get_or_insert(began.elapsed());
            if self.response.is_none() {
                self.keep(&buffer[..length]);
            }
            reader
                .feed(&buffer[..length], |part| self.take(&part, first_byte))
                .map_err(|_| ErrorKind::InvalidInput)?;
        }
        Ok(())
    }

    fn has_enough(&self) -> bool {
        self.is_endless
            || self.response.as_ref().is_some_and(|seen| seen.body_bytes >= MOST_BODY_BYTES)
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.kept.extend(bytes.iter().take(KEPT_BODY_BYTES - self.kept.len()));
    }

    fn take(&mut self, part: &Part<'_>, first_byte: Duration) {
        match *part {
            Part::Head(head) => {
                let text = |name| head.header(name).map(String::from_utf8_lossy);
                let kind = text("content-type").unwrap_or_default();
                self.is_text = ["text", "json", "xml"].iter().any(|part| kind.contains(part))
                    && head.header("content-encoding").is_none();
                self.is_endless = head.lists("content-type", "text/event-stream");
                self.location = text("location").map(Into::into);
                self.kept.clear();
                self.response = Some(Response { first_byte, ..described(head, self.secrets) });
            }
            Part::Body(bytes) => {
                self.keep(bytes);
                self.response.iter_mut().for_each(|seen| seen.body_bytes += bytes.len() as u64);
            }
        }
    }
}

fn described(head: &Head<'_>, secrets: &Secrets) -> Response {
    let server = head.header("server").map(outside_text);
    let is_forward_proxy = |server: &String| server.to_lowercase().starts_with("tinyproxy");
    Response {
        status: head.status,
        reason: outside_text(secrets.hide(head.reason.as_bytes())),
        expected_bytes: head.content_length(),
        is_from_proxy: head.status == 407
            || server.as_ref().is_some_and(is_forward_proxy)
            || PROXY_HEADERS.iter().any(|name| head.header(name).is_some()),
        server: head.header("server").map(|text| outside_text(secrets.hide(text))),
        ..Response::default()
    }
}

fn excerpt(body: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(body);
    let lowercase = text.to_ascii_lowercase();
    let text = match lowercase.find("<title>").zip(lowercase.find("</title>")) {
        Some((start, end)) => text.get(start + "<title>".len()..end)?,
        None if lowercase.contains("<html") => return None,
        None => &text,
    };
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    (!words.is_empty()).then(|| outside_text(words.as_bytes()))
}
