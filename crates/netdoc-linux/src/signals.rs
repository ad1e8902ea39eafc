//! SIGINT and SIGTERM as something to wait for, so that a stream can end with its summary.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::{Context, Result};

pub struct Interrupts {
    signals: SignalFd,
    caught: Cell<bool>,
}

impl Interrupts {
    /// Call it before starting any thread, so that each inherits the mask.
    pub fn catch() -> Result<Self> {
        let mask = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let signals = mask
            .thread_block()
            .and_then(|()| SignalFd::with_flags(&mask, flags))
            .doing("catch signals")?;
        Ok(Self { signals, caught: Cell::new(false) })
    }

    pub fn caught(&self) -> bool {
        self.caught.set(self.caught.get() || matches!(self.signals.read_signal(), Ok(Some(_))));
        self.caught.get()
    }
}

impl AsFd for Interrupts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}
