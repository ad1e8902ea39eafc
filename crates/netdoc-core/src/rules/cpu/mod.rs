pub(super) mod context_switches;
pub(super) mod softirq_imbalance;
