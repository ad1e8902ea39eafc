//! Sleeping in `ppoll`, whose timeout is finer than a millisecond.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

fn poll<'a>(
    sources: impl IntoIterator<Item = BorrowedFd<'a>>,
    events: PollFlags,
    longest: Option<Duration>,
) -> impl Iterator<Item = bool> {
    let mut polled: Vec<PollFd<'_>> =
        sources.into_iter().map(|source| PollFd::new(source, events)).collect();
    let start = Instant::now();
    let left = || longest.map(|longest| longest.saturating_sub(start.elapsed()).into());
    while ppoll(&mut polled, left(), None) == Err(Errno::EINTR) {}
    polled.into_iter().map(|source| source.any().unwrap_or(true))
}

/// Whether one of the sources has news, or has hung up.
pub fn any_of<'a>(
    sources: impl IntoIterator<Item = BorrowedFd<'a>>,
    longest: Option<Duration>,
) -> bool {
    poll(sources, PollFlags::POLLIN, longest).any(|has_news| has_news)
}

/// Whether one of the connects has ended.
pub fn any_connected<'a>(
    sockets: impl IntoIterator<Item = BorrowedFd<'a>>,
    longest: Duration,
) -> bool {
    poll(sockets, PollFlags::POLLOUT, Some(longest)).any(|has_ended| has_ended)
}

/// Which of the sources have news, or have hung up.
pub fn which_of<const N: usize>(
    sources: [Option<BorrowedFd<'_>>; N],
    longest: Option<Duration>,
) -> [bool; N] {
    let mut news = poll(sources.into_iter().flatten(), PollFlags::POLLIN, longest);
    sources.map(|source| source.is_some() && news.next() == Some(true))
}
