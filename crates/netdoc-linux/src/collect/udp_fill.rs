//! Looks at full UDP sockets many times, since a reader that works in batches is full at most moments.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use netdoc_core::evidence::snapshot::Snapshot;
use netdoc_core::evidence::socket::{Filter, Protocol};

use crate::sock_diag::{self, Query};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(7);
/// On a host with very many sockets, looking takes at most one part in this many of the time.
const PAUSE_FOR_EACH_LOOK: u32 = 10;

pub(super) struct UdpFillWatch {
    query: Query,
    next_look: Instant,
    /// In bytes, by cookie.
    pub(super) lowest: BTreeMap<u64, u32>,
}

impl UdpFillWatch {
    /// None if no socket is dropping.
    pub(super) fn of(earlier: &Snapshot) -> Option<Self> {
        let troubled = earlier.udp.iter().flat_map(|udp| &udp.troubled);
        let full: Vec<_> = troubled.filter(|socket| socket.is_receive_buffer_filling()).collect();
        let filter = Filter {
            ports: Some(full.iter().map(|socket| socket.local.port()).collect()),
            ..Filter::default()
        };
        (!full.is_empty()).then(|| Self {
            query: Query { filter, ..Query::all(Protocol::Udp) },
            next_look: Instant::now(),
            lowest: full.iter().map(|socket| (socket.cookie, socket.recv_q)).collect(),
        })
    }

    /// Whether it is still worth looking: a socket that has been empty can show nothing more.
    pub(super) fn is_undecided(&self) -> bool {
        self.lowest.values().any(|&bytes| bytes > 0)
    }

    pub(super) fn look(&mut self) {
        let start = Instant::now();
        if start < self.next_look || !self.is_undecided() {
            return;
        }
        let note = |socket: netdoc_core::evidence::socket::Socket| {
            self.lowest
                .entry(socket.cookie)
                .and_modify(|lowest| *lowest = socket.recv_q.min(*lowest));
            ControlFlow::Continue(())
        };
        // A look that fails leaves what the others saw.
        sock_diag::visit(&self.query, note).ok();
        self.next_look = start + POLL_INTERVAL.max(start.elapsed() * PAUSE_FOR_EACH_LOOK);
    }
}
