//! The one place where signals are caught.
//!
//! Signals keep their default action until a command asks for a [`Cancel`], which it does when it
//! has a summary to print. The first signal then asks the command to finish. The process is killed
//! if its output stays blocked, or one second after a second signal. A signal that was ignored at
//! startup stays ignored.
//!
//! A signal handler cannot be given arguments, so its state is static.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::time::Duration;

use nix::libc::{self, c_int};
use nix::poll::{PollFd, PollFlags, PollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, sigaction};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::alarm;

use crate::{Context, Errno, Result, poll};

const INTERRUPTS: [Signal; 3] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM];
/// The other standard signals that end a process, and do not mean that it has crashed.
const OTHER_ENDINGS: [Signal; 9] = [
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGXCPU,
    Signal::SIGXFSZ,
    Signal::SIGVTALRM,
    Signal::SIGPROF,
    Signal::SIGIO,
    Signal::SIGPWR,
];
/// If the output pipe stays full for this many seconds with no finished write, netdoc assumes that
/// nobody reads it.
const MOST_BLOCKED_SECONDS: u32 = 2;

/// Counts the requests to finish.
static REQUESTS: OnceLock<EventFd> = OnceLock::new();
static LATEST_SIGNAL: AtomicI32 = AtomicI32::new(0);
static WAS_REPEATED: AtomicBool = AtomicBool::new(false);
static BLOCKED_SECONDS: AtomicU32 = AtomicU32::new(0);

/// The right to catch signals. `main` makes it, and so does a background process for itself.
pub struct Signals(());

/// Tells whether a signal has asked the command to finish, or the reader of the output has gone.
pub struct Cancel(&'static EventFd);

impl Signals {
    pub fn of_this_process() -> Self {
        Self(())
    }

    pub fn cancel_on_interrupt(&self) -> Result<Cancel> {
        let requests = requests()?;
        handle(Signal::SIGALRM, on_each_second)?;
        for signal in INTERRUPTS.into_iter().filter(|&signal| !is_ignored(signal)) {
            handle(signal, on_interrupt)?;
        }
        Ok(Cancel(requests))
    }

    /// For a command that must clean up something that the kernel knows nothing of.
    pub fn cancel_on_any_ending(&self) -> Result<Cancel> {
        let cancel = self.cancel_on_interrupt()?;
        for signal in OTHER_ENDINGS.into_iter().filter(|&signal| !is_ignored(signal)) {
            handle(signal, on_interrupt)?;
        }
        Ok(cancel)
    }

    /// For a process that decides by itself what each signal means.
    pub fn catch(&self, mask: &SigSet) -> Result<SignalFd> {
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        mask.thread_block().and_then(|()| SignalFd::with_flags(mask, flags)).doing("catch signals")
    }
}

impl Cancel {
    pub fn is_requested(&self) -> bool {
        self.wait([], Some(Duration::ZERO))
    }

    /// Sleeps until a source is readable, a signal arrives or the timeout passes. Returns false on
    /// timeout.
    pub fn wait<'a>(
        &'a self,
        sources: impl IntoIterator<Item = BorrowedFd<'a>>,
        timeout: Option<Duration>,
    ) -> bool {
        poll::any_of(sources.into_iter().chain([self.as_fd()]), timeout)
    }

    /// Consumes one request, so that a second signal can be told from the first.
    pub fn take_request(&self) -> bool {
        self.0.read().is_ok()
    }

    /// Takes back the requests of [`note_output_closed`], for a command that goes on without output.
    pub fn ignore_closed_output(&self) {
        (0..2).for_each(|_| _ = self.take_request());
    }
}

impl AsFd for Cancel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Asks the command to finish without waiting for anything, as two signals would.
pub fn note_output_closed() {
    requests().map(|requests| requests.write(2)).ok();
}

/// Records that something still reads the output, however slowly.
pub fn note_output_written() {
    BLOCKED_SECONDS.store(0, SeqCst);
}

/// Blocks this thread's signals until `work` is done.
pub fn postponed_during<T>(work: impl FnOnce() -> T) -> T {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let result = work();
    before.and_then(|mask| mask.thread_set_mask()).ok();
    result
}

/// For a worker process, which Ctrl-C must reach only through its parent.
pub(crate) fn ignore_interrupts() {
    set_interrupts(SigHandler::SigIgn);
}

/// For a background process, which must not inherit that its parent ignores them.
pub(crate) fn end_on_interrupts() {
    set_interrupts(SigHandler::SigDfl);
}

fn set_interrupts(action: SigHandler) {
    for signal in INTERRUPTS {
        // SAFETY: both callers give an action that runs no code of ours.
        unsafe { nix::sys::signal::signal(signal, action) }.ok();
    }
}

pub(crate) fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as c_int, std::ptr::null(), &raw mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

/// `handler` must be async-signal-safe.
pub(crate) fn handle(signal: Signal, handler: extern "C" fn(c_int)) -> Result<()> {
    let action = SigAction::new(SigHandler::Handler(handler), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handlers of this crate only use atomics and make system calls.
    unsafe { sigaction(signal, &action) }
        .and_then(|_| SigSet::from(signal).thread_unblock())
        .doing("catch signals")
}

fn requests() -> Result<&'static EventFd> {
    if let Some(requests) = REQUESTS.get() {
        return Ok(requests);
    }
    let flags = EfdFlags::EFD_SEMAPHORE | EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC;
    let requests = EventFd::from_flags(flags).doing("catch signals")?;
    Ok(REQUESTS.get_or_init(|| requests))
}

extern "C" fn on_interrupt(signal: c_int) {
    let errno = Errno::last();
    let is_first = LATEST_SIGNAL.swap(signal, SeqCst) == 0;
    // `timeout` and sudo deliver one signal twice, so even then there is time for a summary.
    if is_first || !WAS_REPEATED.swap(true, SeqCst) {
        alarm::set(1);
    }
    REQUESTS.get().map(|requests| requests.write(1));
    errno.set();
}

extern "C" fn on_each_second(alarm_signal: c_int) {
    let (errno, signal) = (Errno::last(), LATEST_SIGNAL.load(SeqCst));
    if signal == 0 {
        // netdoc has set no alarm yet, so this one comes from outside.
        return on_interrupt(alarm_signal);
    }
    let is_full = |descriptor| {
        // SAFETY: stdout and stderr are never closed.
        let stream = unsafe { BorrowedFd::borrow_raw(descriptor) };
        nix::poll::poll(&mut [PollFd::new(stream, PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(0)
    };
    let is_unread = (is_full(libc::STDOUT_FILENO) || is_full(libc::STDERR_FILENO))
        && BLOCKED_SECONDS.fetch_add(1, SeqCst) + 1 >= MOST_BLOCKED_SECONDS;
    if is_unread || WAS_REPEATED.load(SeqCst) {
        // SAFETY: the default action runs no code of ours.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
            // The first process of a container does not get a signal that it has no handler for.
            libc::_exit(128 + signal);
        }
    }
    alarm::set(1);
    errno.set();
}
