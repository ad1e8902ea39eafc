//! The inverse question: does a wanted rate fit, and what would make it fit?

use schemars::JsonSchema;
use serde::Serialize;

use super::{Budget, REUSE_AFTER};
use crate::util::units::show;

/// All that are not privileged.
const WIDEST_RANGE: (u32, u32) = (1024, 65_535);

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Demand {
    pub rate_per_s: f64,
    pub fits: bool,
    /// For each source address and destination.
    pub ports_needed: u64,
    /// From a cold start; null if it fits.
    pub exhausted_after_s: Option<f64>,
    /// Best first. Each is enough by itself.
    pub(crate) remedies: Vec<String>,
}

/// Rounds up, but not for the rounding error that floats leave on a whole number.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "positive, and the cast saturates"
)]
fn at_least(value: f64) -> u64 {
    (value * (1.0 - 1e-12)).ceil() as u64
}

impl Budget {
    fn ports_needed(&self, rate_per_s: f64) -> u64 {
        at_least(rate_per_s / self.pairs() * self.cycle().as_secs_f64())
    }

    fn fits(&self, rate_per_s: f64) -> bool {
        self.ports_needed(rate_per_s) <= self.ports().into()
    }

    pub fn demand(&self, rate_per_s: f64) -> Demand {
        let fits = self.fits(rate_per_s);
        Demand {
            rate_per_s,
            fits,
            ports_needed: self.ports_needed(rate_per_s),
            exhausted_after_s: (!fits).then(|| f64::from(self.ports()) * self.pairs() / rate_per_s),
            remedies: if fits { Vec::new() } else { self.remedies(rate_per_s) },
        }
    }

    fn remedies(&self, rate_per_s: f64) -> Vec<String> {
        let mut remedies = Vec::new();
        // Connections that are open at once need their ports, however they are managed.
        if at_least(rate_per_s / self.pairs() * self.hold.as_secs_f64()) <= self.ports().into() {
            remedies.push(
                "Reuse connections (keep-alive or a pool): one that stays open leaves no TIME_WAIT"
                    .to_owned(),
            );
        }
        let reusing = Self { reuse_after: Some(REUSE_AFTER), ..self.clone() };
        if reusing.fits(rate_per_s) {
            remedies.push(format!(
                "`sysctl -w net.ipv4.tcp_tw_reuse=1` on the clients frees a port after 1s, for {} \
                 a second; both ends need TCP timestamps",
                show::number(reusing.total_per_s())
            ));
        }
        let (low, high) = WIDEST_RANGE;
        let size =
            self.ports_needed(rate_per_s).saturating_add((self.reserved + self.bound).into());
        if size <= (high - low + 1).into() {
            remedies.push(format!(
                "Widen the range: `sysctl -w net.ipv4.ip_local_port_range='{} {high}'`, and \
                 reserve any port in it that a service listens on",
                u64::from(high) + 1 - size
            ));
        }
        if self.ports() > 0 {
            let times = |now: u64| at_least(now as f64 * rate_per_s / self.total_per_s());
            remedies.push(format!(
                "Spread over {} source addresses on each client, or {} destination addresses or \
                 ports",
                show::count(times(self.source_ips)),
                show::count(times(self.destinations))
            ));
            remedies.push(format!("Use {} clients", show::count(times(self.clients))));
        }
        remedies
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn generators(clients: u64) -> Budget {
        Budget { clients, ..Budget::new("10000-60000".parse().unwrap()) }
    }

    #[test]
    fn twelve_generators_stick_at_ten_thousand() {
        assert!(generators(12).demand(10_000.0).fits);
        let demand = generators(12).demand(20_000.0);
        assert_eq!(
            (demand.fits, demand.ports_needed, demand.exhausted_after_s),
            (false, 100_000, Some(30.0006))
        );
        assert!(demand.remedies[0].starts_with("Reuse connections"));
        assert!(
            demand.remedies.iter().all(|remedy| !remedy.contains("Widen")),
            "no range holds 100,000 ports"
        );
        assert_eq!(demand.remedies.last().unwrap(), "Use 24 clients");
    }

    #[test]
    fn the_range_that_is_offered_is_just_enough() {
        assert!(generators(1).demand(1000.0).remedies[2].contains("'5536 65535'"));
        assert!(Budget::new("5536-65535".parse().unwrap()).demand(1000.0).fits);
    }

    #[test]
    fn reuse_is_not_offered_when_open_connections_alone_overflow() {
        let budget = Budget { hold: Duration::from_mins(10), ..generators(1) };
        assert!(budget.demand(1000.0).remedies[0].starts_with("Spread over 14 source addresses"));
    }
}
