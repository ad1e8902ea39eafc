//! Takes snapshots of the running kernel, and watches what happens between them.

mod closed_udp_ports;
mod cpu;
mod guests;
mod host;
mod mtu_pairs;
mod netfilter;
mod pace;
mod process_limits;
mod shortcuts;
mod sockets;
mod udp_fill;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use netdoc_core::evidence::capture::Capture;
use netdoc_core::evidence::containers::Identity;
use netdoc_core::evidence::snapshot::Snapshot;
use netdoc_core::evidence::socket::{Protocol, Socket};
use netdoc_core::evidence::tcp_summary::{ClosedConnections, Services};
use netdoc_core::evidence::window::Window;
use netdoc_core::rules::Command;
use netdoc_core::{Known, Missing};

pub use cpu::Threads;
pub use host::{SYSCTLS, settings, uptime, with_port_reuse};
pub use netfilter::tracked_flows;
pub use pace::cpu_time;
pub use process_limits::with_process_limits;
pub use sockets::{SocketScan, with_services};

use crate::netns::{self, Found};
use crate::processes::Owners;
use crate::signals::Cancel;
use crate::sock_diag::{CloseEvents, Query};
use crate::{Result, poll};
use closed_udp_ports::ClosedPortWatch;
use netfilter::NetfilterWatch;
use pace::{Pace, TroubleWatch};
use udp_fill::UdpFillWatch;

/// The pause between reads of a busy stream of events, so that watching uses little CPU.
const READ_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy, Default)]
pub struct Plan {
    /// Zero for a single sample.
    pub interval: Duration,
    pub idle_timeout: Option<Duration>,
    /// Track which connections last from one sample to the next. This takes four bytes per
    /// connection.
    pub track_lifetimes: bool,
    pub threads: Threads,
    pub scope: Scope,
    /// Where the sockets or the firewall are costly to read, read them less often than the counters.
    pub saves_cpu: bool,
    /// Read only what the findings of this command need. The caller is then shown no socket.
    pub shortcuts_for: Option<Command>,
}

impl Plan {
    /// For a command that prints findings and no sockets. Shortcuts are taken only on a host with
    /// very many sockets.
    #[must_use]
    pub fn only_for(self, command: Command) -> Self {
        let takes_shortcuts = self.scope != Scope::All && sockets::has_many_sockets();
        Self { shortcuts_for: takes_shortcuts.then_some(command), ..self }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Scope {
    /// The counters, sockets and interfaces of the calling thread's namespace.
    #[default]
    Own,
    /// Also its firewall and NAT, and what they do to the namespaces behind its veths.
    WithFirewall,
    /// Also every other namespace.
    All,
}

/// Samples the calling thread's namespace, and any others, over one interval.
pub struct Sampler {
    plan: Plan,
    start: Instant,
    own: Target,
    /// By inode.
    others: HashMap<u64, Target>,
}

#[derive(Default)]
struct Target {
    is_other: bool,
    earlier: Option<Snapshot>,
    earlier_cookies: Vec<u32>,
    netfilter: Option<NetfilterWatch>,
    socket_pace: Pace,
    netfilter_pace: Pace,
    trouble: TroubleWatch,
    has_new_trouble: bool,
}

/// What all namespaces share at the second sample.
#[derive(Clone, Copy)]
struct LastSample<'a> {
    plan: Plan,
    start: Instant,
    /// Scanned when they are first needed.
    owners: &'a OnceLock<Result<Owners>>,
}

impl Sampler {
    pub fn new(plan: Plan) -> Self {
        Self { plan, start: Instant::now(), own: Target::default(), others: HashMap::new() }
    }

    /// The next window of the calling thread's namespace. `each` sees its last sample's TCP sockets.
    pub fn window(
        &mut self,
        cancel: Option<&Cancel>,
        each: impl FnMut(Socket) -> ControlFlow<()>,
    ) -> Window {
        self.capture(cancel, each, &|_, _| ()).window
    }

