//! The connections of one worker process. To an echo server, each connection sends eight bytes (the
//! time at which the request was due) and waits for them to return.

mod requests;

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use netdoc_linux::{poll, procfs, sockopts};
use nix::libc;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{setsockopt, sockopt};
use nix::time::ClockId;
use socket2::{Domain, Socket, Type};

use super::http::Exchange;
use super::workers::{OpenConnections, PARENT, REPORT_EVERY, report};
use super::{Cause, Config, Mode, Tally, cause_of};

/// The limit for all processes together, so that the ramp-up alone does not overflow the server's
/// accept queue.
const MOST_CONNECTING: u32 = 512;
/// The delay before a connection is tried again after a failure.
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// A connect or request that has waited longer than this when the run ends counts as timed out.
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Slot {
    socket: Option<Socket>,
    is_connecting: bool,
    /// When the connect or request under way was meant to begin, in nanoseconds.
    since: Option<u64>,
    reply: [u8; 8],
    reply_bytes: u8,
}

struct Client<'a> {
    config: &'a Config,
    start: Instant,
    epoll: Epoll,
    slots: Vec<Slot>,
    /// For HTTP, one for each slot, from when TCP is connected.
    exchanges: Vec<Option<Exchange>>,
    buffer: Vec<u8>,
    /// Slots whose HTTP connection has ended, and when to open it again.
    to_reopen: VecDeque<(usize, Duration)>,
    /// The due times of requests that must be sent again, because the server was closing their
    /// connection.
    to_resend: Vec<u64>,
    /// When the run ended.
    ended: Option<Duration>,
    /// Slots that can take a request. They are connected, or free in the mode with short
    /// connections.
    ready: VecDeque<usize>,
    unopened: std::ops::Range<usize>,
    connecting: u32,
    most_connecting: u32,
    issued: u64,
    paused_until: Duration,
    tally: Tally,
    latencies: Histogram<u64>,
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

pub(super) fn work(
    config: &Config,
    processes: u32,
    parent: &UnixStream,
) -> io::Result<(Tally, OpenConnections)> {
    let (count, is_short) = (config.connections as usize, config.mode == Mode::Short);
    let speaks_http = config.request.is_some();
    let mut client = Client {
        config,
        start: Instant::now(),
        epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
        slots: std::iter::repeat_with(Slot::default).take(count).collect(),
        exchanges: std::iter::repeat_with(|| None)
            .take(if speaks_http { count } else { 0 })
            .collect(),
        buffer: vec![0; if speaks_http { 64 << 10 } else { 0 }],
        to_reopen: VecDeque::new(),
        to_resend: Vec::new(),
        ended: None,
        ready: (0..if is_short { count } else { 0 }).collect(),
        unopened: 0..if is_short { 0 } else { count },
        connecting: 0,
        most_connecting: (MOST_CONNECTING / processes).max(8),
        issued: 0,
        paused_until: Duration::ZERO,
        tally: Tally::default(),
        latencies: Histogram::new(3).map_err(|_| ErrorKind::OutOfMemory)?,
    };
    client.epoll.add(parent, EpollEvent::new(EpollFlags::EPOLLIN, PARENT))?;
    let (mut events, mut next_report) = ([EpollEvent::empty(); 256], REPORT_EVERY);
    loop {
        let now = client.start.elapsed();
        if now >= next_report {
            next_report = now + REPORT_EVERY;
            report(parent, &client.tally)?;
        }
        let timeout = match client.issue(now) {
            // epoll's own timeout is in whole milliseconds, which would count as latency.
            Some(due) => {
                poll::any_of(
                    [client.epoll.0.as_fd()],
                    Some(due.min(next_report).saturating_sub(client.start.elapsed())),
                );
                EpollTimeout::ZERO
            }
            None if !is_short
                && client.tally.open == 0
                && client.connecting == 0
                && client.unopened.is_empty() =>
            {
                break;
            }
            None => REPORT_EVERY.try_into().unwrap_or(EpollTimeout::ZERO),
        };
        let count = client.epoll.wait(&mut events, timeout).unwrap_or(0);
        if events[..count].iter().any(|event| event.data() == PARENT) {
            break;
        }
        client.advance_all(&events[..count]);
    }
    client.epoll.delete(parent)?;
    Ok(client.finish())
}

