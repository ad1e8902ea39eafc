//! Decides whether a count of events is too high for the traffic that it is part of.

use crate::rules::prelude::*;

/// Fewer events than this since boot are normal, so they are not reported.
const FEWEST_SINCE_BOOT: u64 = 10;
/// No healthy host reaches this share, so it is a warning even with only one sample.
const LARGE_SHARE: f64 = 0.02;
/// Users notice this much loss.
const CRITICAL_SHARE: f64 = 0.1;
/// Fewer events cannot prove a share.
const FEWEST_FOR_CRITICAL: u64 = 20;

/// How much of an event a healthy host may have.
#[derive(Debug, Clone, Copy)]
pub(super) struct Tolerance {
    /// A fault is active if `events`, `per_s` and `share` are all reached between the two samples.
    pub(super) events: u64,
    pub(super) per_s: f64,
    pub(super) share: f64,
    /// The share of all traffic since boot at which a past fault is reported.
    pub(super) past_share: f64,
    pub(super) worst: Severity,
}

impl Tolerance {
    /// For packets that this host itself dropped, where every event counts.
    pub(super) const NONE: Self =
        Self { events: 1, per_s: 0.0, share: 0.0, past_share: 1e-4, worst: Severity::Critical };
    /// For what health checks, scans and restarts cause now and then.
    pub(super) const OCCASIONAL: Self =
        Self { events: 2, per_s: 1.0, share: 0.0, past_share: 0.05, worst: Severity::Warning };
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Verdict {
    pub(super) severity: Severity,
    pub(super) active: Option<bool>,
    /// The share of the current traffic if the fault is active, else of all traffic since boot.
    pub(super) share: f64,
    is_share_known: bool,
    per_s: f64,
}

impl Verdict {
    /// `present` is the title if the fault is active, and `past` is the title otherwise.
    pub(super) fn finding(self, present: impl Into<String>, past: impl Into<String>) -> Finding {
        let title = if self.active == Some(true) { present.into() } else { past.into() };
        Finding { per_s: self.per_s, ..Finding::new(self.severity, self.active, title) }
    }

    /// The events that the verdict is about.
    pub(super) fn count(self, reading: Reading) -> u64 {
        if self.active == Some(true) { reading.rise() } else { reading.total }
    }

    pub(super) fn share_of(self, traffic: &str) -> String {
        if self.is_share_known {
            let period = if self.active == Some(true) { "during the sample" } else { "in total" };
            format!("that is {} of {traffic} {period}", show::share(self.share))
        } else {
            format!("the input does not show what share of {traffic} that is")
        }
    }
}

/// `traffic` is what the events are a part of. None if there are too few events to report.
pub(super) fn judge(events: Reading, traffic: Reading, tolerance: Tolerance) -> Option<Verdict> {
    let share = |part: u64, whole: u64| part as f64 / whole.max(part).max(1) as f64;
    let (now, ever) = (share(events.rise(), traffic.rise()), share(events.total, traffic.total));
    let per_s = events.per_s().unwrap_or(0.0);
    let verdict = |severity: Severity, active, share| {
        Some(Verdict {
            severity: severity.min(tolerance.worst),
            active,
            share,
            is_share_known: !traffic.is_unknown,
            per_s,
        })
    };
    // Over an unknown time, the share has to stand in for the rate.
    let is_frequent =
        events.per_s().map_or(tolerance.per_s == 0.0 || now >= tolerance.past_share, |per_s| {
            per_s >= tolerance.per_s
        });
    if events.rise() >= tolerance.events && is_frequent && now >= tolerance.share {
        let critical =
            !traffic.is_unknown && now >= CRITICAL_SHARE && events.rise() >= FEWEST_FOR_CRITICAL;
        return verdict(
            if critical { Severity::Critical } else { Severity::Warning },
            Some(true),
            now,
        );
    }
    if events.total < FEWEST_SINCE_BOOT || ever < tolerance.past_share {
        return None;
    }
    match events.delta {
        Some(_) => verdict(Severity::Info, Some(false), ever),
        None if !traffic.is_unknown && ever >= LARGE_SHARE.max(tolerance.past_share) => {
            verdict(Severity::Warning, None, ever)
        }
        None => verdict(Severity::Info, None, ever),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::evidence::snapshot::Snapshot;

    fn verdict(
        events: (Option<u64>, u64),
        traffic: u64,
        tolerance: Tolerance,
    ) -> Option<(Severity, Option<bool>)> {
        let now = Snapshot { taken_at: Duration::from_secs(1), ..Snapshot::default() };
        let window = Window::new(Some(Snapshot::default()), now);
        let traffic = window.reading(traffic, |_| Some(traffic / 2));
        judge(window.reading(events.1, |_| events.0), traffic, tolerance)
            .map(|verdict| (verdict.severity, verdict.active))
    }

    #[test]
    fn now_is_at_least_a_warning_and_the_past_is_info() {
        assert_eq!(
            verdict((Some(5), 6), 1_000_000, Tolerance::NONE),
            Some((Severity::Warning, Some(true)))
        );
        assert_eq!(
            verdict((Some(0), 400), 1000, Tolerance::NONE),
            Some((Severity::Critical, Some(true)))
        );
        assert_eq!(
            verdict((Some(400), 400), 1000, Tolerance::NONE),
            Some((Severity::Info, Some(false)))
        );
    }

    #[test]
    fn counts_are_weighed_against_their_traffic() {
        assert_eq!(verdict((Some(400), 400), 1_000_000_000, Tolerance::NONE), None);
        assert_eq!(verdict((None, 400), 1000, Tolerance::NONE), Some((Severity::Warning, None)));
        assert_eq!(verdict((None, 400), 1_000_000, Tolerance::NONE), Some((Severity::Info, None)));
        assert_eq!(verdict((Some(0), 1), 2, Tolerance::OCCASIONAL), None);
    }
}
