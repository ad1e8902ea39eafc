//! Finds loss that only some flows have, as when one of several equal-cost paths is bad.

use std::net::IpAddr;

use crate::evidence::path::{Flow, Hop, Path, Tally};

/// How unlikely it must be that the loss has fallen on those flows by chance.
const CHANCE: f64 = 1e-4;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct BadFlows<'a> {
    /// The hop where the route of these flows differs from that of the others.
    pub(crate) hop: &'a Hop,
    /// None if their router at that hop does not answer.
    pub(crate) router: Option<IpAddr>,
    pub(crate) count: usize,
    pub(crate) theirs: Tally,
    pub(crate) others: Tally,
}

pub(super) fn bad_flows(path: &Path) -> Option<BadFlows<'_>> {
    let routers = path.hops.split_last()?.1;
    let mut best: Option<(f64, BadFlows<'_>)> = None;
    for (index, hop) in routers.iter().enumerate().filter(|(_, hop)| !hop.is_silent()) {
        let at_hop = |flow: &Flow| flow.route.get(index).copied().flatten();
        let silent_router = (hop.usable_probes().lost > 0).then_some(None);
        for router in hop.nodes.iter().map(|node| node.address).chain(silent_router) {
            // A flow that lost its probe here and got further says nothing about this hop.
            let ends_before = |flow: &Flow| flow.route.iter().skip(index).all(Option::is_none);
            let is_theirs =
                |flow: &&Flow| at_hop(flow) == router && (router.is_some() || ends_before(flow));
            let is_other = |flow: &&Flow| at_hop(flow).is_some() && at_hop(flow) != router;
            let tally = |flow: &Flow| flow.to_destination;
            let found = BadFlows {
                hop,
                router,
                count: path.flows.iter().filter(is_theirs).count(),
                theirs: path.flows.iter().filter(is_theirs).map(tally).sum(),
                others: path.flows.iter().filter(is_other).map(tally).sum(),
            };
            let chance = found.log_chance();
            if chance < best.as_ref().map_or(CHANCE.ln(), |(least, _)| *least) {
                best = Some((chance, found));
            }
        }
    }
    best.map(|(_, found)| found)
}

impl BadFlows<'_> {
    /// The logarithm of the Chernoff bound on so many of the lost probes being theirs by chance.
    /// It is 0 unless they lose four times as much as the others.
    fn log_chance(&self) -> f64 {
        let shares = self.theirs.lost_share().zip(self.others.lost_share());
        if !shares.is_some_and(|(theirs, others)| theirs > 4.0 * others) {
            return 0.0;
        }
        let all: Tally = [self.theirs, self.others].into_iter().sum();
        let part = |count: u64, expected: f64| {
            if count == 0 { 0.0 } else { count as f64 * (count as f64 / expected).ln() }
        };
        let divergence = |group: Tally| {
            let expected_lost = group.sent as f64 * all.lost as f64 / all.sent as f64;
            part(group.lost, expected_lost)
                + part(group.sent - group.lost, group.sent as f64 - expected_lost)
        };
        -(divergence(self.theirs) + divergence(self.others))
    }
}
