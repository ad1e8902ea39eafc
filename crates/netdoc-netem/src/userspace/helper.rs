//! The helper's loop.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::{Duration, Instant};

use netdoc_core::evidence::device::Link;
use netdoc_core::evidence::impairment::Effects;
use netdoc_linux::netlink::Connection;
use netdoc_linux::poll;
use netdoc_linux::rtnetlink::{self, LinkChanges};
use netdoc_linux::timers::SignalTimer;
use netdoc_linux::{Context, Result};
use socket2::Socket;

use super::frames::FramePath;
use super::inject::Injector;
use super::line::Line;
use super::nftables;
use super::place::Place;
use super::queue::{Queue, Queued, READ_BUFFER_BYTES, Ticket, Verdict};
use super::resend::{Owner, Resender};
use crate::Id;
use crate::control::{Caller, Command, ControlSocket, Role, Status};
use crate::spec::Spec;

/// The most packets that are read, or released, before the loop switches to the other task.
const PACKETS_IN_A_ROW: usize = 64;
const ETHERNET_HEADER_BYTES: usize = 14;
/// A helper that is stuck is killed this long after its lease has ended.
const KILLED_AFTER: Duration = Duration::from_millis(500);

enum Packet {
    /// Still in the kernel, waiting for its verdict. A corrupted packet has its new bytes here.
    Held(Ticket, Option<Box<[u8]>>),
    /// With its Ethernet source, if it is inbound.
    Copied(Box<[u8]>, Option<[u8; 6]>, Owner),
    Frame(Box<[u8]>),
}

pub(super) struct Helper {
    link_index: u32,
    /// netem counts it toward the rate.
    link_header_bytes: usize,
    spec: Spec,
    table: Option<Connection>,
    queue: Queue,
    /// If this is set, packets arrive here instead of through the queue.
    frames: Option<FramePath>,
    resender: Resender,
    /// None if no inbound packets are impaired. An error says why they cannot be copied.
    injector: Option<Result<Injector>>,
    control_socket: ControlSocket,
    link_changes: LinkChanges,
    holder: Option<Socket>,
    /// Outbound, inbound.
    lines: [Line<Packet>; 2],
    start: Instant,
    sent_packets: u64,
    dropped_packets: u64,
}

impl Helper {
    pub(super) fn set_up(link: &Link, place: Place, id: Id, spec: Spec) -> Result<Self> {
        let frames = (place == Place::Frames).then(|| FramePath::open(link, id)).transpose()?;
        let injector = match spec.direction.has_ingress().then(|| Injector::open(link, id)) {
            Some(Err(error)) if frames.is_some() || error.is_shortage() => return Err(error),
            injector => injector,
        };
        Ok(Self {
            link_index: link.index,
            link_header_bytes: if link.ethernet { ETHERNET_HEADER_BYTES } else { 0 },
            queue: Queue::bind(id.queue_numbers())?,
            resender: Resender::open(link)?,
            injector,
            control_socket: ControlSocket::open(Role::Helper, id)
                .doing("open the helper's control socket")?,
            link_changes: LinkChanges::subscribe()?,
            holder: spec
                .lease
                .follow_holder()
                .doing("connect to the `netdoc netem run` process")?,
            table: Some(nftables::divert(
                id,
                link,
                &spec,
                frames.as_ref().map(FramePath::tap_indexes),
            )?),
            frames,
            lines: [(); 2].map(|()| Line::new(spec.effects, fastrand::u64(..))),
            spec,
            start: Instant::now(),
            sent_packets: 0,
            dropped_packets: 0,
        })
    }

    pub(super) fn descriptors(&self) -> Vec<RawFd> {
        let sockets = [self.queue.as_fd(), self.control_socket.as_fd(), self.link_changes.as_fd()];
        let all = sockets
            .into_iter()
            .chain(self.table.iter().map(AsFd::as_fd))
            .chain(self.holder.iter().map(AsFd::as_fd))
            .chain(self.injector.iter().flatten().flat_map(Injector::descriptors))
            .chain(self.frames.iter().flat_map(FramePath::descriptors))
            .chain(self.resender.descriptors());
        all.map(|socket| socket.as_raw_fd()).collect()
    }

