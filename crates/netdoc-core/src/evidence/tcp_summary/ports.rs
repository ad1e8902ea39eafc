//! Sets of local ports.

use serde::{Deserialize, Serialize};

use crate::evidence::socket::{Socket, State};
use crate::util::units::PortRange;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "Vec<[u16; 2]>", from = "Vec<[u16; 2]>")]
pub struct Ports(Box<[u64; 1024]>);

impl Default for Ports {
    fn default() -> Self {
        Self(Box::new([0; 1024]))
    }
}

impl Ports {
    pub fn insert(&mut self, port: u16) {
        self.0[usize::from(port / 64)] |= 1 << (port % 64);
    }

    pub fn contains(&self, port: u16) -> bool {
        self.0[usize::from(port / 64)] & 1 << (port % 64) != 0
    }
}

/// Stored as runs, each with its first and last port.
impl From<Ports> for Vec<[u16; 2]> {
    fn from(ports: Ports) -> Self {
        let mut runs = Self::new();
        for port in (0..=u16::MAX).filter(|&port| ports.contains(port)) {
            match runs.last_mut() {
                Some([_, last]) if *last + 1 == port => *last = port,
                _ => runs.push([port, port]),
            }
        }
        runs
    }
}

impl From<Vec<[u16; 2]>> for Ports {
    fn from(runs: Vec<[u16; 2]>) -> Self {
        let mut ports = Self::default();
        runs.into_iter()
            .flat_map(|[first, last]| first..=last)
            .take(1 << 16)
            .for_each(|port| ports.insert(port));
        ports
    }
}

/// The ephemeral ports that one source address uses, over all destinations.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PortUse {
    pub ports: Ports,
    pub sockets: u32,
    pub time_wait: u32,
}

impl PortUse {
    pub(super) fn add(&mut self, socket: &Socket, ephemeral: Option<PortRange>) {
        if ephemeral.is_none_or(|range| range.contains(socket.local.port())) {
            self.ports.insert(socket.local.port());
            self.sockets += 1;
            self.time_wait += u32::from(socket.state == State::TimeWait);
        }
    }
}
