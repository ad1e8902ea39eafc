pub(super) mod certificate_expired;
pub(super) mod certificate_name_mismatch;
pub(super) mod certificate_untrusted;
pub(super) mod tls_handshake_failed;
