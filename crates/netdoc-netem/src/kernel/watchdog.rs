//! A process that removes an impairment when its lease is over, and switches the phases of its
//! cycle. A qdisc can do neither by itself.

use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use netdoc_linux::poll;
use netdoc_linux::rtnetlink::{self, LinkChanges};
use netdoc_linux::signals::Signals;
use netdoc_linux::timers::SignalTimer;
use netdoc_linux::{Context, daemon};
use nix::sys::signal::{SigSet, Signal};
use socket2::Socket;

use crate::control::{self, Command, ControlSocket, Role, Status};
use crate::cycle::{Cycle, Phase};
use crate::lock::{self, Lock};
use crate::spec::Spec;
use crate::{Error, Id, Result};

/// The time until a switch that the kernel has refused is tried again.
const SWITCH_RETRY_DELAY: Duration = Duration::from_millis(100);

pub(super) fn is_needed(spec: &Spec) -> bool {
    spec.lease.ends() || spec.cycle.is_some()
}

/// Gives the settings to the watchdog. Starts one if they need it, and stops it if they do not.
pub(super) fn update(id: Id, link_index: u32, spec: &Spec) -> Result<()> {
    if !is_needed(spec) {
        return stop(id);
    }
    match control::ask(Role::Watchdog, id, &Command::Change(spec.clone().into()))? {
        Some(status) if status.spec.cycle == spec.cycle => return Ok(()),
        // The watchdog of an earlier release ignores a cycle.
        Some(_) => stop(id)?,
        None => {}
    }
    let watchdog = Watchdog {
        id,
        phase: None,
        status: Status {
            pid: 0,
            link_index,
            spec: spec.clone(),
            sent_packets: 0,
            dropped_packets: 0,
            memory_drops: None,
            no_inbound_copies: None,
        },
        control_socket: ControlSocket::open(Role::Watchdog, id)
            .doing("open the watchdog's control socket")?,
        link_changes: LinkChanges::subscribe()?,
        holder: spec.lease.follow_holder().doing("connect to the `netdoc netem run` process")?,
    };
    let sockets = [watchdog.control_socket.as_fd(), watchdog.link_changes.as_fd()]
        .into_iter()
        .chain(watchdog.holder.as_ref().map(AsFd::as_fd));
    let sockets: Vec<_> = sockets.map(|socket| socket.as_raw_fd()).collect();
    daemon::detach(c"netdoc-netem", &sockets, move || watchdog.run())?;
    control::ask(Role::Watchdog, id, &Command::Status)?.map(drop).ok_or_else(|| {
        Error::Busy("the watchdog process did not start, so nothing was changed".into())
    })
}

pub(super) fn stop(id: Id) -> Result<()> {
    match control::ask(Role::Watchdog, id, &Command::Stop) {
        Err(Error::NoAnswer(_)) => control::kill(Role::Watchdog, id),
        answer => answer.map(drop),
    }
}

struct Watchdog {
    id: Id,
    /// The phase that the qdiscs are known to be in.
    phase: Option<Phase>,
    status: Status,
    control_socket: ControlSocket,
    link_changes: LinkChanges,
    holder: Option<Socket>,
}

impl Watchdog {
    /// SIGTERM, as at a logout or a shutdown, removes the impairment instead of orphaning it.
    fn run(mut self) {
        let endings = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
        let Ok(cancel) = Signals::of_this_process().catch(&endings) else { return };
        let _resumes = SignalTimer::that_resumes();
        self.status.pid = std::process::id();
        let mut due_since: Option<Instant> = None;
        self.follow_cycle();
        loop {
            let longest = if due_since.is_some() {
                Some(lock::RETRY_DELAY)
            } else {
                self.status.spec.lease.time_left()
            };
            let longest = longest.into_iter().chain(self.until_switch()).min();
            let holder = self.holder.as_ref().map(AsFd::as_fd);
            let sources = [
                Some(self.control_socket.as_fd()),
                Some(self.link_changes.as_fd()),
                due_since.is_none().then(|| cancel.as_fd()),
                holder,
            ];
            let [_, _, _, holder_ended] = poll::which_of(sources, longest);
            self.follow_cycle();
            while let Some((command, caller)) = self.control_socket.next() {
                match command {
                    Command::Stop => {
                        return self.control_socket.close_and_answer(&caller, &self.status);
                    }
                    Command::Change(spec) => {
                        (self.status.spec, self.phase) = (*spec, None);
                        self.follow_cycle();
                    }
                    Command::Status => {}
                }
                self.control_socket.answer(&caller, Some(&self.status));
            }
            let is_due = holder_ended
                || poll::any_of([cancel.as_fd()], Some(Duration::ZERO))
                || self.status.spec.lease.time_left() == Some(Duration::ZERO);
            if !is_due && !self.has_lost_its_link() {
                due_since = None;
                continue;
            }
            // It keeps answering while it waits, since whoever has the lock may be asking.
            let lock = Lock::try_take().ok().flatten();
            if lock.is_some()
                || due_since.get_or_insert_with(Instant::now).elapsed() > lock::LOCK_TIMEOUT
            {
                super::tear_down(&[self.id]).ok();
                drop(self.control_socket);
                return;
            }
            if holder_ended {
                std::thread::sleep(lock::RETRY_DELAY);
            }
        }
    }

    /// This takes no lock, so that other commands cannot delay it. It only alters qdiscs that exist.
    fn follow_cycle(&mut self) {
        let spec = &self.status.spec;
        let Some(phase) = spec.cycle.map(Cycle::phase) else { return };
        let is_in_force = self.phase.is_some_and(|known| known.is_on == phase.is_on)
            || super::set_effects(self.id, spec.effects_when(phase.is_on)).is_ok();
        self.phase = is_in_force.then_some(phase);
    }

    fn until_switch(&self) -> Option<Duration> {
        self.status.spec.cycle.map(|_| self.phase.map_or(SWITCH_RETRY_DELAY, Phase::time_left))
    }

    fn has_lost_its_link(&mut self) -> bool {
        self.link_changes.any();
        rtnetlink::links()
            .is_ok_and(|links| links.iter().all(|link| link.index != self.status.link_index))
    }
}
