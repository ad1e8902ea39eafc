//! One target's round trips, in constant memory.

use std::time::Duration;

use hdrhistogram::Histogram;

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

#[derive(Debug, Clone, Default)]
pub(crate) struct RoundTrips {
    pub(super) received: u64,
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

impl RoundTrips {
    pub(crate) fn record(&mut self, rtt: Duration) {
        let rtt = u64::try_from(rtt.as_nanos()).unwrap_or(u64::MAX);
        if self.received == 0 {
            (self.min, self.previous) = (rtt, rtt);
        }
        self.received += 1;
        let first = self.min;
        (self.min, self.max) = (self.min.min(rtt), self.max.max(rtt));
        self.steps += rtt.abs_diff(std::mem::replace(&mut self.previous, rtt)) as f64;
        let offset = rtt as f64 - self.mean;
        self.mean += offset / self.received as f64;
        self.squared_deviations += offset * (rtt as f64 - self.mean);

        if self.received == 1 {
            // A sweep's one reply is its minimum, and needs no allocation.
            return;
        } else if self.received == 2 {
            self.samples.push(first);
        } else if self.samples.len() == EXACT_SAMPLES {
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
            let rank = (sorted.len() * usize::from(percent)).div_ceil(100);
            sorted.get(rank.saturating_sub(1)).copied().unwrap_or(self.min)
        };
        Duration::from_nanos(value.clamp(self.min, self.max))
    }

    pub(crate) fn rtts(&self) -> Option<Rtts> {
        let nanoseconds = |value: f64| Duration::from_secs_f64(value.max(0.0) / 1e9);
        (self.received > 0).then(|| Rtts {
            min: Duration::from_nanos(self.min),
            average: nanoseconds(self.mean),
            max: Duration::from_nanos(self.max),
            deviation: nanoseconds((self.squared_deviations / self.received as f64).sqrt()),
            median: self.percentile(50),
            p99: self.percentile(99),
            jitter: (self.received > 1)
                .then(|| nanoseconds(self.steps / (self.received - 1) as f64)),
        })
    }
}
