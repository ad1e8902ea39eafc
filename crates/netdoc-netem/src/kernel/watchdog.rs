//! A process that removes an impairment when its lease is over. A qdisc cannot expire by itself.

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
use crate::lock::{self, Lock};
use crate::spec::Spec;
use crate::{Error, Id, Result};

/// Gives the lease to the watchdog, starting one if needed.
/// Stops the watchdog if the lease has no end.
pub(super) fn set_lease(id: Id, link_index: u32, spec: &Spec) -> Result<()> {
    if !spec.lease.ends() {
        return stop(id);
    }
    if control::ask(Role::Watchdog, id, &Command::Change(spec.clone()))?.is_some() {
        return Ok(());
    }
    let watchdog = Watchdog {
        id,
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
        loop {
            let longest = if due_since.is_some() {
                Some(lock::RETRY_DELAY)
            } else {
                self.status.spec.lease.time_left()
            };
            let holder = self.holder.as_ref().map(AsFd::as_fd);
            let sources = [
                Some(self.control_socket.as_fd()),
                Some(self.link_changes.as_fd()),
                due_since.is_none().then(|| cancel.as_fd()),
                holder,
            ];
            let [_, _, _, holder_ended] = poll::which_of(sources, longest);
            while let Some((command, caller)) = self.control_socket.next() {
                match command {
                    Command::Stop => {
                        return self.control_socket.close_and_answer(&caller, &self.status);
                    }
                    Command::Change(spec) => self.status.spec = spec,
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

    fn has_lost_its_link(&mut self) -> bool {
        self.link_changes.any();
        rtnetlink::links()
            .is_ok_and(|links| links.iter().all(|link| link.index != self.status.link_index))
    }
}
