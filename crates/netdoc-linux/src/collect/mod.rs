//! Takes snapshots of the running kernel, and watches what happens between them.

mod closed_udp_ports;
mod cpu;
mod host;
mod process_limits;
mod sockets;
mod udp_fill;

use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use netdoc_core::evidence::snapshot::Snapshot;
use netdoc_core::evidence::socket::{Protocol, Socket};
use netdoc_core::evidence::tcp_summary::{ClosedConnections, Services};
use netdoc_core::evidence::window::Window;
use netdoc_core::{Known, Missing};

pub use cpu::Threads;
pub use host::{SYSCTLS, settings, with_port_reuse};
pub use process_limits::with_process_limits;
pub use sockets::{SocketScan, with_services};

use crate::netns::Namespace;
use crate::processes::Owners;
use crate::signals::Cancel;
use crate::sock_diag::{CloseEvents, Query};
use crate::{Result, poll};
use closed_udp_ports::ClosedPortWatch;
use udp_fill::UdpFillWatch;

/// Between reads of a busy stream of events, so that watching costs the host little.
const READ_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy, Default)]
pub struct Plan {
    /// Zero for a single sample.
    pub interval: Duration,
    pub idle_timeout: Option<Duration>,
    /// Tell which connections last from one sample to the next, at eight bytes each.
    pub track_lifetimes: bool,
    pub threads: Threads,
}

/// Samples the calling thread's namespace, and any others, over one interval.
pub struct Sampler {
    plan: Plan,
    start: Instant,
    own: Target,
    others: Vec<(Namespace, Target)>,
}

#[derive(Default)]
struct Target {
    earlier: Option<Snapshot>,
    earlier_cookies: Vec<u64>,
}

impl Sampler {
    pub fn new(plan: Plan) -> Self {
        Self::with_namespaces(plan, [])
    }

    pub fn with_namespaces(plan: Plan, others: impl IntoIterator<Item = Namespace>) -> Self {
        let others = others.into_iter().map(|namespace| (namespace, Target::default())).collect();
        Self { plan, start: Instant::now(), own: Target::default(), others }
    }

    /// The next window of the calling thread's namespace. `each` sees its last sample's TCP sockets.
    pub fn window(
        &mut self,
        cancel: Option<&Cancel>,
        each: impl FnMut(Socket) -> ControlFlow<()>,
    ) -> Window {
        self.windows(cancel, each).0
    }

    /// Also that of each other namespace, or why it could not be entered. A signal cuts them short.
    pub fn windows(
        &mut self,
        cancel: Option<&Cancel>,
        each: impl FnMut(Socket) -> ControlFlow<()>,
    ) -> (Window, Vec<Result<Window>>) {
        let (plan, start) = (self.plan, self.start);
        // Owners are best read last, when they are freshest. On a huge host that takes seconds, so
        // there it starts at once.
        let early_scan = (!plan.interval.is_zero() && host::has_many_sockets())
            .then(|| thread::Builder::new().spawn(Owners::scan).ok())
            .flatten();
        let mut watches = vec![self.own.begin(plan, start)];
        for (namespace, target) in &mut self.others {
            watches.push(namespace.run(|| target.begin(plan, start)).ok().flatten());
        }
        if let Some(latest) = watches.iter().flatten().map(|watch| watch.earlier.taken_at).max() {
            watch_until(&mut watches, start + latest + plan.interval, cancel);
        }
        let owners = early_scan.and_then(|scan| scan.join().ok()).unwrap_or_else(Owners::scan);
        let own = self.own.finish(watches.remove(0), plan, start, &owners, each);
        let others = self.others.iter_mut().zip(watches).map(|((namespace, target), watch)| {
            namespace
                .run(|| target.finish(watch, plan, start, &owners, |_| ControlFlow::Continue(())))
        });
        (own, others.collect())
    }

    /// Makes the end of each window the start of the next, so that nothing falls between them.
    pub fn continue_from(&mut self, own: Window, others: Vec<Result<Window>>) {
        self.own.earlier = Some(own.now);
        for ((_, target), window) in self.others.iter_mut().zip(others) {
            target.earlier = window.ok().map(|window| window.now);
        }
    }
}

impl Target {
    fn begin(&mut self, plan: Plan, start: Instant) -> Option<Watch> {
        (!plan.interval.is_zero()).then(|| Watch::begin(self, plan, start))
    }

