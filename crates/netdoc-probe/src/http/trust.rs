//! The trusted root certificates, against which a server's certificate is verified.

use std::sync::{Arc, OnceLock};

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// The default is the system's trust store, which is read when it is first needed.
#[derive(Debug, Default)]
pub struct Trust {
    /// The name of the file that the user chose.
    pub(crate) file: Option<String>,
    roots: OnceLock<Arc<Roots>>,
}

#[derive(Debug)]
pub(crate) struct Roots {
    pub(crate) store: RootCertStore,
    pub(crate) certificates: Vec<CertificateDer<'static>>,
}

impl Roots {
    fn of(certificates: Vec<CertificateDer<'static>>) -> Arc<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        Arc::new(Self { store, certificates })
    }
}

impl Trust {
    /// The error is the reason, as a clause.
    pub fn of_pem(file: String, text: &str) -> Result<Self, String> {
        // A certificate that was copied from YAML is indented.
        let lines = text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
        let certificates: Result<_, _> = CertificateDer::pem_slice_iter(lines.as_bytes()).collect();
        let roots =
            Roots::of(certificates.map_err(|_| "a certificate in it is cut off or damaged")?);
        match (roots.certificates.len(), roots.store.len()) {
            (0, _) => Err("it has no line -----BEGIN CERTIFICATE-----. If it is in DER format, \
                 `openssl x509 -inform der -in FILE` converts it"
                .into()),
            (_, 0) => Err("the certificate in it is damaged".into()),
            _ => Ok(Self { file: Some(file), roots: roots.into() }),
        }
    }

    pub(crate) fn roots(&self) -> &Arc<Roots> {
        self.roots.get_or_init(|| Roots::of(rustls_native_certs::load_native_certs().certs))
    }
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but it cross-compiles for musl with little code"
)]
pub(crate) fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
