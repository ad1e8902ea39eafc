//! The packets that a firewall's rules log to a group, with `log group` or `-j NFLOG`.

use std::ops::Range;
use std::os::fd::AsFd;
use std::time::Duration;

use crate::netlink::{
    Attributes, Connection, DUMP_PART_BYTES, NETLINK_NETFILTER, Request, attribute, messages,
};
use crate::{Context, Result, datagram, poll};

const PACKET: u16 = 4 << 8;
const CONFIGURE: u16 = PACKET | 1;
const COMMAND: u16 = 1;
const BUFFER_BYTES: usize = 64 << 20;
const NETLINK_HEADER_BYTES: usize = 16;
const FAMILY_HEADER_BYTES: usize = 4;

/// The group is free again when this value is dropped or the process ends.
pub struct LogGroup {
    connection: Connection,
    group: u16,
    buffer: Vec<u8>,
    unread: Range<usize>,
    next_number: u32,
    dropped: u64,
}

impl LogGroup {
    pub fn bind(group: u16, snap_bytes: u16) -> Result<Self> {
        const MODE: u16 = 2;
        const BATCH_SIZE: u16 = 5;
        const FLAGS: u16 = 6;
        const BIND: u8 = 1;
        const COPY_PACKET: u8 = 2;
        const NUMBER_PACKETS: u16 = 1;
        let connection = Connection::open(NETLINK_NETFILTER)?;
        connection.tolerate_overrun()?;
        datagram::enlarge_buffers(&connection, BUFFER_BYTES);
        let snap = snap_bytes.to_be_bytes();
        // Only some entries have a time, so each must be read as it comes, and not in a batch.
        let settings = command(group, BIND)
            .bytes(MODE, &[0, 0, snap[0], snap[1], COPY_PACKET, 0])
            .be32(BATCH_SIZE, 1)
            .bytes(FLAGS, &NUMBER_PACKETS.to_be_bytes());
        connection.change(Request::new(CONFIGURE, settings)).doing("read the log group")?;
        let buffer = vec![0; DUMP_PART_BYTES];
        Ok(Self { connection, group, buffer, unread: 0..0, next_number: 0, dropped: 0 })
    }

    /// An entry as the link type NFLOG has it. None if none comes in time.
    pub fn next(&mut self, timeout: Duration) -> Result<Option<&[u8]>> {
        const NUMBER: u16 = 12;
        if self.unread.is_empty() && poll::any_of([self.connection.as_fd()], Some(timeout)) {
            self.unread = 0..self.connection.try_receive(&mut self.buffer)?.unwrap_or(0);
        }
        let unread = std::mem::take(&mut self.unread);
        let first = messages(&self.buffer[unread.clone()]).next();
        let Some(entry) = first.filter(|message| message.kind == PACKET) else { return Ok(None) };
        let next = unread.start + (NETLINK_HEADER_BYTES + entry.payload.len()).next_multiple_of(4);
        self.unread = next.min(unread.end)..unread.end;
        let number = entry.payload.get(FAMILY_HEADER_BYTES..).and_then(|it| attribute(it, NUMBER));
        if let Some(&number) = number.and_then(<[u8]>::first_chunk) {
            let number = u32::from_be_bytes(number);
            self.dropped += u64::from(number.wrapping_sub(self.next_number));
            self.next_number = number.wrapping_add(1);
        }
        Ok(Some(entry.payload))
    }

    /// No more entries come, but those that are queued can still be read.
    pub fn unbind(&self) -> Result<()> {
        const UNBIND: u8 = 2;
        self.connection.send(&Request::new(CONFIGURE, command(self.group, UNBIND)).into_bytes())
    }

    /// How many entries did not fit the buffer.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }
}

fn command(group: u16, command: u8) -> Attributes {
    let [high, low] = group.to_be_bytes();
    Attributes::after(&[0, 0, high, low]).bytes(COMMAND, &[command])
}
