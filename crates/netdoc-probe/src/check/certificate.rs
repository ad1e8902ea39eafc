//! Verifies a server's certificates as curl would, and keeps what a finding needs of them.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use netdoc_core::evidence::check::{Certificate, Date, TlsFailure};
use netdoc_core::util::address;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, SignatureScheme};
use x509_parser::oid_registry::OID_PKIX_ACCESS_DESCRIPTOR_CA_ISSUERS;
use x509_parser::prelude::{
    ASN1Time, GeneralName, ParsedExtension, X509Certificate, X509Name, X509Version,
};

use super::outside_text;
use crate::http::Roots;

#[derive(Debug)]
pub(crate) struct Verifier {
    pub(crate) roots: Arc<Roots>,
    pub(crate) algorithms: WebPkiSupportedAlgorithms,
    pub(crate) seen: OnceLock<Seen>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Seen {
    pub(super) chain: Vec<Certificate>,
    pub(super) is_for_this_name: bool,
    pub(super) failure: Option<TlsFailure>,
}

impl Verifier {
    fn examine(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Seen {
        let Some(described) = describe(own) else {
            let failure =
                TlsFailure::Certificate("the server did not send a valid X.509 certificate".into());
            return Seen { failure: Some(failure), ..Seen::default() };
        };
        let parsed = ParsedCertificate::try_from(own);
        let is_for_this_name = if described.names.is_empty() {
            common_name_matches(&described.subject, &name.to_str())
        } else {
            parsed.as_ref().is_ok_and(|parsed| verify_server_name(parsed, name).is_ok())
        };
        let chained = parsed.and_then(|parsed| {
            // rustls rejects a CA certificate as a server certificate. OpenSSL accepts it if it is
            // trusted.
            if self.roots.certificates.contains(own) {
                return Ok(());
            }
            let (roots, algorithms) = (&self.roots.store, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )
        });
        let chained =
            chained.or_else(|error| self.is_trusted_version_1(own).then_some(()).ok_or(error));
        let validity = described.not_before.unix_s..=described.not_after.unix_s;
        let failure = match chained {
            _ if !validity.contains(&now.as_secs().cast_signed()) => Some(TlsFailure::Dates),
            Ok(()) => (!is_for_this_name).then_some(TlsFailure::Name),
            Err(_) if described.is_self_signed && !self.roots.certificates.contains(own) => {
                Some(TlsFailure::UnknownIssuer)
            }
            Err(error) => Some(chain_failure(&error)),
        };
        let others = intermediates.iter().filter_map(describe);
        Seen { chain: [described].into_iter().chain(others).collect(), is_for_this_name, failure }
    }

    /// rustls cannot read X.509 version 1, which `openssl x509 -req` makes before OpenSSL 3.2.
    fn is_trusted_version_1(&self, own: &CertificateDer<'_>) -> bool {
        let Some(parsed) = version_1(own) else { return false };
        let has_signed = |root: &CertificateDer<'_>| {
            x509_parser::parse_x509_certificate(root).is_ok_and(|(_, root)| {
                let (message, signature) =
                    (parsed.tbs_certificate.as_ref(), &parsed.signature_value.data);
                root.subject() == parsed.issuer()
                    && is_signed_by(&root, self.algorithms.all, message, signature)
            })
        };
        self.roots.certificates.iter().any(has_signed)
    }

    /// Verifies a handshake signature. Returns None if the certificate is not X.509 version 1.
    fn verify_with_version_1(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Option<Result<HandshakeSignatureValid, rustls::Error>> {
        let parsed = version_1(certificate)?;
        let (_, algorithms) =
            self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme)?;
        let is_valid = is_signed_by(&parsed, algorithms, message, signed.signature());
        Some(
            is_valid
                .then(HandshakeSignatureValid::assertion)
                .ok_or(CertificateError::BadSignature.into()),
        )
    }
}

fn version_1<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
    (parsed.version() == X509Version::V1).then_some(parsed)
}