/// The shares of its lifetime that this process spent running on a core, and waiting for one.
fn core_shares(lifetime: Duration) -> (f64, f64) {
    let running = ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(Duration::from).unwrap_or_default();
    let waiting = procfs::read("/proc/self/schedstat").ok();
    let waiting = waiting.and_then(|text| text.split(' ').nth(1)?.parse().ok());
    let waiting = Duration::from_nanos(waiting.unwrap_or(0));
    (running.div_duration_f64(lifetime), waiting.div_duration_f64(lifetime))
}

impl Client<'_> {
    fn due(&self) -> Option<Duration> {
        self.config.rate.map(|rate| {
            Duration::try_from_secs_f64(self.issued as f64 / rate).unwrap_or(Duration::MAX)
        })
    }

    /// Opens connections and sends requests that are due. Returns the time at which the next one is
    /// due.
    fn issue(&mut self, now: Duration) -> Option<Duration> {
        while self.connecting < self.most_connecting
            && let Some(&(slot, _)) = self.to_reopen.front().filter(|(_, due)| *due <= now)
        {
            self.to_reopen.pop_front();
            self.connect(slot, now);
        }
        let next_request = self.open_and_send(now);
        let next_reopening =
            self.to_reopen.front().filter(|_| self.connecting < self.most_connecting);
        next_request.into_iter().chain(next_reopening.map(|(_, due)| *due)).min()
    }

    fn open_and_send(&mut self, now: Duration) -> Option<Duration> {
        for _ in 0..self.most_connecting.saturating_sub(self.connecting) {
            let Some(slot) = self.unopened.next() else { break };
            self.connect(slot, now);
        }
        while !self.ready.is_empty()
            && (self.config.mode != Mode::Short || self.connecting < self.most_connecting)
        {
            let meant = self.due().unwrap_or(now);
            if meant.max(self.paused_until) > now {
                return Some(meant.max(self.paused_until));
            }
            let slot = self.ready.pop_front()?;
            self.issued += 1;
            if self.config.mode == Mode::Short {
                self.connect(slot, meant)
            } else {
                self.send(slot, nanoseconds(meant))
            }
        }
        (self.connecting < self.most_connecting && !self.unopened.is_empty()).then_some(now)
    }

    fn connect(&mut self, slot: usize, meant: Duration) {
        let open = || {
            let socket =
                Socket::new(Domain::for_address(self.config.to), Type::STREAM.nonblocking(), None)?;
            if !self.config.sources.is_empty() {
                // Without this, all destinations would share one pool of ports.
                setsockopt(&socket, sockopt::IpBindAddressNoPort, &true)?;
                socket.bind(
                    &SocketAddr::new(
                        self.config.sources[fastrand::usize(..self.config.sources.len())],
                        0,
                    )
                    .into(),
                )?;
            }
            // If netdoc is killed, a reset leaves no TIME_WAIT to disturb the next run. Short
            // connections close normally, because their TIME_WAIT is part of the test.
            socket.set_linger((self.config.mode != Mode::Short).then_some(Duration::ZERO))?;
            if self.config.request.is_some() {
                // Without this, the end of a long request, or a request after a TLS handshake,
                // would wait for an ACK.
                socket.set_tcp_nodelay(true)?;
            }
            socket.connect(&self.config.to.into()).or_else(|error| {
                if error.raw_os_error() == Some(libc::EINPROGRESS) { Ok(()) } else { Err(error) }
            })?;
            self.epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLOUT, slot as u64))?;
            Ok(socket)
        };
        match open() {
            Ok(socket) => {
                self.slots[slot] = Slot {
                    socket: Some(socket),
                    is_connecting: true,
                    since: Some(nanoseconds(meant)),
                    ..Slot::default()
                };
                self.connecting += 1;
            }
            Err(error) => {
                let cause = cause_of(&error);
                // The remaining connects would fail in the same way, and each would first search
                // the whole port range.
                if cause == Cause::FdLimit
                    || cause == Cause::PortExhaustion
                        && self.tally.errors.get(&cause)
                            > Some(&(20 * self.config.sources.len() as u64))
                {
                    self.tally.fail(cause, std::mem::take(&mut self.unopened).len() as u64);
                }
                self.close(slot, Some(cause));
            }
        }
    }

    fn close(&mut self, slot: usize, cause: Option<Cause>) {
        let Slot { socket, is_connecting, since, .. } = std::mem::take(&mut self.slots[slot]);
        if let Some(exchange) = self.exchanges.get_mut(slot) {
            *exchange = None;
            if self.config.mode == Mode::Long && cause.is_some() {
                self.retry_later(slot);
            }
            if since.is_none() && self.config.mode == Mode::Long && self.config.rate.is_some() {
                self.ready.retain(|ready| *ready != slot);
            }
        }
        self.connecting -= u32::from(is_connecting);
        self.tally.open -= u64::from(socket.is_some() && !is_connecting);
        if let Some(cause) = cause {
            self.tally.fail(cause, 1);
        }
        if self.config.mode == Mode::Short {
            self.ready.push_back(slot);
            self.paused_until =
                cause.map_or(self.paused_until, |_| self.start.elapsed() + RETRY_DELAY);
        }
    }

    fn send(&mut self, slot: usize, meant: u64) {
        let Some(socket) = &self.slots[slot].socket else { return self.issued -= 1 };
        if let Some(request) = &self.config.request {
            return self.send_request(slot, meant, request);
        }
        match socket.send(&meant.to_be_bytes()) {
            Ok(_) => self.slots[slot].since = Some(meant),
            Err(error) => self.close(slot, Some(cause_of(&error))),
        }
    }

    fn advance_all(&mut self, events: &[EpollEvent]) {
        let slots = events.iter().filter_map(|event| event.data().try_into().ok());
        slots.for_each(|slot| self.advance(slot));
    }

    fn advance(&mut self, index: usize) {
        if let (Some(request), Some(Some(_))) = (&self.config.request, self.exchanges.get(index)) {
            return self.advance_exchange(index, request);
        }
        let Slot { socket: Some(socket), is_connecting, since, reply, reply_bytes } =
            &mut self.slots[index]
        else {
            return;
        };
        if *is_connecting {
            let watch = || {
                Ok(self
                    .epoll
                    .modify(&*socket, &mut EpollEvent::new(EpollFlags::EPOLLIN, index as u64))?)
            };
            if let Err(error) = socket.take_error().and_then(|error| error.map_or_else(watch, Err))
            {
                return self.close(index, Some(cause_of(&error)));
            }
            if let Ok(handshake) = sockopts::handshake(socket) {
                self.tally.dropped_connects += u64::from(handshake.retransmits > 0);
                self.tally.round_trip =
                    self.tally.round_trip.into_iter().chain(handshake.rtt).min();
            }
            return match &self.config.request {
                Some(request) => self.begin_exchanges(index, request),
                None => self.on_connected(index),
            };
        }
        match socket.read(&mut reply[usize::from(*reply_bytes)..]) {
            Ok(0) => return self.close(index, Some(Cause::Closed)),
            Ok(length) => *reply_bytes = (*reply_bytes + length.to_le_bytes()[0]) % 8,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return,
            Err(error) => return self.close(index, Some(cause_of(&error))),
        }
        if *reply_bytes > 0 || self.config.mode == Mode::Idle {
            return;
        }
        let Some(meant) = since.take().filter(|meant| meant.to_be_bytes() == *reply) else {
            return self.close(index, Some(Cause::WrongReply));
        };
        let now = self.count_response(Some(meant));
        self.after_response(index, now);
    }

    /// Called when the connection is ready, which is after the TLS handshake if there is one.
    fn on_connected(&mut self, index: usize) {
        let Slot { is_connecting, since, .. } = &mut self.slots[index];
        (*is_connecting, self.connecting) = (false, self.connecting - 1);
        (self.tally.connected, self.tally.open) = (self.tally.connected + 1, self.tally.open + 1);
        match (self.config.mode, since.take(), self.to_resend.pop()) {
            (Mode::Short, Some(meant), _) | (Mode::Long, _, Some(meant)) => self.send(index, meant),
            (Mode::Long, ..) => self.ready.push_back(index),
            _ => {}
        }
    }

    /// Only a success has a latency, since a fast error would make the server look better. Returns
    /// the current time.
    fn count_response(&mut self, success_meant: Option<u64>) -> u64 {
        let now = self.start.elapsed();
        self.tally.requests += 1;
        if let Some(meant) = success_meant {
            self.latencies.record(nanoseconds(now).saturating_sub(meant)).ok();
            if let Some(ended) = self.ended {
                self.tally.late = (self.tally.late.0 + 1, now.saturating_sub(ended));
            }
        }
        nanoseconds(now)
    }

    fn after_response(&mut self, index: usize, now: u64) {
        match (self.config.mode, self.config.rate) {
            (Mode::Short, _) => self.close(index, None),
            (_, None) => self.send(index, now),
            (_, Some(_)) => self.ready.push_back(index),
        }
    }

    fn finish(mut self) -> (Tally, OpenConnections) {
        let ended = *self.ended.insert(self.start.elapsed());
        self.tally.core = core_shares(ended);
        let long_ago = ended.saturating_sub(REPLY_TIMEOUT);
        let requests_time_out_before = match self.config.request {
            Some(_) => self.await_last_responses(ended),
            None => nanoseconds(long_ago),
        };
        // A SYN is sent again only after a second, which a short run may not see.
        let overdue =
            self.tally.round_trip.map_or(REPLY_TIMEOUT, |rtt| (rtt * 10).max(REPLY_TIMEOUT / 5));
        let overdue_before = nanoseconds(self.start.elapsed().saturating_sub(overdue));
        // With short connections at a set rate, `since` is when a connect was due, not when it
        // began.
        let is_scheduled = self.config.rate.is_some() && self.config.mode == Mode::Short;
        for (index, slot) in self.slots.iter().enumerate() {
            let (Some(socket), Some(since)) = (&slot.socket, slot.since) else { continue };
            self.tally.waiting += 1;
            if !slot.is_connecting {
                let exchange = self.exchanges.get(index).and_then(Option::as_ref);
                let has_begun = exchange.is_some_and(|exchange| exchange.received_bytes > 0);
                let cause = if has_begun { Cause::Incomplete } else { Cause::Timeout };
                self.tally.fail(cause, (since < requests_time_out_before).into());
                continue;
            }
            let has_resent = || sockopts::handshake(socket).is_ok_and(|it| it.retransmits > 0);
            let is_dropped = socket.peer_addr().is_err()
                && (!is_scheduled && since < overdue_before || has_resent());
            let has_timed_out = since < nanoseconds(long_ago) && (is_dropped || !is_scheduled);
            self.tally.fail(Cause::Timeout, has_timed_out.into());
            self.tally.dropped_connects += u64::from(is_dropped);
            self.tally.unanswered_connects += u64::from(is_dropped && has_timed_out);
        }
        self.tally.fail(Cause::NotOpened, self.unopened.len() as u64);
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "a count of requests"
        )]
        let meant = self.config.rate.map_or(0, |rate| (rate * long_ago.as_secs_f64()) as u64);
        self.tally.fail(Cause::BehindSchedule, meant.saturating_sub(self.issued));
        self.tally.latencies = self
            .latencies
            .iter_recorded()
            .map(|step| (step.value_iterated_to(), step.count_at_value()))
            .collect();
        (
            self.tally,
            OpenConnections(self.slots.into_iter().filter_map(|slot| slot.socket).collect()),
        )
    }
}
