//! Decides whether a count of events is too high for the traffic that it is part of.

use super::prelude::*;

/// Fewer events than this since boot are normal, so they are not reported.
const FEWEST_SINCE_BOOT: u64 = 10;

/// How much of an event a healthy host may have.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tolerance {
    /// A fault is active if `events`, `per_s` and `share` are all reached between the two samples.
    pub(crate) events: u64,
    pub(crate) per_s: f64,
    pub(crate) share: f64,
    /// The share of all traffic since boot at which a past fault is reported.
    pub(crate) past_share: f64,
}

impl Tolerance {
    /// For packets that this host itself dropped, where every event counts.
    pub(crate) const NONE: Self = Self { events: 1, per_s: 0.0, share: 0.0, past_share: 1e-4 };
    /// For what health checks, scans and restarts cause now and then.
    pub(crate) const OCCASIONAL: Self =
        Self { events: 2, per_s: 1.0, share: 0.0, past_share: 0.05 };
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Verdict {
    pub(crate) active: Option<bool>,
    /// The share of the current traffic if the fault is active, else of all traffic since boot.
    pub(crate) share: f64,
    is_share_known: bool,
    events: Reading,
}

impl Verdict {
    pub(crate) fn is_active(self) -> bool {
        self.active == Some(true)
    }

    /// The words for a fault that is active, or else those for the past.
    pub(crate) fn tense<T>(self, present: T, past: T) -> T {
        if self.is_active() { present } else { past }
    }

    /// The harm, if each event is a lost packet or connection.
    pub(crate) fn loss(self) -> Harm {
        let Self { share, is_share_known, .. } = self;
        match self.is_active() {
            true if is_share_known => Harm::Loses { lost: self.events.rise(), share },
            false if is_share_known => Harm::HasLost { share },
            is_active => Harm::hurts_if(is_active),
        }
    }

    /// The harm, if the events trouble users but the traffic may still get through.
    pub(crate) fn disturbance(self) -> Harm {
        self.tense(Harm::Hurts, self.loss())
    }

    pub(crate) fn finding(self, fault: &impl Fault) -> Finding {
        Finding { per_s: self.events.per_s().unwrap_or(0.0), ..fault.seen(self.active) }
    }

    /// The events that the verdict is about.
    pub(crate) fn count(self, reading: Reading) -> u64 {
        self.tense(reading.rise(), reading.total)
    }

    pub(crate) fn share_of(self, traffic: &str) -> String {
        if self.is_share_known {
            let period = self.tense("during the sample", "in total");
            format!("that is {} of {traffic} {period}", show::share(self.share))
        } else {
            format!("the input does not show what share of {traffic} that is")
        }
    }
}

/// `traffic` is what the events are a part of. None if there are too few events to report.
pub(crate) fn judge(events: Reading, traffic: Reading, tolerance: Tolerance) -> Option<Verdict> {
    let share = |part: u64, whole: u64| part as f64 / whole.max(part).max(1) as f64;
    let (now, ever) = (share(events.rise(), traffic.rise()), share(events.total, traffic.total));
    let verdict =
        |active, share| Verdict { active, share, is_share_known: !traffic.is_unknown, events };
    // Over an unknown time, the share has to stand in for the rate.
    let is_frequent =
        events.per_s().map_or(tolerance.per_s == 0.0 || now >= tolerance.past_share, |per_s| {
            per_s >= tolerance.per_s
        });
    if events.rise() >= tolerance.events && is_frequent && now >= tolerance.share {
        return Some(verdict(Some(true), now));
    }
    (events.total >= FEWEST_SINCE_BOOT && ever >= tolerance.past_share)
        .then(|| verdict(events.delta.map(|_| false), ever))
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
            .map(|verdict| (verdict.loss().severity(verdict.active), verdict.active))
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
