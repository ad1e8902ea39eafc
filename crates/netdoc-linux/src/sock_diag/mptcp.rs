//! MPTCP sockets. Their TCP subflows look idle, and do not show their queues or CLOSE_WAIT.

use std::collections::HashMap;
use std::net::SocketAddr;

use netdoc_core::evidence::socket::{Protocol, Socket, State};
use nix::libc;

use super::decode::{self, INET_DIAG_INFO, REPLY_BYTES};
use super::query::Query;
use crate::netlink::{Connection, Field, NETLINK_SOCK_DIAG, attribute};
use crate::{Context, Errno, Result, procfs};

/// The limit on kept sockets. Only those that differ from their first subflow are kept.
const MOST_KEPT: usize = 20_000;

/// Keyed by local and peer address, which an MPTCP socket shares with its first subflow.
#[derive(Default)]
pub(crate) struct MptcpSockets(HashMap<(SocketAddr, SocketAddr), Socket>);

impl MptcpSockets {
    /// Sends no request if MPTCP is not in use, since a request loads a kernel module.
    pub(crate) fn read() -> Result<Self> {
        const ACTION: &str = "list the MPTCP sockets";
        let mut sockets = Self::default();
        let protocols = procfs::read_net("protocols").unwrap_or_default();
        for (name, family) in [("MPTCP", libc::AF_INET), ("MPTCPv6", libc::AF_INET6)] {
            let is_used = |row: &str| matches!(row.split_whitespace().collect::<Vec<_>>()[..], [protocol, _, count, ..] if protocol == name && count != "0");
            if protocols.lines().any(is_used) {
                let request = Query::all(Protocol::Tcp).mptcp_request(family);
                Connection::open(NETLINK_SOCK_DIAG)
                    .and_then(|connection| connection.dump(request, |reply| _ = sockets.add(reply)))
                    .map_err(|error| match error.errno {
                        Errno::ENOENT => error.because("this kernel lacks the mptcp_diag module"),
                        _ => error,
                    })
                    .doing(ACTION)?;
            }
        }
        Ok(sockets)
    }

    fn add(&mut self, reply: &[u8]) -> Option<()> {
        let socket = decode::socket(Protocol::Tcp, reply)?;
        // `mptcpi_write_seq` minus `mptcpi_snd_una`. Some kernels give zeros to an unprivileged
        // user.
        let info = attribute(reply.get(REPLY_BYTES..)?, INET_DIAG_INFO).unwrap_or_default();
        let unacknowledged = u64::at(info, 16)
            .zip(u64::at(info, 24))
            .map(|(written, acked)| written.wrapping_sub(acked));
        let send_q = unacknowledged.and_then(|bytes| bytes.try_into().ok()).unwrap_or(0);
        let differs = socket.state == State::CloseWait
            || socket.state == State::Established && (socket.recv_q > 0 || send_q > 0);
        if differs && self.0.len() < MOST_KEPT {
            self.0.insert((socket.local, socket.peer), Socket { send_q, info: None, ..socket });
        }
        Some(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives a first subflow the state and the queues that the program sees.
    pub(crate) fn apply_to(&mut self, subflow: &mut Socket) {
        let Some(whole) = self.0.remove(&(subflow.local, subflow.peer)) else { return };
        if let Some(unsent) = subflow.info.as_mut().and_then(|info| info.unsent_bytes.as_mut()) {
            *unsent = unsent.saturating_add(whole.send_q.saturating_sub(subflow.send_q));
        }
        subflow.state = whole.state;
        subflow.recv_q = subflow.recv_q.saturating_add(whole.recv_q);
        subflow.send_q = subflow.send_q.max(whole.send_q);
        subflow.memory = whole.memory.or(subflow.memory);
    }

    /// The MPTCP sockets whose first subflow was not seen.
    pub(crate) fn into_rest(self) -> impl Iterator<Item = Socket> {
        self.0.into_values()
    }
}
