//! The order in which the kernel runs the chains of one hook.
//!
//! Of chains with the same priority, the newest runs first. The kernel lists a table's chains by
//! age, but does not say which of two tables has the newer chain.

use crate::evidence::firewall::{Hook, Place};

/// What the kernel runs at a hook.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Chain(Place),
    Tracking,
    /// It runs the hook's NAT chains, whatever their own priority is.
    Nat,
}

/// Stages with the same priority, whose order is not known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Tie {
    pub(super) hook: Hook,
    pub(super) priority: i32,
    pub(super) is_of_nat_chains: bool,
    pub(super) stages: usize,
}

/// The number of the order that one walk assumes for each tie.
#[derive(Debug, Clone, Default)]
pub(super) struct Orders(Vec<(Tie, usize)>);

impl Stage {
    pub(super) fn table(self) -> Option<usize> {
        if let Self::Chain(place) = self { Some(place.table) } else { None }
    }
}

impl Tie {
    pub(super) fn orders(self) -> usize {
        (1..=self.stages).fold(1, usize::saturating_mul)
    }
}

impl Orders {
    pub(super) fn with(&self, tie: Tie, order: usize) -> Self {
        Self([&self.0[..], &[(tie, order)]].concat())
    }

    pub(super) fn of(&self, tie: Tie) -> Option<usize> {
        self.0.iter().find(|(known, _)| *known == tie).map(|(_, order)| *order)
    }
}

/// `stages` has each table's oldest chain first.
pub(super) fn arranged(mut stages: Vec<Stage>, mut order: usize) -> Vec<Stage> {
    let mut ordered = Vec::new();
    while !stages.is_empty() {
        let chosen = order % stages.len();
        order /= stages.len();
        let table = stages[chosen].table();
        let newest = stages.iter().rposition(|stage| stage.table() == table);
        ordered.push(stages.remove(newest.unwrap_or(chosen)));
    }
    ordered
}
