//! How the background processes sleep: in `ppoll`, whose timeout is finer than a millisecond.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};

/// Which of the sources have news, or have hung up.
pub(crate) fn any_of<const N: usize>(
    sources: [Option<BorrowedFd<'_>>; N],
    longest: Option<Duration>,
) -> [bool; N] {
    let mut polled: Vec<PollFd<'_>> =
        sources.iter().flatten().map(|source| PollFd::new(*source, PollFlags::POLLIN)).collect();
    ppoll(&mut polled, longest.map(Into::into), None).ok();
    let mut news = polled.iter().map(|source| source.any().unwrap_or(true));
    sources.map(|source| source.is_some() && news.next() == Some(true))
}
