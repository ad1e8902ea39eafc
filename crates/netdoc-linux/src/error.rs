//! A failed system call. It keeps the errno, so that callers can name a missing privilege.

use std::io;

use netdoc_core::{Lack, Missing};
use nix::errno::Errno;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, thiserror::Error)]
#[error("cannot {action}: {}", self.cause())]
pub struct Error {
    action: String,
    pub errno: Errno,
    /// The cause in words, from netlink or from [`Error::because`].
    pub detail: Option<String>,
}

impl Error {
    pub fn new(action: impl Into<String>, errno: Errno) -> Self {
        Self { action: action.into(), errno, detail: None }
    }

    pub fn of_io(action: impl Into<String>, error: &io::Error) -> Self {
        match error.raw_os_error() {
            Some(code) => Self::new(action, Errno::from_raw(code)),
            None => Self::new(action, Errno::EIO).because(error.to_string()),
        }
    }

    /// Gives the cause to show instead of the errno's description.
    #[must_use]
    pub fn because(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    pub fn is_permission(&self) -> bool {
        matches!(self.errno, Errno::EPERM | Errno::EACCES)
    }

    /// Gives the cause of a permission error, and leaves any other error as it is.
    #[must_use]
    pub fn if_forbidden(self, detail: &str) -> Self {
        if self.is_permission() { self.because(detail) } else { self }
    }

    /// Whether the call failed for lack of descriptors, memory or processes, and not because of the
    /// request.
    pub fn is_shortage(&self) -> bool {
        matches!(
            self.errno,
            Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::ENOBUFS | Errno::EAGAIN
        )
    }

    pub fn cause(&self) -> String {
        self.detail.clone().unwrap_or_else(|| match self.errno {
            Errno::EAFNOSUPPORT => {
                "the kernel does not support this address family (IPv6 may be disabled at boot)"
                    .into()
            }
            Errno::EMFILE => {
                "netdoc has reached its limit on open files. Raise it with `ulimit -n`".into()
            }
            errno => errno.desc().to_lowercase(),
        })
    }
}

impl From<Error> for Missing {
    fn from(error: Error) -> Self {
        Self::of(if error.is_permission() { Lack::Rights } else { Lack::Other }, error.to_string())
    }
}

/// Names what was being done, as the words after "cannot".
pub trait Context<T> {
    fn doing(self, action: impl Into<String>) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn doing(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|error| Error::of_io(action, &error))
    }
}

impl<T> Context<T> for nix::Result<T> {
    fn doing(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|errno| Error::new(action, errno))
    }
}

impl<T> Context<T> for Result<T> {
    fn doing(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|error| Error { action: action.into(), ..error })
    }
}
