//! Estimates at which hop the loss that the destination shows begins.
//!
//! Each place is tried as the beginning. Hops before it should lose nothing, and hops after it
//! about as much as the destination. Any router may also leave probes unanswered for its own reasons.

use std::ops::RangeInclusive;

use crate::evidence::path::Tally;

/// The share of routers that are assumed to answer only some probes, at any rate.
const UNRELIABLE_SHARE: f64 = 0.2;
/// A hop's true loss may be these multiples of what the destination showed.
const LOSS_FACTORS: [f64; 4] = [0.5, 0.75, 1.0, 1.25];
/// More probes than this are scaled down. Loss is not steady enough for them to prove more.
const MOST_PROBES: u64 = 200;
const RANGE_PROBABILITY: f64 = 0.9;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Onset {
    /// The index of the first lossy hop.
    pub(super) likeliest: usize,
    pub(super) probability: f64,
    /// The first lossy hop is one of these, with a probability of 90%.
    pub(super) range: RangeInclusive<usize>,
}

/// `hops` are those that answered, and the last is the destination.
pub(super) fn estimate(hops: &[Tally], loss: f64) -> Onset {
    let routers = &hops[..hops.len() - 1];
    // How much better each place explains the counts than a beginning at the first hop, as a logarithm.
    let scores = routers.iter().scan(0.0, |score, &router| {
        *score += (before_onset(scaled(router)) / after_onset(scaled(router), loss)).ln();
        Some(*score)
    });
    let scores: Vec<f64> = [0.0].into_iter().chain(scores).collect();
    let best = scores.iter().copied().fold(f64::MIN, f64::max);
    let weights: Vec<f64> = scores.iter().map(|score| (score - best).exp()).collect();
    let share = |range: &RangeInclusive<usize>| {
        weights[range.clone()].iter().sum::<f64>() / weights.iter().sum::<f64>()
    };
    let likeliest = scores.iter().position(|score| *score >= best).unwrap_or(0);
    let ranges =
        (0..=likeliest).flat_map(|low| (likeliest..hops.len()).map(move |high| low..=high));
    let range = ranges
        .filter(|range| share(range) >= RANGE_PROBABILITY)
        .min_by_key(|range| range.end() - range.start());
    Onset {
        likeliest,
        probability: share(&(likeliest..=likeliest)),
        range: range.unwrap_or(0..=routers.len()),
    }
}

fn scaled(Tally { sent, lost }: Tally) -> Tally {
    let divisor = sent.div_ceil(MOST_PROBES).max(1);
    Tally { sent: sent.div_ceil(divisor), lost: lost.div_ceil(divisor) }
}

fn before_onset(router: Tally) -> f64 {
    let reliable = if router.lost == 0 { 1.0 - UNRELIABLE_SHARE } else { 0.0 };
    reliable + UNRELIABLE_SHARE / (router.sent + 1) as f64
}

fn after_onset(Tally { sent, lost }: Tally, loss: f64) -> f64 {
    let likelihood = |factor: f64| {
        let loss = (loss * factor).min(0.99);
        // An unreliable router loses more than the path does, and never less.
        let at_most: f64 = (0..=lost).map(|count| binomial(count, sent, loss)).sum();
        (1.0 - UNRELIABLE_SHARE) * binomial(lost, sent, loss)
            + UNRELIABLE_SHARE * at_most / (sent + 1) as f64
    };
    (LOSS_FACTORS.map(likelihood).iter().sum::<f64>() / LOSS_FACTORS.len() as f64)
        .max(f64::MIN_POSITIVE)
}

/// The probability of exactly `count` events in `tries`.
fn binomial(count: u64, tries: u64, each: f64) -> f64 {
    let ways: f64 =
        (0..count).map(|taken| ((tries - taken) as f64 / (taken + 1) as f64).ln()).sum();
    (ways + count as f64 * each.ln() + (tries - count) as f64 * (1.0 - each).ln()).exp()
}

/// The Wilson interval for 95%.
pub fn likely_shares(Tally { sent, lost }: Tally) -> (f64, f64) {
    const Z: f64 = 1.96;
    let (sent, lost) = (sent as f64, lost as f64);
    let spread = Z * (lost * (sent - lost) / sent + Z * Z / 4.0).sqrt();
    let end = |sign: f64| ((lost + Z * Z / 2.0 + sign * spread) / (sent + Z * Z)).clamp(0.0, 1.0);
    (end(-1.0), end(1.0))
}