    /// Like `window`, but also samples the other namespaces of the plan's scope. `complete` is
    /// called inside each of them.
    /// A signal cuts the interval short.
    pub fn capture(
        &mut self,
        cancel: Option<&Cancel>,
        each: impl FnMut(Socket) -> ControlFlow<()>,
        complete: &(dyn Fn(&Identity, &mut Window) + Sync),
    ) -> Capture {
        let (plan, start) = (self.plan, self.start);
        // Socket owners are normally read last, so that they are current. On a huge host the scan
        // takes seconds, so there it starts immediately.
        let needs_all_owners = !plan.saves_cpu && plan.shortcuts_for.is_none();
        let early_scan =
            (!plan.interval.is_zero() && needs_all_owners && sockets::has_many_sockets())
                .then(|| thread::Builder::new().spawn(Owners::scan).ok())
                .flatten();
        let mut watches = vec![self.own.begin(plan, start)];
        let others = if plan.scope == Scope::Own {
            Vec::new()
        } else {
            netns::others(plan.scope != Scope::All)
        };
        self.own.begin_netfilter(plan, &others);
        let sampled = if plan.scope == Scope::All { &others[..] } else { &[] };
        let other_plan = Plan { threads: Threads::None, ..plan };
        let mut earlier = std::mem::take(&mut self.others);
        for Found { identity, namespace, .. } in sampled {
            let target = earlier
                .remove(&identity.inode)
                .unwrap_or(Target { is_other: true, ..Target::default() });
            let target = self.others.entry(identity.inode).or_insert(target);
            let begin =
                || target.begin(other_plan, start).inspect(|_| target.begin_netfilter(plan, &[]));
            watches.push(namespace.run(begin).ok().flatten());
        }
        let guests = guests::look_into(&others);
        if let Some(first) = watches[0].as_ref().map(|watch| watch.earlier.taken_at) {
            watch_until(&mut watches, start + first + plan.interval, cancel);
        }
        let owners =
            early_scan.and_then(|scan| scan.join().ok()).map(OnceLock::from).unwrap_or_default();
        let (mut watches, last_sample) =
            (watches.into_iter(), LastSample { plan, start, owners: &owners });
        let mut window = self.own.finish(watches.next().flatten(), last_sample, each);
        self.own.finish_netfilter(&mut window, last_sample, (&others, &guests));
        let finish = |(found, watch): (&Found, Option<Watch>)| {
            let (target, last_sample) = (
                self.others.get_mut(&found.identity.inode)?,
                LastSample { plan: other_plan, ..last_sample },
            );
            let inside = || {
                let mut window = target.finish(watch, last_sample, |_| ControlFlow::Continue(()));
                target.finish_netfilter(&mut window, last_sample, (&[], &[]));
                complete(&found.identity, &mut window);
                window
            };
            Some((found.identity.clone(), found.namespace.run(inside).ok()?))
        };
        let namespaces = (plan.scope == Scope::All)
            .then(|| sampled.iter().zip(watches).filter_map(finish).collect());
        Capture { namespaces, ..Capture::live(window) }
    }

    /// Makes the end of each window the start of the next, so that nothing falls between them.
    pub fn continue_from(&mut self, capture: Capture) {
        self.own.earlier = Some(capture.window.now);
        for (identity, window) in capture.namespaces.into_iter().flatten() {
            self.others.entry(identity.inode).or_default().earlier = Some(window.now);
        }
    }
}

impl Target {
    fn begin(&mut self, plan: Plan, start: Instant) -> Option<Watch> {
        (!plan.interval.is_zero()).then(|| Watch::begin(self, plan, start))
    }

    fn begin_netfilter(&mut self, plan: Plan, others: &[Found]) {
        if plan.scope != Scope::Own && !plan.interval.is_zero() {
            self.netfilter.get_or_insert_with(|| NetfilterWatch::begin(others));
        }
    }

