//! Runs the user's command in the foreground, and passes signals on to it.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;

use crate::signals::{self, Signals};
use crate::users::Account;
use crate::{Context, Result, poll};

/// Two presses of Ctrl-C within this time kill the command. Slower presses are meant for the
/// command itself, such as a Python prompt.
const REPEATED_KEY_WITHIN: Duration = Duration::from_secs(3);
/// The time from the second signal until the command is killed.
const KILL_DELAY: Duration = Duration::from_secs(1);

/// Returns the command's exit status as a shell reports it. `before_forwarding` is called before a
/// signal is passed on.
///
/// A single Ctrl-C or Ctrl-\ is not passed on, because the terminal sends it to the command too.
pub fn run(
    signals: &Signals,
    (program, arguments): (&OsString, &[OsString]),
    account: Option<Account>,
    before_forwarding: impl FnMut(),
) -> Result<u8> {
    let as_user = if account.is_some() { " as that user" } else { "" };
    let action = format!("run {}{as_user}", program.display());
    let terminating = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
    let terminating = terminating.into_iter().filter(|&signal| !signals::is_ignored(signal));
    let mask: SigSet = terminating.chain([Signal::SIGCHLD]).collect();
    // SAFETY: the default action runs no code of ours. Left ignored, SIGCHLD would never come.
    unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }.doing(&action)?;
    let caught = signals.catch(&mask)?;
    let mut command = Command::new(program);
    if let Some((name, home)) = account.as_ref().and_then(|account| account.name_and_home.as_ref())
    {
        command.env("USER", name).env("LOGNAME", name).env("HOME", home);
    }
    let prepare = move || {
        mask.thread_unblock()?;
        account.iter().try_for_each(Account::adopt)?;
        // If netdoc is killed, the command must not go on as if nothing had changed.
        Ok(prctl::set_pdeathsig(Signal::SIGTERM)?)
    };
    // SAFETY: `prepare` only makes system calls.
    let child = unsafe { command.args(arguments).pre_exec(prepare) }.spawn();
    let status = child.and_then(|child| supervise(child, &caught, before_forwarding));
    while let Ok(Some(_)) = caught.read_signal() {}
    mask.thread_unblock().ok();
    status.doing(&action)
}

fn supervise(
    mut child: Child,
    caught: &SignalFd,
    mut before_forwarding: impl FnMut(),
) -> std::io::Result<u8> {
    let pid = Pid::from_raw(child.id().cast_signed());
    let (mut has_forwarded, mut last_key, mut kill_at) = (false, None::<Instant>, None::<Instant>);
    loop {
        if let Some(status) = child.try_wait()? {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX));
        }
        let left = kill_at.map(|time| time.saturating_duration_since(Instant::now()));
        if left == Some(Duration::ZERO) {
            // The command may not die at once, for example on a hung mount, and netdoc does not
            // wait for it.
            child.kill().ok();
            return Ok(128 + Signal::SIGKILL as u8);
        }
        poll::any_of([caught.as_fd()], left);
        let Ok(Some(details)) = caught.read_signal() else { continue };
        let signal = Signal::try_from(details.ssi_signo.cast_signed())?;
        let is_key = matches!(signal, Signal::SIGINT | Signal::SIGQUIT)
            && details.ssi_code == libc::SI_KERNEL;
        if signal == Signal::SIGCHLD {
            continue;
        }
        if has_forwarded || last_key.is_some_and(|time| time.elapsed() < REPEATED_KEY_WITHIN) {
            kill_at.get_or_insert(Instant::now() + KILL_DELAY);
        }
        if is_key {
            last_key = Some(Instant::now());
        } else {
            before_forwarding();
            has_forwarded = true;
            signal::kill(pid, signal).ok();
        }
    }
}
