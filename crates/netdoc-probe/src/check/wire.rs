//! A connection with a deadline, which counts its bytes.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use netdoc_core::evidence::check::Break;
use netdoc_linux::sockopts;

const KEPT_BYTES: usize = 64;

pub(super) struct Wire {
    stream: TcpStream,
    deadline: Instant,
    /// The start of what has arrived since the deadline was set.
    pub(super) start: Vec<u8>,
    pub(super) sent_bytes: u64,
    pub(super) received_bytes: u64,
}

impl Wire {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            deadline: Instant::now(),
            start: Vec::new(),
            sent_bytes: 0,
            received_bytes: 0,
        }
    }

    pub(super) fn set_deadline_after(&mut self, wait: Duration) {
        self.deadline = Instant::now() + wait;
        self.start.clear();
    }

    pub(super) fn has_unacknowledged_data(&self) -> bool {
        sockopts::handshake(&self.stream)
            .is_ok_and(|seen| seen.unacknowledged_segments > 0 || seen.unsent_bytes > 0)
    }

    pub(super) fn has_unsent_data(&self) -> bool {
        sockopts::handshake(&self.stream).is_ok_and(|seen| {
            seen.unsent_bytes > 0
                && seen.unacknowledged_segments == 0
                && seen.peer_window_bytes >= seen.unsent_bytes
        })
    }

    fn time_left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(Some(left)) }
    }
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(self.time_left()?)?;
        let length = self.stream.read(buffer).map_err(as_timeout)?;
        self.start.extend(buffer[..length].iter().take(KEPT_BYTES - self.start.len()));
        self.received_bytes += length as u64;
        Ok(length)
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(self.time_left()?)?;
        let length = self.stream.write(bytes).map_err(as_timeout)?;
        self.sent_bytes += length as u64;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A socket timeout gives `WouldBlock`, which rustls would take to mean a non-blocking socket.
fn as_timeout(error: io::Error) -> io::Error {
    if error.kind() == ErrorKind::WouldBlock { ErrorKind::TimedOut.into() } else { error }
}

pub(super) fn how_it_broke(error: &io::Error) -> Break {
    match error.kind() {
        ErrorKind::TimedOut => Break::Stalled,
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => Break::Reset,
        _ => Break::Closed,
    }
}
