//! Takes snapshots of the running kernel, and watches what happens between them.

mod closed_udp_ports;
mod cpu;
mod host;
mod process_limits;
mod sockets;

use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;
use std::time::{Duration, Instant};

use netdoc_core::evidence::snapshot::Snapshot;
use netdoc_core::evidence::socket::{Protocol, Socket};
use netdoc_core::evidence::tcp_summary::{Closures, Services};
use netdoc_core::evidence::window::Window;
use netdoc_core::{Known, Missing};
use nix::poll::{PollFd, PollFlags, ppoll};

pub use cpu::Threads;
pub use host::{SYSCTLS, settings};
pub use process_limits::with_room;
pub use sockets::Survey;

use crate::processes::Owners;
use crate::signals::Interrupts;
use crate::sock_diag::{Obituaries, Query};
use closed_udp_ports::StrayWatch;

/// Between reads of a busy stream of events, so that watching costs the host little.
const BREATH: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy, Default)]
pub struct Plan {
    /// Zero for a single sample.
    pub interval: Duration,
    pub idle_timeout: Option<Duration>,
    /// Tell which connections last from one sample to the next, at eight bytes each.
    pub track_lifetimes: bool,
    pub threads: Threads,
}

pub struct Sampler {
    plan: Plan,
    start: Instant,
    earlier: Option<Snapshot>,
    earlier_cookies: Vec<u64>,
}

impl Sampler {
    pub fn new(plan: Plan) -> Self {
        Self { plan, start: Instant::now(), earlier: None, earlier_cookies: Vec::new() }
    }

    /// The next window, which a signal may cut short. `each` sees its last sample's TCP sockets.
    pub fn window(
        &mut self,
        interrupts: Option<&Interrupts>,
        each: impl FnMut(Socket) -> ControlFlow<()>,
    ) -> Window {
        if self.plan.interval.is_zero() {
            return Window::new(None, self.snapshot(Some(Owners::scan()), each));
        }
        // Owners are best read last, when they are freshest. On a huge host that takes seconds, so
        // there it starts at once.
        let early_scan = host::has_many_sockets()
            .then(|| thread::Builder::new().spawn(Owners::scan).ok())
            .flatten();
        let obituaries = Obituaries::subscribe().map_err(Missing::from);
        let earlier = self
            .earlier
            .take()
            .unwrap_or_else(|| self.snapshot(None, |_| ControlFlow::Continue(())));
        let services =
            earlier.tcp.as_ref().map(|census| census.services.clone()).unwrap_or_default();
        let mut watch = Watch {
            obituaries,
            services,
            closures: Closures::default(),
            strays: StrayWatch::open(&earlier),
        };
        let switches = cpu::Switches::read(self.plan.threads);
        watch.until(self.start + earlier.taken_at + self.plan.interval, interrupts);
        let tasks = switches
            .zip(cpu::Switches::read(self.plan.threads))
            .map(|(before, now)| now.since(&before));
        let owners = early_scan.and_then(|scan| scan.join().ok()).unwrap_or_else(Owners::scan);
        let now = self.snapshot(Some(owners), each);
        watch.drain();
        let closures = watch.obituaries.map(|_| watch.closures);
        Window {
            earlier: Some(earlier),
            now,
            closures,
            strays: watch.strays.map(StrayWatch::finish),
            untimed: false,
            tasks,
        }
    }

    /// Makes a window's end the start of the next, so that nothing falls between them.
    pub fn continue_from(&mut self, window: Window) {
        self.earlier = Some(window.now);
    }

    fn snapshot(
        &mut self,
        owners: Option<crate::Result<Owners>>,
        mut each: impl FnMut(Socket) -> ControlFlow<()>,
    ) -> Snapshot {
        let track = self.plan.track_lifetimes && owners.is_none();
        let owners = owners.transpose();
        let mut snapshot = host::snapshot(self.start.elapsed());
        let mut survey = Survey::new(
            &snapshot,
            owners.as_ref().ok().and_then(Option::as_ref),
            self.plan.idle_timeout,
        );
        survey.earlier_cookies = std::mem::take(&mut self.earlier_cookies);

        let note = |socket: Socket| {
            self.earlier_cookies.extend(track.then_some(socket.cookie));
            each(socket)
        };
        snapshot.tcp = survey.tcp(&Query::all(Protocol::Tcp), note).map_err(Missing::from);
        snapshot.udp = survey
            .udp(&Query::all(Protocol::Udp), |_| ControlFlow::Continue(()))
            .map_err(Missing::from);
        snapshot.processes = match (&owners, &snapshot.tcp) {
            (Err(error), _) => Err(error.clone().into()),
            (_, Err(missing)) => Err(missing.clone()),
            _ => Ok(survey.processes()),
        };
        snapshot
    }
}

struct Watch {
    obituaries: Known<Obituaries>,
    services: Services,
    closures: Closures,
    strays: Known<StrayWatch>,
}

impl Watch {
    fn until(&mut self, deadline: Instant, interrupts: Option<&Interrupts>) {
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let sockets: Vec<BorrowedFd<'_>> = (self.obituaries.iter().map(AsFd::as_fd))
                .chain(self.strays.iter().flat_map(StrayWatch::descriptors))
                .chain(interrupts.map(AsFd::as_fd))
                .collect();
            let mut polled: Vec<PollFd<'_>> =
                sockets.into_iter().map(|socket| PollFd::new(socket, PollFlags::POLLIN)).collect();
            if ppoll(&mut polled, Some(left.into()), None) == Ok(0)
                || interrupts.is_some_and(Interrupts::caught)
            {
                return;
            }
            self.drain();
            thread::sleep(BREATH.min(left));
        }
    }

    fn drain(&mut self) {
        if let Ok(obituaries) = &self.obituaries {
            obituaries.drain(|socket| self.closures.add(&socket, &self.services));
        }
        if let Ok(strays) = &mut self.strays {
            strays.drain();
        }
    }
}
