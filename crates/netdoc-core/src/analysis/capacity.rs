//! Little's law and Amdahl's.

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

/// The share of the work that cannot run in parallel, from 0 to 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Serial(pub f64);

impl Serial {
    pub fn speedup(self, cores: f64) -> f64 {
        cores / (1.0 + self.0 * (cores - 1.0))
    }

    /// None if there is no limit.
    pub fn max_speedup(self) -> Option<f64> {
        (self.0 > 0.0).then(|| self.0.recip())
    }

    /// The share and one core's throughput that fit (cores, throughput) best; none without two different counts.
    ///
    /// Cores over throughput is a straight line in the cores, whose slope over its value at one core is the share.
    pub fn fit(points: &[(f64, f64)]) -> Option<(Self, f64)> {
        let mean = |of: &dyn Fn(f64, f64) -> f64| {
            points.iter().map(|&(cores, per_s)| of(cores - 1.0, cores / per_s)).sum::<f64>()
                / points.len() as f64
        };
        let (x, y) = (mean(&|x, _| x), mean(&|_, y| y));
        let spread = Some(mean(&|each, _| (each - x).powi(2))).filter(|spread| *spread > 0.0)?;
        let slope = (mean(&|each_x, each_y| (each_x - x) * (each_y - y)) / spread)
            .clamp(0.0, y / (x + 1.0));
        let one_core = y - slope * x;
        // Rounding must not turn a straight line into a limit of 10^16.
        Some((
            Self(Some(slope / one_core).filter(|share| *share > 1e-9).unwrap_or(0.0).min(1.0)),
            one_core.recip(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fit_finds_the_share_that_made_the_points() {
        for share in [0.0, 0.02, 0.5, 1.0] {
            let (serial, one_core) = Serial::fit(
                &[2.0, 4.0, 16.0].map(|cores| (cores, 900.0 * Serial(share).speedup(cores))),
            )
            .unwrap();
            assert!((serial.0 - share).abs() < 1e-9 && (one_core - 900.0).abs() < 1e-6, "{share}");
        }
        assert_eq!(Serial::fit(&[(2.0, 1.0), (2.0, 2.0)]), None);
    }
}