    /// On any error the helper just ends, which also removes the impairment.
    pub(super) fn run(mut self) {
        nix::sys::prctl::set_timerslack(1).ok();
        // While the helper is stopped, no packet gets through.
        let _resumes = SignalTimer::that_resumes();
        let mut buffer = vec![0; READ_BUFFER_BYTES];
        let Ok(caller) = self.serve(&mut buffer) else { return };
        // Let the waiting packets go first: removing the table drops those that the kernel holds.
        self.set_effects(Effects::default());
        while self.next_due().is_some() && self.release(Duration::MAX).is_ok() {}
        self.admit(&mut buffer).and_then(|()| self.release(Duration::MAX)).ok();
        self.table = None;
        let status = self.status();
        drop((self.queue, self.injector, self.frames));
        if let Some(caller) = caller {
            self.control_socket.close_and_answer(&caller, &status);
        }
    }

    fn set_effects(&mut self, effects: Effects) {
        self.lines.iter_mut().for_each(|line| line.effects = effects);
    }

    fn next_due(&self) -> Option<Duration> {
        self.lines.iter().filter_map(Line::next_due).min()
    }

    /// Returns the caller that asked it to stop, or None if the lease is over or the device is gone.
    fn serve(&mut self, buffer: &mut [u8]) -> Result<Option<Caller>> {
        let kill_after_end = |spec: &Spec| {
            SignalTimer::that_kills_after(spec.lease.time_left()?.saturating_add(KILLED_AFTER)).ok()
        };
        let mut kills = kill_after_end(&self.spec);
        loop {
            let time_left = self.spec.lease.time_left();
            let until_due = self.next_due().map(|due| due.saturating_sub(self.start.elapsed()));
            let holder = self.holder.as_ref().map(AsFd::as_fd);
            let sources = [
                Some(self.queue.as_fd()),
                Some(self.control_socket.as_fd()),
                Some(self.link_changes.as_fd()),
                holder,
                self.frames.as_ref().map(|frames| frames.tap(false)),
                self.frames.as_ref().map(|frames| frames.tap(true)),
            ];
            let [packets, command, link_changed, holder_ended, frames_out, frames_in] =
                poll::which_of(sources, until_due.into_iter().chain(time_left).min());
            if packets || frames_out || frames_in {
                // A packet's fate is decided when it arrives, so a cycle needs no timer.
                self.set_effects(self.spec.effects_now());
                self.admit(buffer)?;
            }
            self.release(self.start.elapsed())?;
            if holder_ended
                || time_left == Some(Duration::ZERO)
                || link_changed && !self.follow_link()?
            {
                return Ok(None);
            }
            match command.then(|| self.control_socket.next()).flatten() {
                Some((Command::Stop, caller)) => return Ok(Some(caller)),
                Some((command, caller)) => {
                    if let Command::Change(spec) = command {
                        drop(std::mem::replace(&mut kills, kill_after_end(&spec)));
                        self.spec = *spec;
                    }
                    self.control_socket.answer(&caller, Some(&self.status()));
                }
                None => {}
            }
        }
    }

    fn admit(&mut self, buffer: &mut [u8]) -> Result<()> {
        for _ in 0..PACKETS_IN_A_ROW {
            let Some(arrivals) = self.queue.read(buffer)? else { break };
            arrivals.for_each(|queued| self.take(&queued));
        }
        for is_inbound in [false, true] {
            for _ in 0..PACKETS_IN_A_ROW {
                let Some(length) =
                    self.frames.as_ref().and_then(|frames| frames.read(is_inbound, buffer))
                else {
                    break;
                };
                self.take_frame(&buffer[..length], is_inbound);
            }
        }
        self.queue.flush()
    }

    fn take_frame(&mut self, frame: &[u8], is_inbound: bool) {
        let (line, now) = (&mut self.lines[usize::from(is_inbound)], self.start.elapsed());
        let vlan_tag_bytes = if frame.get(12) == Some(&0x81) { 4 } else { 0 };
        let Some((header, packet)) = frame.split_at_checked(ETHERNET_HEADER_BYTES + vlan_tag_bytes)
        else {
            return;
        };
        let first = if line.draws(line.effects.corrupt) {
            [header, &with_a_bit_flipped(packet, &mut line.random)].concat().into()
        } else {
            frame.into()
        };
        let duplicate = line.draws(line.effects.duplicate).then(|| frame.into());
        for copy in [first].into_iter().chain(duplicate) {
            self.dropped_packets += u64::from(!line.admit(Packet::Frame(copy), frame.len(), now));
        }
    }

