//! Sleeping in `ppoll`, whose timeout is finer than a millisecond.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

fn poll<'a>(
    sources: impl IntoIterator<Item = BorrowedFd<'a>>,
    events: PollFlags,
    timeout: Option<Duration>,
) -> impl Iterator<Item = bool> {
    let mut polled: Vec<PollFd<'_>> =
        sources.into_iter().map(|source| PollFd::new(source, events)).collect();
    let start = Instant::now();
    let left = || timeout.map(|timeout| timeout.saturating_sub(start.elapsed()).into());
    while ppoll(&mut polled, left(), None) == Err(Errno::EINTR) {}
    polled.into_iter().map(|source| source.any().unwrap_or(true))
}

/// Waits, and returns whether any source is readable or has hung up.
pub fn any_of<'a>(
    sources: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> bool {
    poll(sources, PollFlags::POLLIN, timeout).any(|is_ready| is_ready)
}

/// Waits, and returns whether any connect has succeeded or failed.
pub fn any_connected<'a>(
    sockets: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Duration,
) -> bool {
    poll(sockets, PollFlags::POLLOUT, Some(timeout)).any(|has_ended| has_ended)
}

/// Waits, and returns which sources are readable or have hung up.
pub fn which_of<const N: usize>(
    sources: [Option<BorrowedFd<'_>>; N],
    timeout: Option<Duration>,
) -> [bool; N] {
    let mut ready = poll(sources.into_iter().flatten(), PollFlags::POLLIN, timeout);
    sources.map(|source| source.is_some() && ready.next() == Some(true))
}
