//! Keeps the secrets of a URL out of netdoc's output.
//!
//! A name does not tell whether a value is secret. So the user, the password and the value of every
//! query and path parameter count as secrets.

mod sent;
pub mod typed;
mod url;

pub(crate) use self::url::without_secrets;
pub(crate) use sent::Secrets;

/// What is printed in place of a secret.
const HIDDEN: &str = "***";