    fn take(&mut self, queued: &Queued<'_>) {
        let (line, now) = (&mut self.lines[usize::from(queued.inbound)], self.start.elapsed());
        let (effects, size) = (line.effects, queued.length + self.link_header_bytes);
        let can_send = |bytes: &&[u8]| {
            if queued.inbound {
                matches!(self.injector, Some(Ok(_)))
                    && Injector::can_send(bytes)
                    && !queued.has_context
            } else {
                !queued.translated && self.resender.prepare_for(bytes, queued.owner)
            }
        };
        let (sendable, sender) =
            (queued.bytes.filter(can_send), queued.inbound.then_some(queued.sender));
        let damaged = queued
            .bytes
            .filter(|_| line.draws(effects.corrupt))
            .map(|bytes| with_a_bit_flipped(bytes, &mut line.random));
        let waits = !effects.longest_delay().is_zero() || effects.rate_bytes_per_s > 0;
        // Inbound TCP neither stalls nor reads timestamps, and holding it is faster.
        let needs_copy =
            |bytes: &&[u8]| damaged.is_some() || waits && !(queued.inbound && is_tcp(bytes));
        let copy = sendable.filter(needs_copy).filter(|_| !queued.has_context);
        let packet = match copy {
            Some(bytes) => {
                Packet::Copied(damaged.unwrap_or_else(|| bytes.into()), sender, queued.owner)
            }
            None => Packet::Held(queued.ticket, damaged),
        };
        let is_admitted = line.admit(packet, size, now);
        self.dropped_packets += u64::from(!is_admitted);
        if let Some(bytes) = sendable.filter(|_| line.draws(effects.duplicate)) {
            self.dropped_packets += u64::from(!line.admit(
                Packet::Copied(bytes.into(), sender, queued.owner),
                size,
                now,
            ));
        }
        if !is_admitted || copy.is_some() {
            self.queue.decide(queued.ticket, Verdict::Drop);
        }
    }

    fn release(&mut self, now: Duration) -> Result<()> {
        for (line, is_inbound) in self.lines.iter_mut().zip([false, true]) {
            for packet in std::iter::from_fn(|| line.release(now)).take(PACKETS_IN_A_ROW) {
                let sent = match packet {
                    Packet::Held(ticket, bytes) => {
                        self.queue.decide(ticket, Verdict::Accept(bytes.as_deref()));
                        // Several large ones would not fit in one write.
                        bytes.map_or(Ok(()), |_| self.queue.flush())?;
                        true
                    }
                    Packet::Frame(frame) => match &self.injector {
                        Some(Ok(injector)) if is_inbound => injector.send_frame(&frame),
                        _ => self.frames.as_ref().is_some_and(|frames| frames.send_out(&frame)),
                    },
                    Packet::Copied(bytes, sender, owner) => {
                        // Held packets that are ahead of it must stay ahead.
                        self.queue.flush()?;
                        match (sender, &self.injector) {
                            (Some(sender), Some(Ok(injector))) => injector.send(&bytes, sender),
                            _ => self.resender.send(&bytes, owner),
                        }
                    }
                };
                self.sent_packets += u64::from(sent);
                self.dropped_packets += u64::from(!sent);
            }
        }
        self.queue.flush()
    }

    /// Reads the device's MTU again. False if the device no longer exists.
    fn follow_link(&mut self) -> Result<bool> {
        self.link_changes.any();
        let link = rtnetlink::links()?.into_iter().find(|link| link.index == self.link_index);
        Ok(link.map(|link| self.resender.mtu = link.mtu).is_some())
    }

    pub(super) fn no_inbound_copies(&self) -> Option<String> {
        Some(self.injector.as_ref()?.as_ref().err()?.to_string())
    }

    fn status(&self) -> Status {
        Status {
            pid: std::process::id(),
            link_index: self.link_index,
            spec: self.spec.clone(),
            sent_packets: self.sent_packets,
            dropped_packets: self.dropped_packets
                + self.queue.overruns()
                + self.frames.as_ref().map_or(0, FramePath::overruns),
            memory_drops: Some(self.lines.iter().map(|line| line.memory_drops).sum()),
            no_inbound_copies: self.no_inbound_copies(),
        }
    }
}

fn is_tcp(packet: &[u8]) -> bool {
    let is_v4 = packet.first().is_some_and(|first| first >> 4 == 4);
    packet.get(if is_v4 { 9 } else { 6 }) == Some(&6)
}

/// Never in the IP header: the kernel would correct the checksum and deliver it to the wrong host.
fn with_a_bit_flipped(packet: &[u8], random: &mut fastrand::Rng) -> Box<[u8]> {
    let header_bytes = packet
        .first()
        .map_or(0, |first| if first >> 4 == 4 { usize::from(first & 0xf) * 4 } else { 40 });
    let mut damaged: Box<[u8]> = packet.into();
    if header_bytes < packet.len() {
        damaged[random.usize(header_bytes..packet.len())] ^= 1 << random.u8(..8);
    }
    damaged
}