fn is_signed_by(
    signer: &X509Certificate<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.public_key().subject_public_key.data;
    algorithms.iter().any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.seen.get_or_init(|| self.examine(own, intermediates, name, now)).failure {
            None => Ok(ServerCertVerified::assertion()),
            Some(_) => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_with_version_1(message, certificate, signature).unwrap_or_else(|| {
            verify_tls12_signature(message, certificate, signature, &self.algorithms)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verify_with_version_1(message, certificate, signature).unwrap_or_else(|| {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn chain_failure(error: &rustls::Error) -> TlsFailure {
    use CertificateError as E;
    // rustls passes on some of the verifier's errors without a variant of its own.
    let name = format!("{error:?}");
    let words = match error {
        rustls::Error::InvalidCertificate(
            E::Expired | E::ExpiredContext { .. } | E::NotValidYet | E::NotValidYetContext { .. },
        ) => return TlsFailure::Dates,
        rustls::Error::InvalidCertificate(E::UnknownIssuer) => return TlsFailure::UnknownIssuer,
        _ if name.contains("BadSignature") => {
            "a trusted CA has the same name as the certificate's issuer, but a different key. \
             The CA may have been recreated"
        }
        _ if name.contains("UnsupportedCertVersion") => {
            "the certificate is X.509 version 1, and no trusted CA has signed it directly"
        }
        _ if name.contains("CaUsedAsEndEntity") => "the certificate is marked as a CA certificate",
        _ if name.contains("EndEntityUsedAsCa") => "the certificate's issuer is not marked as a CA",
        _ if name.contains("InvalidPurpose") => {
            "the certificate's extended key usage does not allow server authentication"
        }
        _ if name.contains("UnsupportedSignatureAlgorithm") => {
            "the certificate is signed with an algorithm that netdoc does not accept, such as SHA-1"
        }
        _ => return TlsFailure::Certificate(outside_text(error.to_string().as_bytes())),
    };
    TlsFailure::Certificate(words.into())
}

fn common_name_matches(common_name: &str, host: &str) -> bool {
    let host = host.trim_end_matches('.');
    let under_wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
    common_name.eq_ignore_ascii_case(host)
        || host.parse::<IpAddr>().is_err()
            && under_wildcard.is_some_and(|pattern| common_name.eq_ignore_ascii_case(&pattern))
}

fn describe(der: &CertificateDer<'_>) -> Option<Certificate> {
    let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
    let short = |name: &X509Name<'_>| {
        let common = name.iter_common_name().find_map(|common| common.as_str().ok());
        outside_text(common.map_or(name.to_string(), str::to_owned).as_bytes())
    };
    let mut certificate = Certificate {
        subject: short(parsed.subject()),
        issuer: short(parsed.issuer()),
        not_before: date(parsed.validity().not_before),
        not_after: date(parsed.validity().not_after),
        is_self_signed: parsed.subject() == parsed.issuer(),
        ..Certificate::default()
    };
    for extension in parsed.extensions() {
        match extension.parsed_extension() {
            ParsedExtension::SubjectAlternativeName(names) => {
                certificate.names.extend(names.general_names.iter().filter_map(host_name));
            }
            ParsedExtension::AuthorityInfoAccess(access) => {
                certificate.issuer_url =
                    access.iter().find_map(|entry| match entry.access_location {
                        GeneralName::URI(url)
                            if entry.access_method == OID_PKIX_ACCESS_DESCRIPTOR_CA_ISSUERS =>
                        {
                            Some(outside_text(url.as_bytes()))
                        }
                        _ => None,
                    });
            }
            _ => {}
        }
    }
    Some(certificate)
}

fn host_name(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(outside_text(name.as_bytes())),
        GeneralName::IPAddress(bytes) => Some(address::from_octets(bytes)?.to_string()),
        _ => None,
    }
}

fn date(time: ASN1Time) -> Date {
    // A certificate that never expires ends in the last second of the year 9999, which is outside
    // jiff's range.
    let moment = jiff::Timestamp::from_second(time.timestamp()).unwrap_or(jiff::Timestamp::MAX);
    Date { unix_s: time.timestamp(), shown: moment.strftime("%Y-%m-%d %H:%M UTC").to_string() }
}
