//! Lets one netdoc at a time change a namespace.
//!
//! An abstract socket name belongs to its network namespace and dies with its process, so there is
//! no lock file to go stale.

use std::io::ErrorKind;
use std::os::unix::net::UnixListener;
use std::thread;
use std::time::{Duration, Instant};

use netdoc_core::finding::Place;
use netdoc_core::look;
use netdoc_linux::{Context, advice};
use nix::sys::socket::{getsockopt, sockopt};

use crate::{Error, Result, control, lease};

const NAME: &str = "netdoc-netem-lock";
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const RETRY_DELAY: Duration = Duration::from_millis(10);

pub(crate) struct Lock {
    _held: Option<UnixListener>,
}

impl Lock {
    pub(crate) fn take() -> Result<Self> {
        let start = Instant::now();
        loop {
            if let Some(lock) = Self::try_take()? {
                return Ok(lock);
            }
            if start.elapsed() > LOCK_TIMEOUT {
                return Err(Error::Busy(advice!(
                    "another process holds the lock @{NAME}. {} shows which process",
                    look!(Place::Examined, "ss -xlp")
                )));
            }
            thread::sleep(RETRY_DELAY);
        }
    }

    pub(crate) fn try_take() -> Result<Option<Self>> {
        match lease::listen(NAME) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                // Any user can take the name, but must not stop root from removing an impairment.
                let holder = lease::call(NAME)
                    .ok()
                    .and_then(|socket| getsockopt(&socket, sockopt::PeerCredentials).ok());
                Ok(holder
                    .filter(|holder| !control::trusted(holder.uid()))
                    .map(|_| Self { _held: None }))
            }
            result => Ok(Some(Self { _held: Some(result.doing("take the netem lock")?) })),
        }
    }
}
