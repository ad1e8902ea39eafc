//! One test connection, and what the kernel says of it.

use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use netdoc_core::evidence::check::Ending;
use netdoc_linux::{Context, sockopts};
use socket2::{SockRef, TcpKeepalive};

use super::trial::{Arrivals, PROBE_INTERVAL, Seen};
use crate::Error;
use crate::connect::{self, Connect};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The kernel gives up after this many probes in a row without an answer.
const MOST_PROBES: u32 = 60;

pub(super) enum Line {
    Connecting(Connect, Instant),
    Open(TcpStream),
    Failed(Ending),
    Ended(Seen),
}

impl Line {
    pub(super) fn begin(to: SocketAddr) -> Result<Self, Error> {
        Ok(Self::Connecting(Connect::begin_with(to, connect::close_with_reset)?, Instant::now()))
    }

    pub(super) fn look(&mut self) -> Result<Seen, Error> {
        match self {
            Self::Connecting(connect, began) => {
                connect::wait(std::slice::from_mut(connect), Instant::now(), |_| true);
                *self = match connect.ended().cloned() {
                    Some((Ending::Connected { .. }, _)) => {
                        let stream = connect.take_stream()?;
                        stream.set_nonblocking(true).doing("configure the TCP socket")?;
                        Self::Open(stream)
                    }
                    Some((ending, _)) => Self::Failed(ending),
                    None if began.elapsed() >= CONNECT_TIMEOUT => Self::Failed(Ending::Silence),
                    None => return Ok(Seen::Connecting),
                };
                self.look()
            }
            Self::Open(stream) => {
                let seen = look_at(stream)?;
                if !matches!(seen, Seen::Open(_)) {
                    *self = Self::Ended(seen);
                }
                Ok(seen)
            }
            Self::Failed(_) => Ok(Seen::Gone),
            Self::Ended(seen) => Ok(*seen),
        }
    }

    /// If the connection has been idle for a second, the kernel sends the first probe at once.
    pub(super) fn start_probes(&self) -> Result<(), Error> {
        let Self::Open(stream) = self else { return Ok(()) };
        // socket2 sets SO_KEEPALIVE first. Only then does TCP_KEEPIDLE count the past idle time.
        let timing = TcpKeepalive::new()
            .with_time(PROBE_INTERVAL)
            .with_interval(PROBE_INTERVAL)
            .with_retries(MOST_PROBES);
        Ok(SockRef::from(stream).set_tcp_keepalive(&timing).doing("turn TCP keepalive on")?)
    }
}

fn look_at(mut stream: &TcpStream) -> Result<Seen, Error> {
    // A greeting is thrown away. One read at a time limits what a server that streams can send.
    let has_data = match stream.read(&mut [0; 16_384]).map_err(|error| error.kind()) {
        Ok(0) | Err(ErrorKind::BrokenPipe) => return Ok(Seen::Closed { by_reset: false }),
        Ok(_) => true,
        Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => false,
        Err(ErrorKind::ConnectionReset) => return Ok(Seen::Closed { by_reset: true }),
        Err(_) => return Ok(Seen::Gone),
    };
    let (segments, since_ack) = sockopts::arrivals(stream).doing("read the connection's state")?;
    // The SYN-ACK counts, so only a kernel without this counter gives 0.
    if segments == 0 {
        return Err(Error::Usage("--measure needs Linux 4.2 or later".into()));
    }
    Ok(Seen::Open(Arrivals { segments, since_ack, has_data }))
}
