//! The kernel's notification for each TCP socket that it destroys, as `ss -E` shows. It needs no
//! privileges.

use std::os::fd::{AsFd, BorrowedFd};

use netdoc_core::evidence::socket::{Protocol, Socket};

use super::decode;
use crate::netlink::{self, Connection, NETLINK_SOCK_DIAG};
use crate::{Context, Result, datagram};

/// `SKNLGRP_INET_TCP_DESTROY` (1) and `SKNLGRP_INET6_TCP_DESTROY` (3), as a mask.
const GROUPS: u32 = 1 | 1 << 2;
const BUFFER_BYTES: usize = 4 << 20;
/// A limit, so that a high rate of closes cannot keep the sampler from ending.
const READS_IN_A_ROW: usize = 20_000;

pub(crate) struct CloseEvents(Connection);

impl CloseEvents {
    pub(crate) fn subscribe() -> Result<Self> {
        let connection = Connection::listening(NETLINK_SOCK_DIAG, GROUPS)
            .doing("subscribe to socket close events")?;
        connection.tolerate_overrun()?;
        datagram::enlarge_buffers(&connection, BUFFER_BYTES);
        Ok(Self(connection))
    }

    pub(crate) fn drain(&self, mut each: impl FnMut(Socket)) {
        let mut buffer = [0; 4096];
        for _ in 0..READS_IN_A_ROW {
            let Ok(Some(length)) = self.0.try_receive(&mut buffer) else { return };
            netlink::messages(&buffer[..length])
                .filter_map(|notice| decode::socket(Protocol::Tcp, notice.payload))
                .for_each(&mut each);
        }
    }
}

impl AsFd for CloseEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