    fn finish(
        &mut self,
        watch: Option<Watch>,
        last_sample: LastSample<'_>,
        each: impl FnMut(Socket) -> ControlFlow<()>,
    ) -> Window {
        let LastSample { plan, start, owners } = last_sample;
        let mut now = host::snapshot(start.elapsed(), !self.is_other);
        let window_of = |watch: Option<Watch>, now| match watch {
            Some(watch) => watch.finish(now, plan),
            None => Window::new(None, now),
        };
        if let Some(command) = plan.shortcuts_for {
            let mut window = window_of(watch, now);
            shortcuts::complete(&mut window, command, last_sample);
            return window;
        }
        let earlier = watch.as_ref().map(|watch| &watch.earlier).filter(|_| plan.saves_cpu);
        self.has_new_trouble = earlier.is_some_and(|earlier| self.trouble.has_begun(earlier, &now));
        if let Some(earlier) =
            earlier.filter(|_| !self.has_new_trouble && !self.socket_pace.is_due())
        {
            now.reuse_sockets_of(earlier);
        } else {
            let cookies = &mut self.earlier_cookies;
            self.socket_pace.run(|| {
                add_sockets(&mut now, plan, cookies, Some(owners.get_or_init(Owners::scan)), each)
            });
        }
        window_of(watch, now)
    }

    fn finish_netfilter(
        &mut self,
        window: &mut Window,
        last_sample: LastSample<'_>,
        (others, guests): (&[Found], &[guests::Guest<'_>]),
    ) {
        let is_due =
            !last_sample.plan.saves_cpu || self.has_new_trouble || self.netfilter_pace.is_due();
        if last_sample.plan.scope == Scope::Own || !is_due {
            return;
        }
        let watch = self.netfilter.take().unwrap_or_default();
        self.netfilter = Some(
            self.netfilter_pace.run(|| watch.finish(window, others, guests, last_sample.owners)),
        );
        let forwards = window.now.sysctl("net.ipv4.ip_forward") == Ok(1);
        window.mtu_pairs = mtu_pairs::find(guests, forwards).map_err(Missing::from);
    }
}

/// The first sample has no `owners`. If the plan tracks lifetimes, it saves its socket cookies for
/// the second sample.
fn add_sockets(
    snapshot: &mut Snapshot,
    plan: Plan,
    cookies: &mut Vec<u32>,
    owners: Option<&Result<Owners>>,
    mut each: impl FnMut(Socket) -> ControlFlow<()>,
) {
    let track = plan.track_lifetimes && owners.is_none();
    let mut scan = SocketScan::new(
        snapshot,
        owners.and_then(|owners| owners.as_ref().ok()),
        plan.idle_timeout,
    );
    scan.reads_bound_ports = owners.is_some() && plan.shortcuts_for != Some(Command::Drops);
    scan.earlier_cookies = std::mem::take(cookies);
    let note = |socket: Socket| {
        cookies.extend(track.then_some(socket.short_cookie()));
        each(socket)
    };
    snapshot.tcp = scan.tcp(&Query::all(Protocol::Tcp), note).map_err(Missing::from);
    snapshot.udp =
        scan.udp(&Query::all(Protocol::Udp), |_| ControlFlow::Continue(())).map_err(Missing::from);
    snapshot.processes = match (owners, &snapshot.tcp) {
        (Some(Err(error)), _) => Err(error.clone().into()),
        (_, Err(missing)) => Err(missing.clone()),
        _ => Ok(scan.processes()),
    };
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
        let is_first = target.earlier.is_none();
        let mut earlier = target
            .earlier
            .take()
            .unwrap_or_else(|| host::snapshot(start.elapsed(), !target.is_other));
        if plan.shortcuts_for.is_some() && (is_first || earlier.sockets_age.is_some()) {
            shortcuts::add_sockets_quickly(&mut earlier, plan);
        } else if is_first {
            let go_on = |_| ControlFlow::Continue(());
            add_sockets(&mut earlier, plan, &mut target.earlier_cookies, None, go_on);
        }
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
        self.udp_fill.iter_mut().for_each(UdpFillWatch::poll);
    }
}
