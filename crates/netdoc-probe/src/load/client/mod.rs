//! One process's connections. Each sends eight bytes, the time at which it meant to, and waits for them to return.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use netdoc_linux::poll;
use nix::libc;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

use super::workers::{OpenConnections, PARENT, REPORT_EVERY, report};
use super::{Config, Mode, OUT_OF_FILES, OUT_OF_PORTS, Tally, cause_of};

/// Over all processes, so that the ramp does not overflow a listener's queue by itself.
const MOST_CONNECTING: u32 = 512;
/// Before a short connection is tried again after a failure.
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// What has waited longer than this at the end has timed out.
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
    /// Slots that can take a request: connected, or for short connections free.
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
    let mut client = Client {
        config,
        start: Instant::now(),
        epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
        slots: std::iter::repeat_with(Slot::default).take(count).collect(),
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
        events[..count]
            .iter()
            .filter_map(|event| event.data().try_into().ok())
            .for_each(|slot| client.advance(slot));
    }
    Ok(client.finish())
}

impl Client<'_> {
    fn due(&self) -> Option<Duration> {
        self.config.rate.map(|rate| {
            Duration::try_from_secs_f64(self.issued as f64 / rate).unwrap_or(Duration::MAX)
        })
    }

    /// Opens and sends what it can. Returns when there is next something to do without any news.
    fn issue(&mut self, now: Duration) -> Option<Duration> {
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
                // Or all destinations would share one pool of ports.
                setsockopt(&socket, sockopt::IpBindAddressNoPort, &true)?;
                socket.bind(
                    &SocketAddr::new(
                        self.config.sources[fastrand::usize(..self.config.sources.len())],
                        0,
                    )
                    .into(),
                )?;
            }
            // If netdoc is killed, a reset leaves no TIME_WAIT to trip the next run. For short ones, TIME_WAIT is the point.
            socket.set_linger((self.config.mode != Mode::Short).then_some(Duration::ZERO))?;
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
                // The rest would fail alike, and each would search the whole range of ports first.
                if cause == OUT_OF_FILES
                    || cause == OUT_OF_PORTS
                        && self.tally.errors.get(cause)
                            > Some(&(20 * self.config.sources.len() as u64))
                {
                    self.tally.fail(cause, std::mem::take(&mut self.unopened).len() as u64);
                }
                self.close(slot, Some(cause));
            }
        }
    }

    fn close(&mut self, slot: usize, cause: Option<&str>) {
        let Slot { socket, is_connecting, .. } = std::mem::take(&mut self.slots[slot]);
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
        match socket.send(&meant.to_be_bytes()) {
            Ok(_) => self.slots[slot].since = Some(meant),
            Err(error) => self.close(slot, Some(cause_of(&error))),
        }
    }

    fn advance(&mut self, index: usize) {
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
            (*is_connecting, self.connecting) = (false, self.connecting - 1);
            (self.tally.connected, self.tally.open) =
                (self.tally.connected + 1, self.tally.open + 1);
            return match (self.config.mode, since.take()) {
                (Mode::Short, Some(meant)) => self.send(index, meant),
                (Mode::Long, _) => self.ready.push_back(index),
                _ => {}
            };
        }
        match socket.read(&mut reply[usize::from(*reply_bytes)..]) {
            Ok(0) => return self.close(index, Some("closed")),
            Ok(length) => *reply_bytes = (*reply_bytes + length.to_le_bytes()[0]) % 8,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return,
            Err(error) => return self.close(index, Some(cause_of(&error))),
        }
        if *reply_bytes > 0 || self.config.mode == Mode::Idle {
            return;
        }
        let Some(meant) = since.take().filter(|meant| meant.to_be_bytes() == *reply) else {
            return self.close(index, Some("wrong-reply"));
        };
        let now = nanoseconds(self.start.elapsed());
        self.latencies.record(now.saturating_sub(meant)).ok();
        self.tally.requests += 1;
        match (self.config.mode, self.config.rate) {
            (Mode::Short, _) => self.close(index, None),
            (_, None) => self.send(index, now),
            (_, Some(_)) => self.ready.push_back(index),
        }
    }

    fn finish(mut self) -> (Tally, OpenConnections) {
        let long_ago = self.start.elapsed().saturating_sub(REPLY_TIMEOUT);
        let waiting = self
            .slots
            .iter()
            .filter(|slot| slot.since.is_some_and(|since| since < nanoseconds(long_ago)))
            .count();
        self.tally.fail("timeout", waiting as u64);
        self.tally.fail("not-opened", self.unopened.len() as u64);
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "a count of requests"
        )]
        let meant = self.config.rate.map_or(0, |rate| (rate * long_ago.as_secs_f64()) as u64);
        self.tally.fail("behind-schedule", meant.saturating_sub(self.issued));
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
