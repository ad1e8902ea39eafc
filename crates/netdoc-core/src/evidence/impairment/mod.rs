//! Delay and loss that someone added on purpose.

mod aim;
mod effects;

use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::Serialize;

use crate::util::units::show;
pub use aim::{Aim, Direction, Protocol};
pub use effects::{Distribution, Effects};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Kernel,
    Userspace,
}

impl Engine {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Userspace => "userspace",
        }
    }
}

/// How an impairment comes and goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cycle {
    pub on: Duration,
    pub off: Duration,
    /// Whether the effects applied at the moment of reading.
    pub is_on: bool,
}

/// An impairment in force on a device.
#[derive(Debug, Clone, PartialEq)]
pub struct Impairment {
    pub id: String,
    pub dev: String,
    pub engine: Engine,
    pub effects: Effects,
    /// None if the effects apply all the time.
    pub cycle: Option<Cycle>,
    pub direction: Direction,
    /// None if it is not known which packets reach it.
    pub aim: Option<Aim>,
    pub limit_packets: u32,
    pub expires_at: Option<SystemTime>,
    /// It has expired, but no process was left to remove it.
    pub overdue: bool,
    /// It has an expiry time or a cycle, but its watchdog is dead.
    pub unattended: bool,
    /// False if another tool made it.
    pub managed: bool,
    pub sent_packets: u64,
    /// Loss that was asked for and overflow of the queue, together.
    pub dropped_packets: u64,
    /// Those of them that came while the userspace engine held [`Self::MOST_QUEUED_BYTES`].
    pub memory_drops: Option<u64>,
    /// Of the userspace engine's helper, or the kernel engine's watchdog.
    pub helper_pid: Option<u32>,
}

impl Impairment {
    /// On loopback a packet can have 64 KiB, so the count alone is no bound on memory.
    pub const MOST_QUEUED_BYTES: u32 = 512 << 20;

    /// `5% loss`, or `5% loss for 2s at a time, with pauses of 8s`
    pub fn describe(&self) -> String {
        format!("{}{}", self.effects.describe(), self.describe_cycle())
    }

    /// Empty, or words that begin with a space.
    pub fn describe_cycle(&self) -> String {
        let words = |Cycle { on, off, .. }| {
            format!(" for {} at a time, with pauses of {}", show::duration(on), show::duration(off))
        };
        self.cycle.map(words).unwrap_or_default()
    }

    pub fn memory_drops_sentence(&self) -> Option<String> {
        let packets = show::plural(self.memory_drops.filter(|&count| count > 0)?, "packet");
        let most = show::bytes(Self::MOST_QUEUED_BYTES);
        Some(format!(
            "{} dropped {packets} because its queue holds at most {most}. Use less delay, or less traffic",
            self.id
        ))
    }

    /// `TCP packets on port 443 leaving eth0`
    pub fn traffic(&self) -> String {
        let way = match self.direction {
            Direction::Egress => "leaving",
            Direction::Ingress => "arriving on",
            Direction::Both => "leaving and arriving on",
        };
        let packets =
            self.aim.as_ref().map_or("some packets".into(), |aim| aim.describe(self.direction));
        format!("{packets} {way} {}", self.dev)
    }
}
