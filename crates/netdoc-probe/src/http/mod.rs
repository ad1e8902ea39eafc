//! The HTTP/1.1 and TLS code that `check` and `load` share.

mod address;
pub mod response;
mod trust;

pub use address::Address;
pub(crate) use address::{basic_credentials, literal, may_have_split_password};
pub use trust::Trust;
pub(crate) use trust::{Roots, crypto_provider};

pub(crate) const USER_AGENT: &str = concat!("netdoc/", env!("CARGO_PKG_VERSION"));
