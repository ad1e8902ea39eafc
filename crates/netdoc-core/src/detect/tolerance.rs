//! Decides whether a count of events is too high for the traffic that it is part of.

use super::prelude::*;
use crate::finding::LONG_QUIET;

/// Fewer events than this since boot are normal, so they are not reported.
const FEWEST_SINCE_BOOT: u64 = 10;
/// A socket or an interface may lose fewer than this while it starts, whatever share that is.
const FEWEST_IN_A_LIFE: u64 = 100;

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
    /// The total alone is enough for a finding, also after the counter has stopped rising.
    pub(crate) is_large_in_total: bool,
    is_share_known: bool,
    events: Reading,
    /// The least share that a socket or interface which is still in use has lost over its life.
    share_in_use: Option<f64>,
}

impl Verdict {
    pub(crate) fn is_active(self) -> bool {
        self.active == Some(true)
    }

    /// There are two samples, and too few events between them.
    pub(crate) fn is_quiet(self) -> bool {
        !self.is_active() && self.events.delta.is_some()
    }

    /// Says that `lost` of all the events hit one socket or interface, which is still in use.
    pub(crate) fn of_one_in_use(self, lost: u64) -> Self {
        let lost = lost.min(self.events.total);
        let is_known = self.is_quiet() && self.is_share_known && lost >= FEWEST_IN_A_LIFE;
        let share = || self.share * lost as f64 / self.events.total as f64;
        Self { share_in_use: is_known.then(share), ..self }
    }

    /// Says that the events are those of this interface.
    pub(crate) fn of_link(self, window: &Window, link: &Link) -> Self {
        let rises = |name| window.link_counter(link, name).is_some_and(Reading::is_rising);
        let is_in_use = link.up && link.carrier || rises("rx_packets") || rises("tx_packets");
        self.of_one_in_use(if is_in_use { self.events.total } else { 0 })
    }

    /// Says that every socket that the events hit has been closed.
    pub(crate) fn of_closed_sockets(self) -> Self {
        if self.is_quiet() { Self { active: Some(false), ..self } } else { self }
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
            false if is_share_known => Harm::HasLost { share: self.share_in_use.unwrap_or(share) },
            is_active => Harm::hurts_if(is_active),
        }
    }

    /// The harm, if the events trouble users but the traffic may still get through.
    pub(crate) fn disturbance(self) -> Harm {
        self.tense(Harm::Hurts, self.loss())
    }

    pub(crate) fn finding(self, fault: &impl Fault) -> Finding {
        let per_s = self.events.per_s().unwrap_or(0.0);
        let finding = Finding { per_s, comes_in_bursts: true, ..fault.seen(self.active) };
        let quiet = if self.active == Some(false) { LONG_QUIET } else { self.events.quiet() };
        match self.share_in_use {
            _ if !self.is_quiet() => finding,
            Some(_) => finding.earlier(quiet, LONG_QUIET),
            None => finding.only_earlier(quiet),
        }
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
    let is_large_in_total = events.total >= FEWEST_SINCE_BOOT && ever >= tolerance.past_share;
    let verdict = |active, share| Verdict {
        active,
        share,
        is_large_in_total,
        is_share_known: !traffic.is_unknown,
        events,
        share_in_use: None,
    };
    // Over an unknown time, the share has to stand in for the rate.
    let is_frequent =
        events.per_s().map_or(tolerance.per_s == 0.0 || now >= tolerance.past_share, |per_s| {
            per_s >= tolerance.per_s
        });
    if events.rise() >= tolerance.events && is_frequent && now >= tolerance.share {
        return Some(verdict(Some(true), now));
    }
    is_large_in_total.then(|| verdict(None, ever))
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
            .map(|verdict| verdict.finding(&Lost(verdict)))
            .map(|finding| (finding.severity, finding.active))
    }

    struct Lost(Verdict);

    impl Fault for Lost {
        fn harm(&self) -> Harm {
            self.0.loss()
        }

        fn title(&self) -> String {
            String::new()
        }

        fn fixes(&self) -> Vec<Text> {
            Vec::new()
        }
    }

    #[test]
    fn now_is_at_least_a_warning_and_a_quiet_counter_of_the_host_is_info() {
        assert_eq!(
            verdict((Some(5), 6), 1_000_000, Tolerance::NONE),
            Some((Severity::Warning, Some(true)))
        );
        assert_eq!(
            verdict((Some(0), 400), 1000, Tolerance::NONE),
            Some((Severity::Critical, Some(true)))
        );
        assert_eq!(verdict((Some(400), 400), 1000, Tolerance::NONE), Some((Severity::Info, None)));
    }

    #[test]
    fn counts_are_weighed_against_their_traffic() {
        assert_eq!(verdict((Some(400), 400), 1_000_000_000, Tolerance::NONE), None);
        assert_eq!(verdict((None, 400), 1000, Tolerance::NONE), Some((Severity::Warning, None)));
        assert_eq!(verdict((None, 400), 1_000_000, Tolerance::NONE), Some((Severity::Info, None)));
        assert_eq!(verdict((Some(0), 1), 2, Tolerance::OCCASIONAL), None);
    }
}
