//! What the hops of a path show. Loss and delay count only if they continue to the destination.

mod flows;
mod onset;
pub mod rate_limit;

use std::time::Duration;

pub(crate) use flows::BadFlows;
pub use onset::likely_shares;

use super::hops::repeating;
use crate::evidence::path::{Hop, Node, Path, Rejection, Tally};

pub(crate) const NOTICEABLE_LOSS: f64 = 0.01;
const NOTICEABLE_DELAY: Duration = Duration::from_millis(20);
/// Below this probability, the finding names the whole range in which the loss may begin.
const PROBABLE: f64 = 0.6;
/// The tools' usual limit. If one router answers at every hop up to here, it is a loop.
const LONGEST_TRACE: usize = 30;

#[derive(Debug, Clone)]
pub(crate) enum Trouble<'a> {
    Loop(Vec<Node>),
    Rejected(&'a Rejection),
    /// With the last hop that answered.
    Unanswered(Option<&'a Hop>),
    SomeFlows(BadFlows<'a>),
    Loss(Loss<'a>),
}

/// From one hop that answers to a later one. It starts at the sender if `from` is none.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Stretch<'a> {
    pub(crate) from: Option<&'a Hop>,
    pub(crate) to: &'a Hop,
}

#[derive(Debug, Clone)]
pub(crate) struct Loss<'a> {
    pub(crate) at_destination: Tally,
    pub(crate) begins: Stretch<'a>,
    /// If that is not certain: the stretch that it very probably begins in.
    pub(crate) within: Option<Stretch<'a>>,
}

/// How to interpret a hop's figures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remark {
    Silent,
    /// It leaves probes unanswered that later hops answer.
    RateLimited,
    /// It answers later than the hops after it.
    SlowToAnswer,
    LossBegins,
    /// One of the equal-cost paths at this hop loses packets.
    OneWayIsBad,
    DelayBegins,
    Rejects,
    InLoop,
}

impl Path {
    pub(crate) fn answering(&self) -> Vec<&Hop> {
        self.hops.iter().filter(|hop| !hop.is_silent()).collect()
    }

    /// Where a paste does not name the destination, its last hop is taken for it.
    pub fn destination(&self) -> Option<&Hop> {
        let last = self.hops.last().filter(|last| !last.is_silent());
        let is_stopped = self.rejection.is_some() || !self.loop_routers().is_empty();
        last.filter(|_| self.is_reached.unwrap_or(!is_stopped))
    }

    fn loop_routers(&self) -> Vec<Node> {
        let firsts: Vec<_> = self.hops.iter().map(|hop| hop.nodes.first().cloned()).collect();
        let routers = repeating(&firsts);
        // Behind NAT, the destination's address can stand at several hops.
        let is_loop = routers.len() > 1 || self.hops.len() >= LONGEST_TRACE;
        let is_last =
            firsts.iter().flatten().next_back().is_some_and(|last| routers.contains(last));
        if is_loop && is_last && self.is_reached != Some(true) { routers } else { Vec::new() }
    }

