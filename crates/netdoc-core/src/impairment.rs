//! Delay and loss that someone added on purpose.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::{Percent, show};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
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

/// What is done to packets. Zero means not at all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Effects {
    pub delay: Duration,
    pub jitter: Duration,
    pub loss: Percent,
    /// Loss follows a model of bursts, whose share `loss` does not give.
    pub loss_model: bool,
    pub duplicate: Percent,
    pub corrupt: Percent,
    pub reorder: Percent,
    pub rate_bytes_per_s: u64,
}

impl Effects {
    /// `2ms delay and 1% loss`
    pub fn describe(&self) -> String {
        let times = [(self.delay, "delay"), (self.jitter, "jitter")];
        let shares = [
            (self.loss, "loss"),
            (self.duplicate, "duplication"),
            (self.corrupt, "corruption"),
            (self.reorder, "reordering"),
        ];
        let times = times.iter().filter(|(time, _)| !time.is_zero());
        let shares = shares.iter().filter(|(share, _)| !share.is_zero());
        let mut parts: Vec<String> = times
            .map(|(time, name)| format!("{} {name}", show::duration(*time)))
            .chain(shares.map(|(share, name)| format!("{share} {name}")))
            .collect();
        if self.loss_model {
            parts.push("bursty loss".into());
        }
        if self.rate_bytes_per_s > 0 {
            parts.push(format!(
                "a limit of {} Mbit/s",
                show::number(self.rate_bytes_per_s as f64 / 125e3)
            ));
        }
        if parts.is_empty() { "no delay or loss".into() } else { show::list(&parts) }
    }
}

/// An impairment in force on the packets that leave a device.
#[derive(Debug, Clone, PartialEq)]
pub struct Impairment {
    pub id: String,
    pub dev: String,
    pub engine: Engine,
    pub effects: Effects,
    pub limit_packets: u32,
    /// False if another tool made it.
    pub managed: bool,
    pub sent_packets: u64,
    /// Loss that was asked for and overflow of the queue, together.
    pub dropped_packets: u64,
    pub helper_pid: Option<u32>,
    /// The command that removes it.
    pub undo: String,
}
