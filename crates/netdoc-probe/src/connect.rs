//! A TCP connect that does not block, and that tells how it ended.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use netdoc_core::evidence::check::{Ending, IcmpError, IcmpKind};
use netdoc_linux::datagram::{self, QueuedError};
use netdoc_linux::{Context, Errno, poll, sockopts};
use socket2::{Domain, Socket, Type};

use crate::{Cause, Error, failure};

/// A SYN that this host drops causes no poll event, so the sockets are checked this often.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Connect {
    pub(crate) to: SocketAddr,
    /// 0 if the connect failed before it was given a port.
    pub(crate) source_port: u16,
    /// None if the kernel lacks the address family.
    socket: Option<Socket>,
    began: Instant,
    ended: Option<(Ending, Duration)>,
}

impl Connect {
    pub(crate) fn begin(to: SocketAddr) -> Result<Self, Error> {
        Self::begin_with(to, |_| Ok(()))
    }

    /// `prepare` sets the socket's options, or binds it.
    pub(crate) fn begin_with(
        to: SocketAddr,
        prepare: impl FnOnce(&Socket) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let socket = match Socket::new(Domain::for_address(to), Type::STREAM.nonblocking(), None) {
            Err(error) if errno_of(&error) == Errno::EAFNOSUPPORT => {
                let ended = Some((Ending::NoRoute, Duration::ZERO));
                return Ok(Self { to, source_port: 0, socket: None, began: Instant::now(), ended });
            }
            opened => opened.doing("open a TCP socket")?,
        };
        datagram::ask_for_details(&socket, to.is_ipv6()).doing("configure the TCP socket")?;
        prepare(&socket)?;
        let began = Instant::now();
        let ending = match socket.connect(&to.into()).map_err(|error| errno_of(&error)) {
            Ok(()) | Err(Errno::EINPROGRESS) => None,
            Err(Errno::ENETUNREACH | Errno::EHOSTUNREACH | Errno::EINVAL) => Some(Ending::NoRoute),
            Err(Errno::EADDRNOTAVAIL) => Some(Ending::NoLocalPort),
            Err(Errno::EACCES | Errno::EPERM) => Some(Ending::Forbidden),
            Err(errno) => Some(failed(errno, datagram::queued_error(&socket))),
        };
        let ended = ending.map(|ending| (ending, began.elapsed()));
        let local = socket.local_addr().ok().and_then(|local| local.as_socket());
        let source_port = local.map_or(0, |local| local.port());
        // If the kernel chooses the destination's own port, the socket connects to itself. It
        // chooses only a port on which nothing listens.
        if local == Some(to) {
            close_with_reset(&socket)?;
            let ended = Some((Ending::Reset, began.elapsed()));
            return Ok(Self { to, source_port, socket: None, began, ended });
        }
        Ok(Self { to, source_port, socket: Some(socket), began, ended })
    }

    /// The result and the time that it took. None while the connect is in progress.
    pub(crate) fn ended(&self) -> Option<&(Ending, Duration)> {
        self.ended.as_ref()
    }

    pub(crate) fn is_connected(&self) -> bool {
        matches!(self.ended, Some((Ending::Connected { .. }, _)))
    }

    /// A connect that is still in progress counts as unanswered.
    pub(crate) fn finish(self) -> (Ending, Duration) {
        self.ended.unwrap_or((Ending::Silence, self.began.elapsed()))
    }

    /// Takes the connection, and makes it blocking.
    pub(crate) fn take_stream(&mut self) -> Result<TcpStream, Error> {
        let take = |socket: Socket| {
            datagram::ignore_icmp_errors(&socket, self.to.is_ipv6())?;
            socket.set_nonblocking(false)?;
            socket.set_tcp_nodelay(true)?;
            Ok(socket.into())
        };
        let socket = self.socket.take().ok_or(io::Error::from(io::ErrorKind::NotConnected));
        Ok(socket.and_then(take).doing("use the connection")?)
    }

    fn update(&mut self) {
        let Some(socket) = self.socket.as_ref().filter(|_| self.ended.is_none()) else { return };
        // Read first: a handshake that ends after this is caught by the poll.
        let handshake = sockopts::handshake(socket).ok();
        let ending = if poll::any_connected([socket.as_fd()], Duration::ZERO) {
            let errno = socket.take_error().ok().flatten().map(|error| errno_of(&error));
            let queued = datagram::queued_error(socket);
            match (errno, queued) {
                // The server accepted the connection and then closed it.
                (None, None) | (Some(Errno::ECONNRESET | Errno::EPIPE), _) => Ending::Connected {
                    resent_syns: handshake.map_or(0, |handshake| handshake.retransmits),
                },
                (Some(errno), _) | (_, Some(QueuedError { errno, .. })) => failed(errno, queued),
            }
        } else if handshake.is_some_and(|seen| seen.retransmits > 0 && seen.resent_in_flight == 0) {
            Ending::NeverSent
        } else {
            return;
        };
        self.ended = Some((ending, self.began.elapsed()));
    }
}

/// Returns when all have ended, when `is_enough` says so, or at `deadline`.
pub(crate) fn wait(
    connects: &mut [Connect],
    deadline: Instant,
    is_enough: impl Fn(&[Connect]) -> bool,
) {
    loop {
        connects.iter_mut().for_each(Connect::update);
        let left = deadline.saturating_duration_since(Instant::now());
        let pending = || connects.iter().filter(|connect| connect.ended.is_none());
        if left.is_zero() || pending().next().is_none() || is_enough(connects) {
            return;
        }
        let sockets = pending().filter_map(|connect| Some(connect.socket.as_ref()?.as_fd()));
        poll::any_connected(sockets, left.min(POLL_INTERVAL));
    }
}

/// Makes a probe's socket close with a reset. That leaves no TIME_WAIT, and the server need not
/// handle an empty connection.
pub(crate) fn close_with_reset(socket: &Socket) -> Result<(), Error> {
    Ok(socket.set_linger(Some(Duration::ZERO)).doing("configure the TCP socket")?)
}

pub(crate) fn errno_of(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or_default())
}

fn failed(errno: Errno, queued: Option<QueuedError>) -> Ending {
    match (queued.as_ref().and_then(icmp_error), errno) {
        (Some(error), _) => Ending::Icmp(error),
        (None, Errno::ECONNREFUSED) => Ending::Reset,
        (None, Errno::ETIMEDOUT) => Ending::Silence,
        // Before Linux 5.8, a TCP socket does not say who sent the ICMP error.
        (None, Errno::EHOSTUNREACH) => Ending::Icmp(IcmpError {
            kind: IcmpKind::HostUnreachable,
            from: None,
            words: "host unreachable".into(),
        }),
        (None, errno) => Ending::Other(errno.desc().to_lowercase()),
    }
}

pub(crate) fn icmp_error(queued: &QueuedError) -> Option<IcmpError> {
    let failure = failure::of_queued(queued)?;
    let kind = match failure.cause {
        Cause::TtlExceeded => IcmpKind::TtlExceeded,
        Cause::Unreachable if queued.errno == Errno::ENETUNREACH => IcmpKind::NoRoute,
        Cause::Unreachable => IcmpKind::HostUnreachable,
        _ => IcmpKind::Filtered,
    };
    Some(IcmpError { kind, from: failure.reported_by, words: failure.reason.into_owned() })
}