    pub(crate) fn fault(&self) -> Option<Trouble<'_>> {
        let routers = self.loop_routers();
        if !routers.is_empty() {
            return Some(Trouble::Loop(routers));
        } else if let Some(rejection) = &self.rejection {
            return Some(Trouble::Rejected(rejection));
        }
        let Some(destination) = self.destination() else {
            return Some(Trouble::Unanswered(self.answering().pop()));
        };
        let at_destination = destination.usable_probes();
        let share = at_destination.lost_share().filter(|share| *share >= NOTICEABLE_LOSS)?;
        if let Some(bad) = flows::bad_flows(self) {
            return Some(Trouble::SomeFlows(bad));
        }
        let hops = self.answering();
        let onset =
            onset::estimate(&hops.iter().map(|hop| hop.usable_probes()).collect::<Vec<_>>(), share);
        let stretch =
            |low: usize, high: usize| Stretch { from: hops[..low].last().copied(), to: hops[high] };
        let range = stretch(*onset.range.start(), *onset.range.end());
        let begins = if onset.probability >= PROBABLE {
            stretch(onset.likeliest, onset.likeliest)
        } else {
            range
        };
        Some(Trouble::Loss(Loss {
            at_destination,
            begins,
            within: (range != begins).then_some(range),
        }))
    }

    /// The largest rise of the round trip that all later hops share, if it is a third of the whole.
    pub(crate) fn delay(&self) -> Option<(Stretch<'_>, Duration)> {
        let whole = typical(self.destination()?)?;
        let hops = self.answering();
        let step = |(index, &to): (usize, &&'_ Hop)| {
            let from = hops[..index].last().copied();
            let before = from.and_then(|from| self.least_from(from)).unwrap_or_default();
            Some((index, self.least_from(to)?.saturating_sub(before)))
        };
        let steps: Vec<(usize, Duration)> = hops.iter().enumerate().filter_map(step).collect();
        let largest = steps
            .iter()
            .map(|(_, rise)| *rise)
            .max()
            .filter(|rise| *rise >= NOTICEABLE_DELAY.max(whole / 3))?;
        // A queue's delay varies so much that later hops seem to add to it.
        let is_queue = self.destination()?.rtt.min.is_some_and(|fastest| fastest * 2 < whole);
        let least = if is_queue { NOTICEABLE_DELAY.max(largest / 2) } else { largest };
        let (index, rise) = steps.into_iter().find(|(_, rise)| *rise >= least)?;
        Some((Stretch { from: hops[..index].last().copied(), to: hops[index] }, rise))
    }

    /// The shortest usual round trip of this hop and those after it.
    fn least_from(&self, hop: &Hop) -> Option<Duration> {
        self.hops.iter().filter(|other| other.ttl >= hop.ttl).filter_map(typical).min()
    }

    /// The remarks for each hop, in the order of the hops.
    pub fn remarks(&self) -> Vec<Vec<Remark>> {
        let (fault, delay) = (self.fault(), self.delay());
        let remarks = |hop: &Hop| {
            if hop.is_silent() {
                return vec![Remark::Silent];
            }
            let of_fault = match &fault {
                Some(Trouble::Loop(routers)) => {
                    hop.nodes.iter().any(|node| routers.contains(node)).then_some(Remark::InLoop)
                }
                Some(Trouble::Rejected(rejection)) => {
                    let last = self.hops.iter().rfind(|hop| hop.nodes.contains(&rejection.by));
                    (last == Some(hop)).then_some(Remark::Rejects)
                }
                Some(Trouble::SomeFlows(bad)) => (bad.hop == hop).then_some(Remark::OneWayIsBad),
                Some(Trouble::Loss(loss)) => {
                    let is_next = self
                        .answering()
                        .iter()
                        .find(|next| loss.begins.from.is_none_or(|from| next.ttl > from.ttl))
                        == Some(&hop);
                    (is_next && loss.begins.to == hop).then_some(Remark::LossBegins)
                }
                _ => None,
            };
            let is_slow = typical(hop)
                .zip(self.least_from(hop))
                .is_some_and(|(own, least)| own > least + NOTICEABLE_DELAY.max(least));
            let is_after_onset = matches!(&fault, Some(Trouble::Loss(loss)) if loss.begins.from.is_none_or(|from| from.ttl < hop.ttl));
            let others = [
                delay.is_some_and(|(stretch, _)| stretch.to == hop).then_some(Remark::DelayBegins),
                self.is_rate_limited(hop, is_after_onset).then_some(Remark::RateLimited),
                is_slow.then_some(Remark::SlowToAnswer),
            ];
            of_fault.into_iter().chain(others.into_iter().flatten()).collect()
        };
        self.hops.iter().map(remarks).collect()
    }

    /// Whether the hop left more probes unanswered than loss on the path can explain.
    fn is_rate_limited(&self, hop: &Hop, is_after_onset: bool) -> bool {
        let later = self.answering().into_iter().filter(|later| later.ttl > hop.ttl);
        let of_path = |later: &Hop| match later.usable_probes() {
            Tally { sent: 0, .. } => 1.0,
            Tally { lost: 0, .. } => 0.0,
            tally => likely_shares(tally).1,
        };
        let is_explained = hop.within_limit.is_some_and(|within| {
            within.lost == 0 && !is_after_onset
                || within.sent > 0 && likely_shares(hop.probes).0 > likely_shares(within).1
        });
        hop.probes.lost > 0
            && (is_explained || later.map(of_path).any(|most| likely_shares(hop.probes).0 > most))
    }
}

pub(crate) fn typical(hop: &Hop) -> Option<Duration> {
    hop.rtt.median.or(hop.rtt.mean)
}
