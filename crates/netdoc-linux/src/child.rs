//! Runs the user's command in the foreground, and passes signals on to it.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::unistd::Pid;

use crate::signals::Signals;
use crate::{Context, Result, poll};

/// Returns its status as a shell gives it. `told_to_end` is called before a signal is passed on.
///
/// Ctrl-C and Ctrl-\ are the command's business: the terminal sends them to it as well.
pub fn run(
    signals: &Signals,
    program: &OsString,
    arguments: &[OsString],
    mut told_to_end: impl FnMut(),
) -> Result<u8> {
    let action = format!("run {}", program.display());
    let mask = SigSet::from_iter([
        Signal::SIGCHLD,
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGQUIT,
        Signal::SIGTERM,
    ]);
    // SAFETY: the default action runs no code of ours. Left ignored, SIGCHLD would never come.
    unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }.doing(&action)?;
    let caught = signals.catch(&mask)?;
    let mut command = Command::new(program);
    // If netdoc is killed, the command must not go on as if nothing had changed.
    let prepare =
        move || Ok(mask.thread_unblock().and_then(|()| prctl::set_pdeathsig(Signal::SIGTERM))?);
    // SAFETY: `prepare` only makes two system calls.
    let mut child = unsafe { command.args(arguments).pre_exec(prepare) }.spawn().doing(&action)?;
    loop {
        if let Some(status) = child.try_wait().doing(&action)? {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX));
        }
        poll::any_of([caught.as_fd()], None);
        let Ok(Some(caught)) = caught.read_signal() else { continue };
        match Signal::try_from(caught.ssi_signo.cast_signed()) {
            Ok(Signal::SIGCHLD) | Err(_) => {}
            Ok(Signal::SIGINT | Signal::SIGQUIT) if caught.ssi_code == libc::SI_KERNEL => {}
            Ok(signal) => {
                told_to_end();
                signal::kill(Pid::from_raw(child.id().cast_signed()), signal).ok();
            }
        }
    }
}
