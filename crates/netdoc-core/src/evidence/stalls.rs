//! Requests that a server left unread, and what its process was doing meanwhile.

use std::time::{Duration, SystemTime};

use crate::evidence::socket::{Owner, Socket};
use crate::evidence::tcp_summary::Service;

/// A busy process is often this late. Shorter waits are not kept.
pub const SHORTEST_WAIT: Duration = Duration::from_millis(200);

/// One period in which the requests of one service waited.
#[derive(Debug, Clone)]
pub struct Stall {
    pub service: Service,
    /// The connection whose request waited longest.
    pub socket: Socket,
    /// The most connections that waited at one time.
    pub connections: u32,
    /// The stall may have lasted a little longer than it was seen.
    pub waited: Duration,
    /// When the request came. None if that is unknown.
    pub began_at: Option<SystemTime>,
    pub has_ended: bool,
    pub activity: Option<Activity>,
}

/// Why a process does not run, as far as /proc shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hindrance {
    Stopped,
    /// A debugger holds it.
    Traced,
    /// Its cgroup is frozen, as by `docker pause`.
    Frozen,
    DiskWait,
    /// Its cgroup has used up its CPU quota.
    Throttled,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Activity {
    pub hindrance: Option<Hindrance>,
    /// Whether any of its threads runs, or waits for a CPU.
    pub is_runnable: bool,
    /// Of the cgroup whose quota holds it back most often.
    pub quota: Option<CpuQuota>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CpuQuota {
    /// The cgroup's folder.
    pub cgroup: String,
    pub cpus: f64,
    pub periods: u64,
    pub throttled_periods: u64,
}

impl Stall {
    /// The stalls that one look at the waiting connections shows.
    pub fn of_each_service<'a>(
        waits: impl Iterator<Item = (Service, &'a Socket, Duration)>,
    ) -> Vec<Self> {
        let mut stalls = std::collections::BTreeMap::<Service, Self>::new();
        for (service, socket, waited) in waits.filter(|(.., waited)| *waited >= SHORTEST_WAIT) {
            let stall = stalls.entry(service).or_insert_with(|| Self {
                service,
                socket: socket.clone(),
                connections: 0,
                waited,
                began_at: None,
                has_ended: false,
                activity: None,
            });
            stall.connections += 1;
            if (socket.recv_q > 0, waited) > (stall.socket.recv_q > 0, stall.waited) {
                (stall.socket, stall.waited) = (socket.clone(), waited);
            }
        }
        stalls.into_values().collect()
    }

    pub fn owner(&self) -> Option<&Owner> {
        self.socket.owner.as_ref()
    }
}

/// What polls of the sockets saw between two samples.
#[derive(Debug, Clone, Default)]
pub struct StallLog {
    /// Oldest first.
    pub stalls: Vec<Stall>,
    /// The longest time between two looks. A shorter stall may be missing.
    pub longest_gap: Duration,
}
