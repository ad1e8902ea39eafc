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
    /// The card's.
    pub node: Option<u32>,
    pub(crate) counts: BTreeMap<u32, u64>,
}

#[derive(Debug, Clone, Default)]
pub struct Sample {
    pub cpus: BTreeMap<u32, Counts>,
    pub irqs: Vec<Irq>,
}

/// One thread's switches between two samples.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    pub process: String,
    pub voluntary_per_s: f64,
    pub involuntary_per_s: f64,
}
