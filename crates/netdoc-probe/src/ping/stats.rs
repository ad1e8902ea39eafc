//! One target's figures, in constant memory.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::Failure;

/// A sweep has thousands of targets with a few replies each; a histogram for each would be a waste.
const EXACT_SAMPLES: usize = 1024;

#[derive(Debug, Clone, PartialEq)]
pub struct Rtts {
    pub min: Duration,
    pub average: Duration,
    pub max: Duration,
    /// The population's standard deviation, which iputils calls mdev.
    pub deviation: Duration,
    pub median: Duration,
    pub p99: Duration,
    /// The mean difference between one reply's round trip and the next.
    pub jitter: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Summary {
    pub sent: u64,
    /// Late replies too.
    pub received: u64,
    pub late: u64,
    pub duplicates: u64,
    pub rtts: Option<Rtts>,
    pub last_failure: Option<Failure>,
}

impl Summary {
    pub fn lost(&self) -> u64 {
        self.sent - self.received
    }

    pub fn loss_pct(&self) -> Option<f64> {
        (self.sent > 0).then(|| self.lost() as f64 * 100.0 / self.sent as f64)
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Stats {
    pub(super) sent: u64,
    pub(super) late: u64,
    pub(super) duplicates: u64,
    pub(super) last_failure: Option<Box<Failure>>,
    received: u64,
    /// In nanoseconds, like all below.
    min: u64,
    max: u64,
    previous: u64,
    /// Welford's method, which stays exact over a week of probes.
    mean: f64,
    squared_deviations: f64,
    steps: f64,
    samples: Vec<u64>,
    histogram: Option<Box<Histogram<u64>>>,
}

impl Stats {
    pub(super) fn record(&mut self, rtt: Duration) {
        let rtt = u64::try_from(rtt.as_nanos()).unwrap_or(u64::MAX);
        if self.received == 0 {
            (self.min, self.previous) = (rtt, rtt);
        }
        self.received += 1;
        (self.min, self.max) = (self.min.min(rtt), self.max.max(rtt));
        self.steps += rtt.abs_diff(std::mem::replace(&mut self.previous, rtt)) as f64;
        let offset = rtt as f64 - self.mean;
        self.mean += offset / self.received as f64;
        self.squared_deviations += offset * (rtt as f64 - self.mean);

        if self.samples.len() == EXACT_SAMPLES {
            self.histogram = Histogram::new(3).ok().map(Box::new);
        }
        self.samples.push(rtt);
        if let Some(histogram) = &mut self.histogram {
            for sample in self.samples.drain(..) {
                histogram.record(sample).ok();
            }
        }
    }

    /// By nearest rank.
    fn percentile(&self, percent: u8) -> Duration {
        let value = if let Some(histogram) = &self.histogram {
            histogram.value_at_percentile(percent.into())
        } else {
            let mut sorted = self.samples.clone();
            sorted.sort_unstable();
            sorted[(sorted.len() * usize::from(percent)).div_ceil(100) - 1]
        };
        Duration::from_nanos(value.clamp(self.min, self.max))
    }

    pub(super) fn summary(&self) -> Summary {
        let nanoseconds = |value: f64| Duration::from_secs_f64(value.max(0.0) / 1e9);
        let rtts = (self.received > 0).then(|| Rtts {
            min: Duration::from_nanos(self.min),
            average: nanoseconds(self.mean),
            max: Duration::from_nanos(self.max),
            deviation: nanoseconds((self.squared_deviations / self.received as f64).sqrt()),
            median: self.percentile(50),
            p99: self.percentile(99),
            jitter: (self.received > 1)
                .then(|| nanoseconds(self.steps / (self.received - 1) as f64)),
        });
        Summary {
            sent: self.sent,
            received: self.received,
            late: self.late,
            duplicates: self.duplicates,
            rtts,
            last_failure: self.last_failure.as_deref().cloned(),
        }
    }
}
