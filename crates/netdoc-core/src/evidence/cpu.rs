//! What the kernel counts for each CPU, interrupt and thread.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone, Copy)]
pub struct Ticks {
    pub(crate) all: u64,
    pub(crate) softirq: u64,
    pub(crate) idle: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Counts {
    pub node: Option<u32>,
    pub(crate) ticks: Option<Ticks>,
    pub(crate) net_rx: Option<u64>,
    pub(crate) packets: Option<u64>,
    pub(crate) dropped: Option<u64>,
    pub(crate) squeezed: Option<u64>,
}

/// An interrupt of a network card.
#[derive(Debug, Clone)]
pub struct Irq {
    pub number: u32,
    pub(crate) name: String,
    /// The card's NUMA node.
    pub node: Option<u32>,
    pub(crate) counts: BTreeMap<u32, u64>,
}

#[derive(Debug, Clone, Default)]
pub struct Sample {
    pub cpus: BTreeMap<u32, Counts>,
    pub irqs: Vec<Irq>,
}

impl Sample {
    /// `/proc/softirqs` also has a column for each CPU that could be added later, which stays zero.
    pub(crate) fn online(&self) -> usize {
        let is_online = |(cpu, counts): &(&u32, &Counts)| {
            counts.ticks.is_some()
                || counts.packets.is_some()
                || counts.net_rx > Some(0)
                || self.irqs.iter().any(|irq| irq.counts.contains_key(cpu))
        };
        self.cpus.iter().filter(is_online).count()
    }
}

/// One thread's context switches between two samples.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Task {
    /// The id of the thread's process.
    pub pid: u32,
    /// The thread's id.
    pub tid: u32,
    /// The thread's name.
    pub name: String,
    /// The name of the thread's process.
    pub process: String,
    /// Voluntary context switches per second: the thread gave up the CPU to wait.
    pub voluntary_per_s: f64,
    /// Involuntary context switches per second: the scheduler took the CPU from the thread.
    pub involuntary_per_s: f64,
}
