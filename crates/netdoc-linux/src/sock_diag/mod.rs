//! Sockets from the kernel's `sock_diag`, visited one at a time and never all held.

mod bytecode;
mod close_events;
pub mod decode;
mod mptcp;
mod query;

use std::ops::ControlFlow;
use std::sync::mpsc;
use std::thread;

use netdoc_core::evidence::socket::{Protocol, Socket, State};
use nix::libc;

pub(crate) use close_events::CloseEvents;
pub(crate) use mptcp::MptcpSockets;
pub use query::Query;

use crate::netlink::{self, Connection, DUMP_PART_BYTES, NETLINK_SOCK_DIAG};
use crate::{Context, Errno, Error, Result};

/// Enough sockets for each hand-over between the threads to cost nothing.
const BATCH_BYTES: usize = 8 * DUMP_PART_BYTES;
const BATCHES_IN_FLIGHT: usize = 4;

/// As [`visit`], with each first subflow standing for its MPTCP socket.
pub(crate) fn visit_with_mptcp(
    query: &Query,
    mut mptcp: MptcpSockets,
    mut visitor: impl FnMut(Socket) -> ControlFlow<()>,
) -> Result<()> {
    if mptcp.is_empty() {
        return visit(query, visitor);
    }
    // A subflow's state may differ from that of its socket.
    let mut wider = query.clone();
    wider.filter.states.extend((!query.filter.states.is_empty()).then_some(State::Established));
    let mut flow = ControlFlow::Continue(());
    let mut matching = |socket: Socket| {
        if query.filter.matches(&socket) { visitor(socket) } else { ControlFlow::Continue(()) }
    };
    visit(&wider, |mut socket| {
        mptcp.apply_to(&mut socket);
        flow = matching(socket);
        flow
    })?;
    if flow.is_continue() {
        _ = mptcp.into_rest().try_for_each(matching);
    }
    Ok(())
}

/// Visits the sockets that match, IPv4 first. Under churn the kernel may repeat or skip some.
///
/// The kernel does its work inside our reads, so those run on a second thread, beside the visitor.
pub fn visit(query: &Query, mut visitor: impl FnMut(Socket) -> ControlFlow<()>) -> Result<()> {
    let action = match query.protocol {
        Protocol::Tcp => "list the TCP sockets",
        Protocol::Udp => "list the UDP sockets",
    };
    let connection = Connection::open(NETLINK_SOCK_DIAG).doing(action)?;
    let mut visit_batch = |batch: &[u8]| {
        let replies =
            netlink::messages(batch).filter(|message| message.kind == query::SOCK_DIAG_BY_FAMILY);
        let sockets = replies.filter_map(|reply| decode::socket(query.protocol, reply.payload));
        // The kernel's filter only saves work; this one decides.
        sockets
            .filter(|socket| query.filter.matches(socket))
            .try_for_each(&mut visitor)
            .is_continue()
    };
    let (full_sender, full) = mpsc::sync_channel::<Batch>(BATCHES_IN_FLIGHT);
    let (empty_sender, empty) = mpsc::channel();
    let connection = &connection;
    let read = move || {
        read_families(
            connection,
            query,
            || empty.try_recv().ok(),
            |batch| full_sender.send(batch).is_ok(),
        )
    };
    thread::scope(|scope| {
        // A host that has run out of processes must still be examined.
        let Ok(reader) = thread::Builder::new().spawn_scoped(scope, read) else {
            return read_families(
                connection,
                query,
                || None,
                |(batch, length)| visit_batch(&batch[..length]),
            );
        };
        for (batch, length) in full {
            if !visit_batch(&batch[..length]) {
                break;
            }
            empty_sender.send(batch).ok();
        }
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
    .doing(action)
}

type Batch = (Vec<u8>, usize);

fn read_families(
    connection: &Connection,
    query: &Query,
    used_buffer: impl Fn() -> Option<Vec<u8>>,
    mut wants_more_after: impl FnMut(Batch) -> bool,
) -> Result<()> {
    for family in [libc::AF_INET, libc::AF_INET6] {
        connection.send(&query.request(family).into_bytes())?;
        let mut outcome = None;
        while outcome.is_none() {
            let mut batch = used_buffer().unwrap_or_else(|| vec![0; BATCH_BYTES]);
            let mut length = 0;
            while outcome.is_none() && length + DUMP_PART_BYTES <= BATCH_BYTES {
                let received = connection.receive(&mut batch[length..length + DUMP_PART_BYTES])?;
                outcome = netlink::messages(&batch[length..length + received])
                    .last()
                    .and_then(|last| last.outcome());
                length += received;
            }
            if !wants_more_after((batch, length)) {
                return Ok(());
            }
        }
        match outcome {
            Some(Err(error)) if error.errno == Errno::ENOENT && family == libc::AF_INET => {
                return Err(missing_module(error, query.protocol));
            }
            // IPv4 answered, so this is a kernel without IPv6.
            Some(Err(error)) if error.errno != Errno::ENOENT => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

fn missing_module(error: Error, protocol: Protocol) -> Error {
    let module = if protocol == Protocol::Tcp { "tcp_diag" } else { "udp_diag" };
    error.because(format!("this kernel lacks the {module} module; try `modprobe {module}`"))
}
