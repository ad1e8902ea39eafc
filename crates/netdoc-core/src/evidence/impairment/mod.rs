//! Delay and loss that someone added on purpose.

mod aim;
mod effects;

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::Serialize;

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

/// An impairment in force on a device.
#[derive(Debug, Clone, PartialEq)]
pub struct Impairment {
    pub id: String,
    pub dev: String,
    pub engine: Engine,
    pub effects: Effects,
    pub direction: Direction,
    /// None if it is not known which packets reach it.
    pub aim: Option<Aim>,
    pub limit_packets: u32,
    pub expires_at: Option<SystemTime>,
    /// It should have ended, and nothing was left to end it.
    pub overdue: bool,
    /// It is to end by itself, but its watchdog is dead.
    pub unattended: bool,
    /// False if another tool made it.
    pub managed: bool,
    pub sent_packets: u64,
    /// Loss that was asked for and overflow of the queue, together.
    pub dropped_packets: u64,
    /// Of the userspace engine's helper, or the kernel engine's watchdog.
    pub helper_pid: Option<u32>,
    /// The command that removes it.
    pub undo: String,
}

impl Impairment {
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
