//! The one place where signals are caught.
//!
//! They keep their default action until a command asks for a [`Cancel`], which it does when it has
//! a summary to print or something to undo.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::{Context, Result, poll};

/// The right to catch signals. `main` makes it, and so does a background process for itself.
pub struct Signals(());

/// Tells whether SIGINT or SIGTERM has come. The signal is left pending, so every thread sees it.
pub struct Cancel(SignalFd);

impl Signals {
    pub fn of_this_process() -> Self {
        Self(())
    }

    /// Call it before starting any thread, so that each inherits the mask.
    pub fn cancel_on_interrupt(&self) -> Result<Cancel> {
        self.catch(&SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM])).map(Cancel)
    }

    #[expect(clippy::unused_self, reason = "only the owner of the signals may catch them")]
    pub(crate) fn catch(&self, mask: &SigSet) -> Result<SignalFd> {
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        mask.thread_block().and_then(|()| SignalFd::with_flags(mask, flags)).doing("catch signals")
    }
}

impl Cancel {
    pub fn is_requested(&self) -> bool {
        self.wait([], Some(Duration::ZERO))
    }

    /// Sleeps until a source has news, a signal comes or the time is over. False if the time is over.
    pub fn wait<'a>(
        &'a self,
        sources: impl IntoIterator<Item = BorrowedFd<'a>>,
        longest: Option<Duration>,
    ) -> bool {
        poll::any_of(sources.into_iter().chain([self.as_fd()]), longest)
    }

    /// Takes the request back, so that a second signal can be told from the first.
    pub fn take_request(&self) -> bool {
        matches!(self.0.read_signal(), Ok(Some(_)))
    }
}

impl AsFd for Cancel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
