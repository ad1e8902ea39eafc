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
use netdoc_core::evidence::tcp_summary::{ClosedConnections, Services};
use netdoc_core::evidence::window::Window;
use netdoc_core::{Known, Missing};
use nix::poll::{PollFd, PollFlags, ppoll};

pub use cpu::Threads;
pub use host::{SYSCTLS, settings};
pub use process_limits::with_process_limits;
pub use sockets::SocketScan;

use crate::processes::Owners;
use crate::signals::Interrupts;
use crate::sock_diag::{CloseEvents, Query};
use closed_udp_ports::ClosedPortWatch;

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
        let close_events = CloseEvents::subscribe().map_err(Missing::from);
        let earlier = self
            .earlier
            .take()
            .unwrap_or_else(|| self.snapshot(None, |_| ControlFlow::Continue(())));
        let services =
            earlier.tcp.as_ref().map(|summary| summary.services.clone()).unwrap_or_default();
        let mut watch = Watch {
            close_events,
            services,
            closed_connections: ClosedConnections::default(),
            closed_udp_ports: ClosedPortWatch::open(&earlier),
        };
        let switches = cpu::Switches::read(self.plan.threads);
        watch.until(self.start + earlier.taken_at + self.plan.interval, interrupts);
        let tasks = switches
            .zip(cpu::Switches::read(self.plan.threads))
            .map(|(before, now)| now.since(&before));
        let owners = early_scan.and_then(|scan| scan.join().ok()).unwrap_or_else(Owners::scan);
        let now = self.snapshot(Some(owners), each);
        watch.drain();
        let closed_connections = watch.close_events.map(|_| watch.closed_connections);
        Window {
            earlier: Some(earlier),
            now,
            closed_connections,
            closed_udp_ports: watch.closed_udp_ports.map(ClosedPortWatch::finish),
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
        let mut scan = SocketScan::new(
            &snapshot,
            owners.as_ref().ok().and_then(Option::as_ref),
            self.plan.idle_timeout,
        );
        scan.earlier_cookies = std::mem::take(&mut self.earlier_cookies);

        let note = |socket: Socket| {
            self.earlier_cookies.extend(track.then_some(socket.cookie));
            each(socket)
        };
        snapshot.tcp = scan.tcp(&Query::all(Protocol::Tcp), note).map_err(Missing::from);
        snapshot.udp = scan
            .udp(&Query::all(Protocol::Udp), |_| ControlFlow::Continue(()))
            .map_err(Missing::from);
        snapshot.processes = match (&owners, &snapshot.tcp) {
            (Err(error), _) => Err(error.clone().into()),
            (_, Err(missing)) => Err(missing.clone()),
            _ => Ok(scan.processes()),
        };
        snapshot
    }
}

struct Watch {
    close_events: Known<CloseEvents>,
    services: Services,
    closed_connections: ClosedConnections,
    closed_udp_ports: Known<ClosedPortWatch>,
}

impl Watch {
    fn until(&mut self, deadline: Instant, interrupts: Option<&Interrupts>) {
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let sockets: Vec<BorrowedFd<'_>> = (self.close_events.iter().map(AsFd::as_fd))
                .chain(self.closed_udp_ports.iter().flat_map(ClosedPortWatch::descriptors))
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
        if let Ok(close_events) = &self.close_events {
            close_events.drain(|socket| self.closed_connections.add(&socket, &self.services));
        }
        if let Ok(closed_udp_ports) = &mut self.closed_udp_ports {
            closed_udp_ports.drain();
        }
    }
}
