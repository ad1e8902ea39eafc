//! Packets in, verdicts out (`linux/netfilter/nfnetlink_queue.h`).
//!
//! The nfq crate cannot be polled beside other sockets, keeps 72 KiB alive for each held packet and
//! makes a system call for each verdict.

use std::os::fd::{AsFd, BorrowedFd};

use netdoc_linux::netlink::{self, Attributes, Connection, Field, NETLINK_NETFILTER, Request};
use netdoc_linux::{Context, Result, datagram, procfs};

use super::nftables::TAKEN;

const PACKET: u16 = 3 << 8;
const VERDICT: u16 = 3 << 8 | 1;
const CONFIG: u16 = 3 << 8 | 2;
const NFQA_PACKET_HDR: u16 = 1;
const NFQA_VERDICT_HDR: u16 = 2;
const NFQA_MARK: u16 = 3;
const NFQA_IFINDEX_INDEV: u16 = 5;
const NFQA_IFINDEX_PHYSINDEV: u16 = 7;
const NFQA_HWADDR: u16 = 9;
const NFQA_PAYLOAD: u16 = 10;
const NFQA_CAP_LEN: u16 = 13;
const NFQA_UID: u16 = 16;
const NFQA_GID: u16 = 17;
const CFG_CMD: u16 = 1;
const CFG_PARAMS: u16 = 2;
const CFG_QUEUE_MAXLEN: u16 = 3;
const CFG_MASK: u16 = 4;
const CFG_FLAGS: u16 = 5;
const FLAG_UID_GID: u32 = 1 << 3;
const CMD_BIND: u8 = 1;
const COPY_PACKET: u8 = 2;
/// Larger than any queue limit of ours, so that our limit is reached first.
const KERNEL_QUEUE_LENGTH: u32 = 1 << 20;
const SOCKET_BUFFER_BYTES: usize = 32 << 20;
pub(super) const READ_BUFFER_BYTES: usize = 72 << 10;

/// Names a packet that waits in the kernel for its verdict.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ticket {
    queue: u16,
    id: u32,
}

pub struct Queued<'a> {
    pub(super) ticket: Ticket,
    pub(super) length: usize,
    /// From the IP header on; none if the kernel had to cut it.
    pub(super) bytes: Option<&'a [u8]>,
    pub(super) inbound: bool,
    /// Its Ethernet source, if it has one.
    pub(super) sender: [u8; 6],
    /// The user and the group of the socket that sent it.
    pub(super) owner: Option<(u32, u32)>,
    /// Its bytes no longer match its connection, so a copy would look like a new connection.
    pub(super) translated: bool,
    /// Forwarded, bridged or marked: the kernel has state for it that a copy would lose.
    pub(super) has_context: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Verdict<'a> {
    Drop,
    /// Replaces the packet's bytes, if any are given.
    Accept(Option<&'a [u8]>),
}

pub(super) struct Queue {
    connection: Connection,
    numbers: [u16; 3],
    unsent_verdicts: Vec<u8>,
}

impl Queue {
    pub(super) fn bind(numbers: [u16; 3]) -> Result<Self> {
        let connection = Connection::open(NETLINK_NETFILTER)?;
        for number in numbers {
            let settings = header(number)
                .bytes(CFG_CMD, &[CMD_BIND, 0, 0, 0])
                .bytes(CFG_PARAMS, &[0, 0, 0xff, 0xff, COPY_PACKET])
                .be32(CFG_QUEUE_MAXLEN, KERNEL_QUEUE_LENGTH)
                .be32(CFG_MASK, FLAG_UID_GID)
                .be32(CFG_FLAGS, FLAG_UID_GID);
            connection.change(Request::new(CONFIG, settings)).doing("bind the packet queue")?;
        }
        connection.tolerate_overrun()?;
        datagram::enlarge_buffers(&connection, SOCKET_BUFFER_BYTES);
        Ok(Self { connection, numbers, unsent_verdicts: Vec::new() })
    }

    /// The packets of one read; none if nothing is waiting.
    pub(super) fn read<'a>(
        &self,
        buffer: &'a mut [u8],
    ) -> Result<Option<impl Iterator<Item = Queued<'a>> + use<'a>>> {
        let Some(length) = self.connection.try_receive(buffer)? else { return Ok(None) };
        let packets = netlink::messages(&buffer[..length]).filter(|message| message.kind == PACKET);
        let numbers = self.numbers;
        Ok(Some(packets.filter_map(move |message| decode(message.payload, numbers))))
    }

    /// Takes effect at the next [`Self::flush`].
    pub(super) fn decide(&mut self, ticket: Ticket, verdict: Verdict<'_>) {
        let decision =
            [matches!(verdict, Verdict::Accept(_)).into(), ticket.id].map(u32::to_be_bytes);
        let mut attributes = header(ticket.queue).bytes(NFQA_VERDICT_HDR, decision.as_flattened());
        if let Verdict::Accept(Some(bytes)) = verdict {
            attributes = attributes.bytes(NFQA_PAYLOAD, bytes);
        }
        self.unsent_verdicts.extend(Request::new(VERDICT, attributes).into_bytes());
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        if !self.unsent_verdicts.is_empty() {
            self.connection.send(&self.unsent_verdicts)?;
            self.unsent_verdicts.clear();
        }
        Ok(())
    }

    /// Packets that the kernel dropped because we did not keep up.
    pub(super) fn overruns(&self) -> u64 {
        let table = procfs::read_net("netfilter/nfnetlink_queue").unwrap_or_default();
        let rows = table.lines().map(|row| {
            row.split_whitespace().map_while(|cell| cell.parse().ok()).collect::<Vec<u64>>()
        });
        rows.filter(|row| self.numbers.iter().any(|&number| row.first() == Some(&number.into())))
            .flat_map(|row| row.into_iter().skip(5).take(2))
            .sum()
    }
}

fn header(queue: u16) -> Attributes {
    Attributes::after([[0, 0], queue.to_be_bytes()].as_flattened())
}

pub fn decode(payload: &[u8], [_, translated, inbound]: [u16; 3]) -> Option<Queued<'_>> {
    let queue = u16::from_be(u16::at(payload, 2)?);
    let (mut id, mut bytes, mut whole_length, mut has_context) = (None, None, None, false);
    let (mut sender, mut uid, mut gid) = ([0; 6], None, None);
    for (kind, value) in netlink::attributes(payload.get(4..)?) {
        match kind {
            NFQA_PACKET_HDR => id = u32::at(value, 0).map(u32::from_be),
            NFQA_PAYLOAD => bytes = Some(value),
            NFQA_CAP_LEN => whole_length = u32::at(value, 0).map(u32::from_be),
            NFQA_MARK => has_context |= value != TAKEN.to_be_bytes(),
            NFQA_IFINDEX_INDEV => has_context |= queue != inbound,
            NFQA_IFINDEX_PHYSINDEV => has_context = true,
            NFQA_HWADDR => {
                sender = value.get(4..).and_then(<[u8]>::first_chunk).copied().unwrap_or_default()
            }
            NFQA_UID => uid = u32::at(value, 0).map(u32::from_be),
            NFQA_GID => gid = u32::at(value, 0).map(u32::from_be),
            _ => {}
        }
    }
    Some(Queued {
        ticket: Ticket { queue, id: id? },
        length: whole_length.map_or(bytes.map_or(0, <[u8]>::len), |length| length as usize),
        bytes: bytes.filter(|_| whole_length.is_none()),
        inbound: queue == inbound,
        sender,
        owner: uid.zip(gid),
        translated: queue == translated,
        has_context,
    })
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.connection.as_fd()
    }
}
