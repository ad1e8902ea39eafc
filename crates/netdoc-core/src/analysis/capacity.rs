//! Little's law: concurrency, throughput and latency.

use crate::util::units::show;

/// Ramp-up, rounding and a mean that is really a median explain this much.
const TOLERANCE: f64 = 1.25;

/// Concurrency = throughput x latency.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Little {
    pub concurrency: f64,
    pub per_s: f64,
    pub latency_s: f64,
}

fn is_near(value: f64, wanted: f64) -> bool {
    (1.0 / TOLERANCE..=TOLERANCE).contains(&(value / wanted))
}

impl Little {
    /// None with fewer than two of the three.
    pub fn complete(
        concurrency: Option<f64>,
        per_s: Option<f64>,
        latency_s: Option<f64>,
    ) -> Option<Self> {
        Some(Self {
            concurrency: concurrency.or_else(|| Some(per_s? * latency_s?))?,
            per_s: per_s.or_else(|| Some(concurrency? / latency_s?))?,
            latency_s: latency_s.or_else(|| Some(concurrency? / per_s?))?,
        })
    }

    pub fn effective_concurrency(self) -> f64 {
        self.per_s * self.latency_s
    }

    /// The likely reason why the three cannot all be true; none if they can.
    pub fn contradiction(self) -> Option<String> {
        let (effective, implied_ms) =
            (self.effective_concurrency(), show::number(self.concurrency / self.per_s * 1000.0));
        let ratio = effective / self.concurrency;
        Some(match ratio {
            _ if (2.0 - TOLERANCE..=TOLERANCE).contains(&ratio) => return None,
            _ if [1e3, 1e6, 1e-6].iter().any(|factor| is_near(ratio, *factor))
                || is_near(ratio, 1e-3) && !is_near(effective, 1.0) =>
            {
                format!("the latency's unit is probably wrong: the other two give {implied_ms} ms")
            }
            _ if is_near(effective, 1.0) && ratio < 1.0 => format!(
                "the server handles one request at a time. The rest queue, so a client waits \
                 {implied_ms} ms. Look for a lock, one worker or a pool of one"
            ),
            _ if is_near(ratio, 60.0) => {
                "the throughput is probably for a minute, not a second".into()
            }
            _ if ratio < 1.0 => format!(
                "only about {} requests are in the measured part at once. The rest wait outside \
                 it: in a queue before a pool of that size, or in the client between requests",
                show::number(effective)
            ),
            _ => "more requests are in flight than there are connections: they are pipelined, or \
                  the latency is a percentile and not the mean"
                .into(),
        })
    }
}
