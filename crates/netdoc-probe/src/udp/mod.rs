//! Whether UDP gets through to a port, from replies and the socket's error queue.

use std::net::SocketAddr;
use std::time::Duration;

use netdoc_linux::{Context, Errno, datagram};
use socket2::{Domain, Socket, Type};

use crate::clock::Clock;
use crate::{Cause, Error, Failure, wait};

/// Hosts send about one ICMP error a second to each peer, so a faster retry would learn nothing.
const RETRY: Duration = Duration::from_millis(1100);
const PAYLOAD: &[u8] = b"netdoc\n";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Open,
    Closed,
    Filtered,
    Unreachable,
    NoAnswer,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Closed => "closed",
            Self::Filtered => "filtered",
            Self::Unreachable => "unreachable",
            Self::NoAnswer => "no-answer",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Reply { bytes: usize, from: SocketAddr, rtt: Duration },
    Failed { failure: Failure, rtt: Option<Duration> },
    Silence { probes: u32 },
}

impl Answer {
    pub fn state(&self, to: SocketAddr) -> State {
        match self {
            Self::Reply { .. } => State::Open,
            Self::Silence { .. } => State::NoAnswer,
            Self::Failed { failure, .. } => match failure.cause {
                // Only the host itself can know that a port is closed; from a router it is a filter.
                Cause::Refused if failure.reported_by == Some(to.ip()) => State::Closed,
                Cause::Refused | Cause::Prohibited | Cause::LocalFirewall => State::Filtered,
                _ => State::Unreachable,
            },
        }
    }
}

pub async fn probe(to: SocketAddr, timeout: Duration) -> Result<Answer, Error> {
    // Not connected, so that a reply from another port arrives too.
    let socket =
        Socket::new(Domain::for_address(to), Type::DGRAM, None).doing("open a UDP socket")?;
    datagram::ask_for_details(&socket, to.is_ipv6()).doing("configure the UDP socket")?;
    let socket = wait::watch(socket)?;
    let clock = Clock::start();
    let mut buffer = vec![0; 1 << 16];
    let (mut probes, mut sent) = (0, Duration::ZERO);
    loop {
        match datagram::receive(&socket, &mut buffer) {
            Ok(None) => {}
            received => {
                let received = received.doing("read from the UDP socket")?.unwrap_or_default();
                let rtt = clock.arrival(received.stamped).since(sent);
                let from = received.address.filter(|from| from.ip() == to.ip());
                match (from, received.error.map(|error| Failure::of_queued(&error))) {
                    (Some(from), None) => {
                        return Ok(Answer::Reply { bytes: received.length, from, rtt });
                    }
                    (Some(_), Some(Some(failure))) => {
                        return Ok(Answer::Failed { failure, rtt: Some(rtt) });
                    }
                    _ => continue,
                }
            }
        }
        if clock.now() >= timeout {
            return Ok(Answer::Silence { probes });
        }
        if clock.now() >= RETRY * probes {
            (probes, sent) = (probes + 1, clock.now());
            if let Err(error) = socket2::SockRef::from(&socket).send_to(PAYLOAD, &to.into()) {
                let failure =
                    Failure::of_send(Errno::from_raw(error.raw_os_error().unwrap_or_default()));
                return Ok(Answer::Failed { failure, rtt: None });
            }
        }
        tokio::select! {
            () = wait::readable(Some(&socket)) => {}
            () = wait::until(clock.instant(timeout.min(RETRY * probes))) => {}
        }
    }
}
