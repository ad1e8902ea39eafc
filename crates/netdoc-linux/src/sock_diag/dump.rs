//! Receives the replies of a dump.
//!
//! The kernel builds the dump during our reads. So the reads run on other threads, while the caller
//! decodes.

use std::ops::ControlFlow;
use std::sync::{Mutex, mpsc};
use std::thread;

use nix::libc::{AF_INET, AF_INET6};

use super::bytecode::Half;
use super::query::{Part, Query};
use super::tcp_sockets_here;
use crate::netlink::{self, Connection, DUMP_PART_BYTES, NETLINK_SOCK_DIAG};
use crate::{Errno, Result};

/// Large enough that passing a batch between threads costs almost nothing.
const BATCH_BYTES: usize = 8 * DUMP_PART_BYTES;
const BATCHES_IN_FLIGHT: usize = 4;
/// From this many TCP sockets on, speed matters more than the order of the listing.
const MANY_SOCKETS: u64 = 10_000;

/// A buffer, and how much of it is filled.
type Batch = (Vec<u8>, usize);

/// With few sockets, IPv4 comes first. With many, the batches come in no order.
pub(super) fn run(query: &Query, mut visit: impl FnMut(&[u8]) -> ControlFlow<()>) -> Result<()> {
    let (full_sender, full) = mpsc::sync_channel::<Batch>(BATCHES_IN_FLIGHT);
    let used = Mutex::new(Vec::new());
    let used_buffer = || used.lock().ok()?.pop();
    let parts_by_thread = parts_by_thread(query);
    thread::scope(|scope| {
        let (mut readers, mut left_over) = (Vec::new(), Vec::new());
        for parts in &parts_by_thread {
            let sender = full_sender.clone();
            let read = move || read(query, parts, used_buffer, |batch| sender.send(batch).is_ok());
            match thread::Builder::new().spawn_scoped(scope, read) {
                Ok(reader) => readers.push(reader),
                // A host that has run out of processes must still be examined.
                Err(_) => left_over.extend(parts),
            }
        }
        drop(full_sender);
        for (batch, length) in full {
            if visit(&batch[..length]).is_break() {
                left_over.clear();
                break;
            }
            used.lock().map(|mut used| used.push(batch)).ok();
        }
        for reader in readers {
            reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        read(query, &left_over, || None, |(batch, length)| visit(&batch[..length]).is_continue())
    })
}

fn parts_by_thread(query: &Query) -> Vec<Vec<Part>> {
    if !query.walks_tcp_connections() || tcp_sockets_here().with_time_wait < MANY_SOCKETS {
        return vec![vec![Part::Family(AF_INET), Part::Family(AF_INET6)]];
    }
    if query.can_be_halved() && thread::available_parallelism().is_ok_and(|cores| cores.get() > 1) {
        [Half::First, Half::Second].map(|half| vec![Part::BothFamilies(Some(half))]).into()
    } else {
        vec![vec![Part::BothFamilies(None)]]
    }
}

fn read(
    query: &Query,
    parts: &[Part],
    used_buffer: impl Fn() -> Option<Vec<u8>>,
    mut wants_more_after: impl FnMut(Batch) -> bool,
) -> Result<()> {
    for &part in parts {
        let connection = Connection::open(NETLINK_SOCK_DIAG)?;
        connection.send(&query.request(part).into_bytes())?;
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
        // For IPv6, `ENOENT` comes from a kernel without it.
        if let Some(Err(error)) = outcome
            && (part != Part::Family(AF_INET6) || error.errno != Errno::ENOENT)
        {
            return Err(error);
        }
    }
    Ok(())
}
