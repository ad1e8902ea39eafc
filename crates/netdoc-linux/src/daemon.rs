//! Continues part of this process in the background, with the sockets that it has set up.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs;
use std::io::{PipeReader, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};

use nix::libc;
use nix::sys::{prctl, wait};
use nix::unistd::{self, ForkResult};

use crate::{Context, Errno, Error, Result};

const ACTION: &str = "start a background process";

/// Runs `work` in a new process and session, and closes every inherited descriptor except `keep`.
///
/// The caller's copy of `work`, and of what it owns, is dropped.
pub fn detach(name: &CStr, keep: &[RawFd], work: impl FnOnce()) -> Result<()> {
    let (empty, inherited) = prepare(keep)?;
    // SAFETY: this is the only thread, so the child inherits no lock that is held.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }.doing(ACTION)? {
        return match wait::waitpid(child, None) {
            // ECHILD: whoever started us ignores SIGCHLD, so there is no status to collect.
            Ok(wait::WaitStatus::Exited(_, 0)) | Err(Errno::ECHILD) => Ok(()),
            _ => Err(Error::new(ACTION, Errno::EAGAIN)),
        };
    }
    // The second fork leaves the caller no child to reap.
    // SAFETY: as above.
    let succeeded = match unistd::setsid().and_then(|_| unsafe { unistd::fork() }) {
        Ok(ForkResult::Child) => {
            crate::signals::end_on_interrupts();
            close_inherited(name, &empty, &inherited).is_ok()
                && panic::catch_unwind(AssertUnwindSafe(work)).is_ok()
        }
        forked => forked.is_ok(),
    };
    // SAFETY: `_exit` has no preconditions. It skips the destructors of what the caller owns.
    unsafe { libc::_exit(i32::from(!succeeded)) }
}

/// The steps that can fail come before the fork, so that the caller gets the error. Returns a pipe
/// in place of /dev/null, which a bare chroot lacks, and the descriptors to close.
fn prepare(keep: &[RawFd]) -> Result<(PipeReader, Vec<RawFd>)> {
    require_one_thread(ACTION)?;
    let (empty, _) = std::io::pipe().doing(ACTION)?;
    let entries = fs::read_dir("/proc/self/fd").doing(ACTION)?;
    let open = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok((empty, open.filter(|descriptor| *descriptor > 2 && !keep.contains(descriptor)).collect()))
}

/// A child process that acts only if this process dies before it drops this value.
#[derive(Debug)]
pub struct Standby {
    child: unistd::Pid,
    socket: UnixStream,
}

impl Standby {
    /// `work` is told whether [`Self::note_progress`] was called.
    pub fn start(name: &CStr, work: impl FnOnce(bool)) -> Result<Self> {
        let (socket, mut theirs) = UnixStream::pair().doing(ACTION)?;
        let (empty, inherited) = prepare(&[theirs.as_raw_fd()])?;
        // SAFETY: this is the only thread, so the child inherits no lock that is held.
        if let ForkResult::Parent { child } = unsafe { unistd::fork() }.doing(ACTION)? {
            drop(theirs);
            let mut standby = Self { child, socket };
            return standby.socket.read_exact(&mut [0]).doing(ACTION).map(|()| standby);
        }
        // What ends the parent is often sent to its whole process group, or to all of its name.
        crate::signals::ignore_interrupts();
        let mut progress = Vec::new();
        if unistd::setsid().and_then(|_| close_inherited(name, &empty, &inherited)).is_ok()
            && theirs.write_all(&[0]).is_ok()
            && theirs.read_to_end(&mut progress).is_ok()
        {
            drop(theirs);
            panic::catch_unwind(AssertUnwindSafe(|| work(!progress.is_empty()))).ok();
        }
        // SAFETY: `_exit` has no preconditions. It skips the destructors of what the caller owns.
        unsafe { libc::_exit(0) }
    }

    pub fn note_progress(&self) {
        (&self.socket).write_all(&[0]).ok();
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        nix::sys::signal::kill(self.child, nix::sys::signal::Signal::SIGKILL).ok();
        wait::waitpid(self.child, None).ok();
    }
}

/// The kernel still lists a thread for a moment after it has been joined.
fn require_one_thread(action: &str) -> Result<()> {
    const MOST_LOOKS: u32 = 2000;
    for _ in 0..MOST_LOOKS {
        if fs::read_dir("/proc/self/task").doing(action)?.count() == 1 {
            return Ok(());
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    Err(Error::new(action, Errno::EDEADLK))
}

/// Runs `work` in a child, which the caller must reap. The child is killed when its parent ends,
/// even if the child is stopped.
pub fn fork(work: impl FnOnce()) -> Result<unistd::Pid> {
    const ACTION: &str = "start a worker process";
    require_one_thread(ACTION)?;
    // SAFETY: this is the only thread, so the child inherits no lock that is held.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }.doing(ACTION)? {
        return Ok(child);
    }
    crate::signals::ignore_interrupts();
    prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL).ok();
    let failed = panic::catch_unwind(AssertUnwindSafe(work)).is_err();
    // SAFETY: `_exit` has no preconditions. It skips the destructors of what the caller owns.
    unsafe { libc::_exit(failed.into()) }
}

/// An inherited pipe would keep `$(netdoc …)` waiting, and a working directory would pin a mount.
fn close_inherited(name: &CStr, empty: &PipeReader, inherited: &[RawFd]) -> nix::Result<()> {
    prctl::set_name(name)?;
    unistd::chdir("/")?;
    unistd::dup2_stdin(empty)?;
    unistd::dup2_stdout(empty)?;
    unistd::dup2_stderr(empty)?;
    for &descriptor in inherited {
        // SAFETY: their owners are in the caller's frames, to which this process never returns.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}
