//! Lets one netdoc at a time change a namespace.
//!
//! An abstract socket name belongs to its network namespace and dies with its process, so there is
//! no lock file to go stale.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::thread;
use std::time::{Duration, Instant};

use netdoc_linux::Context;

use crate::{Error, Result};

const NAME: &str = "netdoc-netem-lock";
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Lock {
    _held: UnixListener,
}

impl Lock {
    pub(crate) fn take() -> Result<Self> {
        let start = Instant::now();
        loop {
            match SocketAddr::from_abstract_name(NAME)
                .and_then(|name| UnixListener::bind_addr(&name))
            {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                result => return Ok(Self { _held: result.doing("take the netem lock")? }),
            }
            if start.elapsed() > PATIENCE {
                return Err(Error::Busy(format!(
                    "another process holds @{NAME}. `ss -xlp` shows which"
                )));
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}