    fn finish(
        &mut self,
        watch: Option<Watch>,
        plan: Plan,
        start: Instant,
        owners: &Result<Owners>,
        each: impl FnMut(Socket) -> ControlFlow<()>,
    ) -> Window {
        let now = self.snapshot(plan, start, Some(owners), each);
        match watch {
            Some(watch) => watch.finish(now, plan),
            None => Window::new(None, now),
        }
    }

    fn snapshot(
        &mut self,
        plan: Plan,
        start: Instant,
        owners: Option<&Result<Owners>>,
        mut each: impl FnMut(Socket) -> ControlFlow<()>,
    ) -> Snapshot {
        let track = plan.track_lifetimes && owners.is_none();
        let mut snapshot = host::snapshot(start.elapsed());
        let mut scan = SocketScan::new(
            &snapshot,
            owners.and_then(|owners| owners.as_ref().ok()),
            plan.idle_timeout,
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
        snapshot.processes = match (owners, &snapshot.tcp) {
            (Some(Err(error)), _) => Err(error.clone().into()),
            (_, Err(missing)) => Err(missing.clone()),
            _ => Ok(scan.processes()),
        };
        snapshot
    }
}

/// A namespace between its two samples.
struct Watch {
    earlier: Snapshot,
    switches: Option<cpu::Switches>,
    close_events: Known<CloseEvents>,
    services: Services,
    closed_connections: ClosedConnections,
    closed_udp_ports: Known<ClosedPortWatch>,
    udp_fill: Option<UdpFillWatch>,
}

fn watch_until(watches: &mut [Option<Watch>], deadline: Instant, cancel: Option<&Cancel>) {
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let sockets = watches.iter().flatten().flat_map(|watch| {
            let of_ports = watch.closed_udp_ports.iter().flat_map(ClosedPortWatch::descriptors);
            watch.close_events.iter().map(AsFd::as_fd).chain(of_ports)
        });
        let mut udp_fills = watches.iter().flatten().flat_map(|watch| &watch.udp_fill);
        let wait = if udp_fills.any(UdpFillWatch::is_undecided) {
            left.min(udp_fill::POLL_INTERVAL)
        } else {
            left
        };
        poll::any_of(sockets.chain(cancel.map(AsFd::as_fd)), Some(wait));
        if Instant::now() >= deadline || cancel.is_some_and(Cancel::is_requested) {
            return;
        }
        watches.iter_mut().flatten().for_each(Watch::drain);
        thread::sleep(READ_INTERVAL.min(left));
    }
}

impl Watch {
    fn begin(target: &mut Target, plan: Plan, start: Instant) -> Self {
        let close_events = CloseEvents::subscribe().map_err(Missing::from);
        let earlier = target
            .earlier
            .take()
            .unwrap_or_else(|| target.snapshot(plan, start, None, |_| ControlFlow::Continue(())));
        Self {
            close_events,
            services: earlier
                .tcp
                .as_ref()
                .map(|summary| summary.services.clone())
                .unwrap_or_default(),
            closed_connections: ClosedConnections::default(),
            closed_udp_ports: ClosedPortWatch::open(&earlier),
            udp_fill: UdpFillWatch::of(&earlier),
            switches: cpu::Switches::read(plan.threads),
            earlier,
        }
    }

    fn finish(mut self, now: Snapshot, plan: Plan) -> Window {
        self.drain();
        let switches = self.switches.zip(cpu::Switches::read(plan.threads));
        Window {
            closed_connections: self.close_events.map(|_| self.closed_connections),
            closed_udp_ports: self.closed_udp_ports.map(ClosedPortWatch::finish),
            lowest_udp_fill: Some(self.udp_fill.map(|watch| watch.lowest).unwrap_or_default()),
            tasks: switches.map(|(before, now)| now.since(&before)),
            ..Window::new(Some(self.earlier), now)
        }
    }

    fn drain(&mut self) {
        if let Ok(close_events) = &self.close_events {
            close_events.drain(|socket| self.closed_connections.add(&socket, &self.services));
        }
        if let Ok(closed_udp_ports) = &mut self.closed_udp_ports {
            closed_udp_ports.drain();
        }
        self.udp_fill.iter_mut().for_each(UdpFillWatch::look);
    }
}
