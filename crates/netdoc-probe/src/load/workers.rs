//! Worker processes. Each reports over a socket, and exits when the parent closes its end.
//! Ctrl-C reaches them only through the parent.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use netdoc_linux::poll;
use netdoc_linux::signals::Cancel;
use netdoc_linux::{Context, daemon};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Cause, Run, Tally};
use crate::Error;

/// The epoll key of the socket to the parent.
pub(super) const PARENT: u64 = u64::MAX;
pub(super) const REPORT_EVERY: Duration = Duration::from_millis(250);

/// These connections are reset at the end. Closing one with an unread reply would look like a
/// program's fault to `doctor`.
pub(super) struct OpenConnections(pub(super) Vec<socket2::Socket>);

impl Drop for OpenConnections {
    fn drop(&mut self) {
        self.0.iter().for_each(netdoc_linux::sockopts::disconnect);
    }
}

struct Worker {
    pid: Pid,
    channel: BufReader<UnixStream>,
    line: String,
    latest: Tally,
}

pub(super) struct Workers {
    all: Vec<Worker>,
    start: Instant,
}

pub(super) fn report(mut parent: &UnixStream, tally: &Tally) -> io::Result<()> {
    parent.write_all(&[serde_json::to_vec(tally)?, vec![b'\n']].concat())
}

impl Workers {
    pub(super) fn new() -> Self {
        Self { all: Vec::new(), start: Instant::now() }
    }

    pub(super) fn count(&self) -> usize {
        self.all.len()
    }

    pub(super) fn are_all_full(&self) -> bool {
        self.all.iter().all(|worker| worker.latest.is_full)
    }

    /// `work` must end when the socket becomes readable. It returns its tally and its open
    /// connections.
    pub(super) fn start(
        &mut self,
        work: impl FnOnce(&UnixStream) -> io::Result<(Tally, OpenConnections)>,
    ) -> Result<(), Error> {
        let (ours, mut theirs) = UnixStream::pair().doing("open a local socket")?;
        let mut ours = Some(ours);
        let pid = daemon::fork(|| {
            drop((ours.take(), std::mem::take(&mut self.all)));
            if let Ok((tally, _held)) = work(&theirs) {
                report(&theirs, &Tally { is_last: true, ..tally })
                    .and_then(|()| theirs.read_to_end(&mut Vec::new()))
                    .ok();
            }
        })?;
        if let Some(ours) = ours {
            ours.set_nonblocking(true).doing("configure a local socket")?;
            self.all.push(Worker {
                pid,
                channel: BufReader::new(ours),
                line: String::new(),
                latest: Tally::default(),
            });
        }
        Ok(())
    }

    fn total(&self) -> Tally {
        let mut total = Tally::default();
        self.all.iter().for_each(|worker| total.add(&worker.latest));
        total
    }

    /// Runs until the time is up, a signal comes or all workers are done. `add_workers` may start
    /// more workers.
    pub(super) fn supervise(
        mut self,
        duration: Duration,
        cancel: &Cancel,
        mut progress: impl FnMut(Duration, &Tally) -> io::Result<()>,
        mut add_workers: impl FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<Run, Error> {
        let (mut ended, mut next_progress) = (None, Duration::from_secs(1));
        while self.all.iter().any(|worker| !worker.latest.is_last) {
            let running = self
                .all
                .iter()
                .filter(|worker| !worker.latest.is_last)
                .map(|worker| worker.channel.get_ref().as_fd());
            let longest = ended
                .is_none()
                .then(|| duration.min(next_progress).saturating_sub(self.start.elapsed()));
            poll::any_of(running.chain(ended.is_none().then(|| cancel.as_fd())), longest);
            self.all.iter_mut().for_each(Worker::read_report);
            let now = self.start.elapsed();
            if ended.is_none() && (now >= duration || cancel.is_requested()) {
                ended = Some(now);
                self.all.iter().for_each(Worker::tell_to_finish);
            } else if ended.is_none() {
                add_workers(&mut self)?;
                if now >= next_progress {
                    next_progress = Duration::from_secs(now.as_secs() + 1);
                    progress(now, &self.total())?;
                }
            }
        }
        Ok(Run {
            tally: self.total(),
            elapsed: ended.unwrap_or(self.start.elapsed()),
            processes: self.all.len(),
            _workers: self,
        })
    }
}

impl Worker {
    fn tell_to_finish(&self) {
        self.channel.get_ref().write_all(b".").ok();
        // The worker may have been stopped by a signal.
        kill(self.pid, Signal::SIGCONT).ok();
    }

    fn read_report(&mut self) {
        while let (false, Ok(length)) =
            (self.latest.is_last, self.channel.read_line(&mut self.line))
        {
            match serde_json::from_str(&std::mem::take(&mut self.line)) {
                Ok(tally) if length > 0 => self.latest = tally,
                _ => {
                    self.latest.fail(Cause::WorkerDied, 1);
                    self.latest.is_last = true;
                }
            }
        }
    }
}

impl Drop for Workers {
    /// Waits, so that their ports are free when netdoc has ended.
    fn drop(&mut self) {
        let pids: Vec<Pid> = self.all.drain(..).map(|worker| worker.pid).collect();
        for pid in pids {
            kill(pid, Signal::SIGCONT).ok();
            nix::sys::wait::waitpid(pid, None).ok();
        }
    }
}
