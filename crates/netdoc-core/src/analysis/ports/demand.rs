//! Whether the port range allows a given connection rate, and what to change if it does not.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Budget, USUAL_LOWEST_PORT, Widening};
use crate::finding::Text;
use crate::text;
use crate::util::units::show;

/// Lower ports are privileged.
const LOWEST_PORT: u16 = 1024;
/// An advised range has this many ports for each one that is needed.
const HEADROOM: f64 = 1.25;

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Demand {
    /// The wanted number of new connections per second, over all clients.
    pub rate_per_s: f64,
    /// True if there are enough local ports for that rate.
    pub fits: bool,
    /// The number of local ports that the rate needs for each pair of source address and
    /// destination.
    pub ports_needed: u64,
    /// After how many seconds the ports run out, if all are free at the start. Null if the rate
    /// fits.
    pub exhausted_after_s: Option<f64>,
    /// Changes that make the rate fit, best first. Each is enough by itself. Empty if the rate
    /// fits.
    pub remedies: Vec<Text>,
    /// The range that `remedies` advises. Other findings advise the same one.
    #[serde(skip)]
    pub(crate) widening: Option<Widening>,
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
        let per_s = rate_per_s / self.pairs();
        let waiting =
            per_s * self.time_wait_share * self.cycle().saturating_sub(self.hold).as_secs_f64();
        let cap = self.time_wait_cap().map_or(f64::MAX, f64::from);
        at_least(per_s * self.hold.as_secs_f64() + waiting.min(cap))
    }

    fn fits(&self, rate_per_s: f64) -> bool {
        self.ports_needed(rate_per_s) <= self.ports().into()
    }

    pub fn demand(&self, rate_per_s: f64) -> Demand {
        let fits = self.fits(rate_per_s);
        let widening = if fits { None } else { self.widening(rate_per_s) };
        Demand {
            rate_per_s,
            fits,
            ports_needed: self.ports_needed(rate_per_s),
            exhausted_after_s: (!fits).then(|| self.exhausted_after_s(rate_per_s / self.pairs())),
            remedies: if fits { Vec::new() } else { self.remedies(rate_per_s, widening.as_ref()) },
            widening,
        }
    }

    /// Ports fill at the full rate until the first connections close, and then with TIME_WAIT alone.
    fn exhausted_after_s(&self, per_s: f64) -> f64 {
        let (to_fill_s, hold_s) = (f64::from(self.ports()) / per_s, self.hold.as_secs_f64());
        if to_fill_s <= hold_s {
            to_fill_s
        } else {
            hold_s + (to_fill_s - hold_s) / self.time_wait_share
        }
    }

    /// None if no range is wide enough.
    fn widening(&self, rate_per_s: f64) -> Option<Widening> {
        let needed = self
            .ports_needed(rate_per_s)
            .saturating_add(self.kept_ports.count().max((self.reserved + self.bound).into()));
        let low_for =
            |size: u64| u16::try_from(65_536_u64.saturating_sub(size)).unwrap_or(u16::MAX);
        (low_for(needed) >= LOWEST_PORT).then_some(())?;
        let low = low_for(at_least(needed as f64 * HEADROOM)).max(LOWEST_PORT);
        let low = if self.is_short_now { low.min(USUAL_LOWEST_PORT) } else { low };
        self.kept_ports.widen(self.range, low)
    }

    fn remedies(&self, rate_per_s: f64, widening: Option<&Widening>) -> Vec<Text> {
        let mut remedies = Vec::new();
        // Connections that are open at once need their ports, however they are managed.
        if at_least(rate_per_s / self.pairs() * self.hold.as_secs_f64()) <= self.ports().into() {
            remedies.push(
                "Reuse connections, with HTTP keep-alive or a connection pool. A connection that \
                 stays open leaves no socket in TIME_WAIT"
                    .into(),
            );
        }
        let reusing = Self { reuse_after: Some(self.reuse.delay), ..self.clone() };
        if let Some(command) = self.reuse.command(false).filter(|_| reusing.fits(rate_per_s)) {
            remedies.push(text!(
                "{} on the clients frees a port after {}, which allows {} connections per \
                 second. It does not help if the server sends no TCP timestamps, or if the \
                 program binds before it connects",
                command,
                show::duration(self.reuse.delay),
                show::number(reusing.total_per_s())
            ));
        }
        remedies.extend(widening.map(Widening::advice));
        if self.ports() > 0 {
            let shortage = self.ports_needed(rate_per_s) as f64 / f64::from(self.ports());
            let times = |now: u64| at_least(now as f64 * shortage);
            remedies.push(text!(
                "Spread the connections over {} source addresses on each client, or over {} \
                 destination addresses or ports",
                show::count(times(self.source_ips)),
                show::count(times(self.destinations))
            ));
            remedies.push(text!("Use {} client hosts", show::count(times(self.clients))));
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
        assert!(demand.remedies[0].printed().starts_with("Reuse connections"));
        assert!(
            demand.remedies.iter().all(|remedy| !remedy.printed().contains("Widen")),
            "no range holds 100,000 ports"
        );
        assert_eq!(demand.remedies.last().unwrap().printed(), "Use 24 client hosts");
    }

    #[test]
    fn the_range_that_is_offered_has_headroom_and_never_starts_higher() {
        let offered = |range: &str, rate| {
            Budget::new(range.parse().unwrap()).demand(rate).remedies[2].printed()
        };
        assert!(offered("32768-60999", 600.0).contains("=20536 65535'"));
        assert!(offered("32768-60999", 1000.0).contains("=1024 65535'"));
        assert!(offered("2000-3000", 100.0).contains("=2000 65535'"));
    }

    #[test]
    fn ports_stay_free_under_a_low_cap_or_if_the_server_closes_first() {
        let budget = Budget::new("40000-40199".parse().unwrap());
        let needs = |budget: Budget| budget.demand(100.0).ports_needed;
        assert_eq!(needs(Budget { most_time_wait: Some(100), ..budget.clone() }), 100);
        assert_eq!(needs(Budget { most_time_wait: Some(200), ..budget.clone() }), 6000);
        assert_eq!(needs(Budget { time_wait_share: 0.01, ..budget }), 60);
    }

    #[test]
    fn reuse_is_not_offered_when_open_connections_alone_overflow() {
        let budget = Budget { hold: Duration::from_mins(10), ..generators(1) };
        assert!(
            budget.demand(1000.0).remedies[0]
                .printed()
                .starts_with("Spread the connections over 14 source")
        );
    }
}
