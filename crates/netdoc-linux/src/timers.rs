//! Timers that act on this process even while it is stopped.

use std::time::Duration;

use nix::libc::c_int;
use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

use crate::{Context, Result, signals};

const ACTION: &str = "set a timer";
const LONGEST_STOP: Duration = Duration::from_millis(250);

/// A timer that runs until it is dropped. A child process does not inherit it.
pub struct SignalTimer(Timer);

impl SignalTimer {
    fn new(signal: Signal) -> Result<Self> {
        let event = SigEvent::new(SigevNotify::SigevSignal { signal, si_value: 0 });
        Timer::new(ClockId::CLOCK_BOOTTIME, event).map(Self).doing(ACTION)
    }

    /// Sends SIGCONT periodically, so that a SIGSTOP lasts no longer than `LONGEST_STOP`.
    pub fn that_resumes() -> Result<Self> {
        // The kernel does not repeat a timer whose signal has no handler.
        extern "C" fn do_nothing(_: c_int) {}
        signals::handle(Signal::SIGCONT, do_nothing)?;
        let mut timer = Self::new(Signal::SIGCONT)?;
        let each_moment = Expiration::Interval(LONGEST_STOP.into());
        timer.0.set(each_moment, TimerSetTimeFlags::empty()).doing(ACTION)?;
        Ok(timer)
    }

    /// SIGKILL also ends a process that a debugger holds.
    pub fn that_kills_after(time: Duration) -> Result<Self> {
        let mut timer = Self::new(Signal::SIGKILL)?;
        timer.0.set(Expiration::OneShot(time.into()), TimerSetTimeFlags::empty()).doing(ACTION)?;
        Ok(timer)
    }
}
