//! The helper's loop. It sleeps in `ppoll`, whose timeout is finer than a millisecond.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::{Duration, Instant};

use netdoc_core::device::Link;
use netdoc_core::impairment::Effects;
use netdoc_linux::netlink::{Connection, DUMP_PART_BYTES, NETLINK_ROUTE};
use netdoc_linux::{Context, Errno, Result, rtnetlink};
use nix::poll::{PollFd, PollFlags, ppoll};

use super::control::{Caller, Command, Desk, Status};
use super::line::Line;
use super::nftables;
use super::queue::{Queue, READ_BUFFER_BYTES, Ticket, Verdict};
use super::resend::Resender;
use crate::Id;

const LINK_CHANGES: u32 = nix::libc::RTMGRP_LINK as u32;
/// Packets read, or released, before the other gets its turn.
const TURN: usize = 64;

enum Packet {
    /// Still in the kernel, waiting for its verdict.
    Held(Ticket),
    Copied(Box<[u8]>),
}

pub(super) struct Helper {
    link_index: u32,
    table: Option<Connection>,
    queue: Queue,
    resender: Resender,
    desk: Desk,
    link_changes: Connection,
    line: Line<Packet>,
    start: Instant,
    sent_packets: u64,
    dropped_packets: u64,
}

impl Helper {
    pub(super) fn set_up(link: &Link, id: Id, effects: Effects) -> Result<Self> {
        Ok(Self {
            link_index: link.index,
            queue: Queue::bind(id.queue_numbers())?,
            resender: Resender::open(link)?,
            desk: Desk::open(id).doing("open the helper's control socket")?,
            link_changes: Connection::listening(NETLINK_ROUTE, LINK_CHANGES)?,
            table: Some(nftables::divert(id, link.index)?),
            line: Line::new(effects, fastrand::u64(..)),
            start: Instant::now(),
            sent_packets: 0,
            dropped_packets: 0,
        })
    }

    pub(super) fn descriptors(&self) -> Vec<RawFd> {
        let sockets = [self.queue.as_fd(), self.desk.as_fd(), self.link_changes.as_fd()];
        let all = sockets
            .into_iter()
            .chain(self.table.iter().map(AsFd::as_fd))
            .chain(self.resender.descriptors());
        all.map(|socket| socket.as_raw_fd()).collect()
    }

    /// On any error the helper just ends, which takes the impairment away with it.
    pub(super) fn run(mut self) {
        nix::sys::prctl::set_timerslack(1).ok();
        let mut buffer = vec![0; READ_BUFFER_BYTES];
        if let Ok(Some(caller)) = self.serve(&mut buffer) {
            // Let the waiting packets go first: removing the table drops those that the kernel holds.
            self.line.effects = Effects::default();
            while self.line.next_due().is_some() && self.release(Duration::MAX).is_ok() {}
            self.admit(&mut buffer).and_then(|()| self.release(Duration::MAX)).ok();
            self.table = None;
            let status = self.status();
            drop(self.queue);
            self.desk.close_and_answer(&caller, &status);
        }
    }

    /// Returns who asked it to stop; nobody if the device is gone.
    fn serve(&mut self, buffer: &mut [u8]) -> Result<Option<Caller>> {
        loop {
            let timeout =
                self.line.next_due().map(|due| due.saturating_sub(self.start.elapsed()).into());
            let sockets = [self.queue.as_fd(), self.desk.as_fd(), self.link_changes.as_fd()];
            let mut polled = sockets.map(|socket| PollFd::new(socket, PollFlags::POLLIN));
            match ppoll(&mut polled, timeout, None) {
                Err(Errno::EINTR) => continue,
                result => result.doing("wait for packets")?,
            };
            let [packets, command, link_changed] =
                polled.map(|socket| socket.any().unwrap_or(true));
            if packets {
                self.admit(buffer)?;
            }
            self.release(self.start.elapsed())?;
            match command.then(|| self.desk.next()).flatten() {
                Some((Command::Stop, caller)) => return Ok(Some(caller)),
                Some((command, caller)) => {
                    if let Command::Change(effects) = command {
                        self.line.effects = effects;
                    }
                    self.desk.answer(&caller, Some(&self.status()));
                }
                None => {}
            }
            if link_changed && !self.follow_link()? {
                return Ok(None);
            }
        }
    }

    fn admit(&mut self, buffer: &mut [u8]) -> Result<()> {
        for _ in 0..TURN {
            let Some(arrivals) = self.queue.read(buffer)? else { break };
            for queued in arrivals {
                let worth_copying = !queued.has_context && !self.line.effects.delay.is_zero();
                let copy =
                    queued.bytes.filter(|bytes| worth_copying && self.resender.can_send(bytes));
                let packet =
                    copy.map_or(Packet::Held(queued.ticket), |bytes| Packet::Copied(bytes.into()));
                let lost = self.line.admit(packet, self.start.elapsed()).is_err();
                self.dropped_packets += u64::from(lost);
                if lost || copy.is_some() {
                    self.queue.decide(queued.ticket, Verdict::Drop);
                }
            }
        }
        self.queue.flush()
    }

    fn release(&mut self, now: Duration) -> Result<()> {
        for packet in std::iter::from_fn(|| self.line.release(now)).take(TURN) {
            let sent = match packet {
                Packet::Held(ticket) => {
                    self.queue.decide(ticket, Verdict::Accept);
                    true
                }
                Packet::Copied(bytes) => {
                    // Held packets that are ahead of it must stay ahead.
                    self.queue.flush()?;
                    self.resender.send(&bytes)
                }
            };
            self.sent_packets += u64::from(sent);
            self.dropped_packets += u64::from(!sent);
        }
        self.queue.flush()
    }

    /// Takes up a new MTU. False if the device no longer exists.
    fn follow_link(&mut self) -> Result<bool> {
        while self
            .link_changes
            .receive_waiting(&mut [0; DUMP_PART_BYTES / 2])
            .is_ok_and(|read| read.is_some())
        {}
        let link = rtnetlink::links()?.into_iter().find(|link| link.index == self.link_index);
        Ok(link.map(|link| self.resender.mtu = link.mtu).is_some())
    }

    fn status(&self) -> Status {
        Status {
            pid: std::process::id(),
            link_index: self.link_index,
            effects: self.line.effects,
            sent_packets: self.sent_packets,
            dropped_packets: self.dropped_packets + self.queue.overruns(),
        }
    }
}
