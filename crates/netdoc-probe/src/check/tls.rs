//! One TLS handshake, and why it failed.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use netdoc_core::evidence::check::{Alert, Target, Tls, TlsFailure};
use rustls::client::ResolvesClientCert;
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ClientConnection, ProtocolVersion, SignatureScheme};

use super::certificate::Verifier;
use super::outside_text;
use super::wire::{Wire, how_it_broke};
use crate::http::{Trust, crypto_provider};

/// Has no certificate, and notes whether the server asked for one.
#[derive(Debug, Default)]
struct NoClientCertificate(AtomicBool);

impl ResolvesClientCert for NoClientCertificate {
    fn resolve(&self, _issuers: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.store(true, Ordering::Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

/// Also returns the session, if the handshake succeeded.
pub(super) fn handshake(
    wire: &mut Wire,
    target: &Target,
    trust: &Trust,
) -> (Tls, Option<ClientConnection>) {
    let provider = crypto_provider();
    let verifier = Arc::new(Verifier {
        roots: trust.roots().clone(),
        algorithms: provider.signature_verification_algorithms,
        seen: OnceLock::new(),
    });
    let client_certificate = Arc::new(NoClientCertificate::default());
    let began = Instant::now();
    let shake_hands = || {
        let name = ServerName::try_from(target.host.clone()).map_err(io::Error::other)?;
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_cert_resolver(client_certificate.clone());
        config.alpn_protocols.extend(target.speaks_http.then(|| b"http/1.1".to_vec()));
        let mut session = ClientConnection::new(config.into(), name).map_err(io::Error::other)?;
        while session.is_handshaking() {
            session.complete_io(wire)?;
        }
        Ok(session)
    };
    let session: io::Result<ClientConnection> = shake_hands();
    let seen = verifier.seen.get().cloned().unwrap_or_default();
    let outcome = match (&session, seen.failure) {
        (Ok(session), _) if session.protocol_version() == Some(ProtocolVersion::TLSv1_2) => {
            Ok("TLS 1.2".into())
        }
        (Ok(_), _) => Ok("TLS 1.3".into()),
        (Err(_), Some(failure)) => Err(failure),
        (Err(error), None) => Err(failure(error, &wire.start)),
    };
    let tls = Tls {
        took: began.elapsed(),
        outcome,
        chain: seen.chain,
        is_for_this_name: seen.is_for_this_name,
        asks_for_client_certificate: client_certificate.0.load(Ordering::Relaxed),
        roots: trust.file.clone().unwrap_or("the system's trust store".into()),
        root_count: trust.roots().store.len(),
        roots_are_chosen: trust.file.is_some(),
    };
    (tls, session.ok())
}

/// Whether the bytes begin a TLS alert or handshake record of version 3.x.
pub(super) fn is_record(start: &[u8]) -> bool {
    matches!(start, [21 | 22] | [21 | 22, 3, ..])
}

fn failure(error: &io::Error, start: &[u8]) -> TlsFailure {
    match (alert(error), error.get_ref()) {
        _ if !start.is_empty() && !is_record(start) => TlsFailure::NotTls(outside_text(start)),
        (Some(alert), _) => TlsFailure::Alert(alert),
        (None, Some(inner)) if error.kind() != io::ErrorKind::UnexpectedEof => {
            TlsFailure::Other(outside_text(inner.to_string().as_bytes()))
        }
        _ => TlsFailure::Broken(how_it_broke(error)),
    }
}

/// The TLS alert that was received.
pub(super) fn alert(error: &io::Error) -> Option<Alert> {
    let rustls::Error::AlertReceived(alert) = error.get_ref()?.downcast_ref()? else { return None };
    if *alert == rustls::AlertDescription::UnrecognisedName {
        return Some(Alert::UnrecognisedName);
    }
    let mut words = String::new();
    let mut follows_lowercase = false;
    for letter in format!("{alert:?}").chars() {
        words.extend((follows_lowercase && letter.is_uppercase()).then_some(' '));
        words.push(letter.to_ascii_lowercase());
        follows_lowercase = letter.is_lowercase();
    }
    Some(Alert::Other(words))
}
