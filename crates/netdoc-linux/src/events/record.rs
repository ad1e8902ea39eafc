//! The types of `bpf/counts.h`, and how they become evidence.
#![allow(unsafe_code, reason = "aya needs to be told which types are plain bytes")]

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime};

use netdoc_core::evidence::events::{Direction, Drops, Event, Phase, SocketEvents, Times};
use netdoc_core::evidence::socket::Owner;
use netdoc_core::evidence::tcp_summary::Service;
use netdoc_core::{Known, Lack, Missing};
use nix::libc;
use nix::time::{ClockId, clock_gettime};

use super::names::Names;
use crate::Errno;

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Key {
    location: u64,
    pub(super) namespace: u32,
    reason: u32,
    pub(super) interface: u32,
    ports: [u16; 2],
    event: u8,
    phase: u8,
    is_inbound: u8,
    is_tracked: u8,
    protocol: u8,
    ip_version: u8,
    pub(super) epoch: u8,
    unused: u8,
    addresses: [[u8; 16]; 2],
    process: [u8; 16],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Tally {
    count: u64,
    first_ns: u64,
    last_ns: u64,
    longest_wait_ns: u64,
    pid: u32,
    ports: [u16; 2],
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sender {
    address: [u8; 16],
    port: u16,
    protocol: u8,
    ip_version: u8,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub(super) epoch: u32,
    pub(super) pid_namespace: u32,
    pub(super) lowest_client_port: u32,
    pub(super) jiffy_ns: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct State {
    pub(super) uncounted: u64,
    has_senders: u32,
    needs_lookups: u32,
}

macro_rules! plain_bytes {
    ($($type:ty = $bytes:literal),*) => {$(
        const _: () = assert!(size_of::<$type>() == $bytes);
        // SAFETY: it has only integers, and its size is the sum of theirs, so it has no padding.
        unsafe impl aya::Pod for $type {}
    )*};
}

plain_bytes!(Key = 80, Tally = 40, Sender = 20, Settings = 16, State = 16);

/// Loading takes a tenth of a second, so this first asks for a program that does nothing.
pub(super) fn ensure_allowed() -> Known<()> {
    const LOAD_PROGRAM: libc::c_int = 5;
    const RAW_TRACEPOINT: u64 = 17;
    // `r0 = 0`, and `exit`.
    let program: [u64; 2] = [0xb7, 0x95];
    let request =
        [RAW_TRACEPOINT | 2 << 32, program.as_ptr() as u64, c"Dual MIT/GPL".as_ptr() as u64];
    // SAFETY: the kernel reads only the given size, and the pointers in it outlive the call.
    let loaded = unsafe {
        libc::syscall(libc::SYS_bpf, LOAD_PROGRAM, &raw const request, size_of_val(&request))
    };
    match Errno::result(loaded) {
        Ok(descriptor) => Ok(_ = descriptor.try_into().map(nix::unistd::close::<i32>)),
        Err(Errno::EPERM | Errno::EACCES) => Err(Missing::of(
            Lack::Rights,
            "kernel events need CAP_BPF and CAP_PERFMON on the host. Run netdoc with sudo",
        )),
        Err(errno) => Err(Missing::new(format!(
            "this kernel cannot run BPF programs: {}",
            errno.desc().to_lowercase()
        ))),
    }
}

/// The time of day at which the monotonic clock was 0.
#[derive(Clone, Copy)]
pub(super) struct Clock(SystemTime);

impl Clock {
    pub(super) fn now() -> Self {
        let running = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from);
        Self(SystemTime::now() - running.unwrap_or_default())
    }
}

impl Tally {
    fn times(&self, clock: Clock) -> Times {
        let [first_at, last_at] =
            [self.first_ns, self.last_ns].map(|ns| clock.0 + Duration::from_nanos(ns));
        Times { count: self.count, first_at, last_at: last_at.max(first_at) }
    }
}

impl Key {
    /// None for dropped packets.
    pub(super) fn socket_events(
        &self,
        tally: &Tally,
        clock: Clock,
        names: &Names,
    ) -> Option<SocketEvents> {
        const EVENTS: [Event; 9] = [
            Event::Connected,
            Event::Accepted,
            Event::ConnectedSlowly,
            Event::ConnectFailed,
            Event::ResetSent,
            Event::ResetReceived,
            Event::TimedOut,
            Event::ClosedByPeer,
            Event::Retransmitted,
        ];
        let (event, server) = (*EVENTS.get(usize::from(self.event).checked_sub(1)?)?, self.end(1));
        let errno = || {
            (self.reason > 0).then(|| format!("{:?}", Errno::from_raw(self.reason.cast_signed())))
        };
        Some(SocketEvents {
            event,
            phase: self.phase(),
            protocol: self.protocol,
            service: if self.is_inbound == 1 {
                Service::Inbound(server)
            } else {
                Service::Outbound(server)
            },
            owner: self.owner(tally),
            reason: if event == Event::ResetSent { names.of_reset(self.reason) } else { errno() },
            times: tally.times(clock),
            longest_wait: Duration::from_nanos(tally.longest_wait_ns),
        })
    }

    /// Only the namespace knows its interfaces, addresses and rules, so those are added later.
    pub(super) fn drops(&self, tally: &Tally, clock: Clock, names: &Names, passed: u64) -> Drops {
        Drops {
            protocol: self.protocol,
            ends: (self.ip_version > 0).then(|| (self.end(0), self.end(1))),
            last_ports: tally.ports.into(),
            direction: if self.is_inbound == 1 { Direction::Received } else { Direction::Sent },
            phase: self.phase(),
            interface: None,
            reason: names.of_drop(self.reason),
            location: self.location,
            owner: self.owner(tally),
            container: None,
            is_tracked: self.is_tracked == 1,
            in_table: None,
            invalid: None,
            passed,
            rules: Vec::new(),
            times: tally.times(clock),
        }
    }

    pub(super) fn sender(&self) -> Sender {
        let Self { protocol, ip_version, addresses: [address, _], ports: [from, to], .. } = *self;
        Sender { address, port: if to == 0 { from } else { to }, protocol, ip_version }
    }

    fn phase(&self) -> Phase {
        let all = [
            Phase::Idle,
            Phase::Handshake,
            Phase::HandshakeReply,
            Phase::InUse,
            Phase::CrossedClose,
            Phase::JustAnswered,
            Phase::Routing,
        ];
        all.get(usize::from(self.phase)).copied().unwrap_or(Phase::Idle)
    }

    fn end(&self, index: usize) -> SocketAddr {
        let bytes @ [a, b, c, d, ..] = self.addresses[index];
        let address = if self.ip_version == 6 { IpAddr::from(bytes) } else { [a, b, c, d].into() };
        (address, self.ports[index]).into()
    }

    fn owner(&self, tally: &Tally) -> Option<Owner> {
        let name = self.process.split(|byte| *byte == 0).next()?;
        (tally.pid > 0)
            .then(|| Owner { pid: tally.pid, name: String::from_utf8_lossy(name).into() })
    }
}
