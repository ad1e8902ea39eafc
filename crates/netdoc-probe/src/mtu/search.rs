//! Chooses the size to try next. It uses no socket and no clock.
//!
//! One reply proves a size; silence proves nothing. So a size counts as too large only after several
//! trials in which a small packet beside it got through, and any later reply overrules that.

use std::collections::BTreeMap;
use std::net::IpAddr;

/// This many misses make the search try smaller sizes. The final confirmation corrects a wrong
/// decision.
const MISSES_TO_STEER: u32 = 2;
/// The fewest and the most misses that are needed to confirm the MTU.
const MISSES_TO_CONFIRM: (u32, u32) = (8, 60);
/// The accepted probability that random loss alone caused those misses.
const CHANCE_OF_ERROR: f64 = 1e-6;

/// A rejection of one size, by an ICMP "too big" message or by a filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Report {
    /// None if a filter rejected the packet.
    pub mtu: Option<u32>,
    /// None if this host refused to send.
    pub by: Option<IpAddr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// No link on the path has a smaller MTU than this host's interface.
    Interface,
    Reported(Report),
    /// Larger packets vanish. A router may have reported a limit that is higher.
    Blackhole {
        claimed: Option<Report>,
    },
}

pub(super) struct Search {
    pub(super) largest_arrived: u32,
    interface_mtu: u32,
    misses: BTreeMap<u32, u32>,
    reports: BTreeMap<u32, Report>,
    /// The controls are the small packets that are sent with each trial.
    controls_sent: u32,
    controls_answered: u32,
}

impl Search {
    pub(super) fn new(known_to_arrive: u32, interface_mtu: u32) -> Self {
        Self {
            largest_arrived: known_to_arrive,
            interface_mtu,
            misses: BTreeMap::new(),
            reports: BTreeMap::new(),
            controls_sent: 0,
            controls_answered: 0,
        }
    }

    pub(super) fn arrived(&mut self, size: u32) {
        self.largest_arrived = self.largest_arrived.max(size);
    }

    pub(super) fn missed(&mut self, size: u32) {
        *self.misses.entry(size).or_default() += 1;
    }

    pub(super) fn forget_misses(&mut self) {
        self.misses.clear();
    }

    pub(super) fn reported(&mut self, size: u32, report: Report) {
        self.reports.insert(size, report);
    }

    pub(super) fn controls(&mut self, sent: u32, answered: u32) {
        self.controls_sent += sent;
        self.controls_answered += answered;
    }

    pub(super) fn is_decided(&self, size: u32) -> bool {
        size <= self.largest_arrived || self.reports.contains_key(&size)
    }

    /// Large packets may be lost more often than small ones, so the misses of sizes that did arrive
    /// count too.
    fn misses_to_confirm(&self) -> u32 {
        let stray: u32 = self.misses.range(..=self.largest_arrived).map(|(_, misses)| misses).sum();
        let of_small = f64::from(self.controls_sent.saturating_sub(self.controls_answered) + 1)
            / f64::from(self.controls_sent + 2);
        let loss = of_small.max(f64::from(stray) / f64::from(stray + 3));
        let (least, most) = MISSES_TO_CONFIRM;
        (least..most).find(|&misses| loss.powf(misses.into()) < CHANCE_OF_ERROR).unwrap_or(most)
    }

    /// The next size to try, or what ends the search.
    pub(super) fn next(&self) -> Result<u32, Limit> {
        let above = self.largest_arrived + 1;
        if above > self.interface_mtu {
            return Err(Limit::Interface);
        }
        let report = self.reports.range(above..).next().map(|(size, report)| (*size, *report));
        let silent = self.misses.range(above..).find(|(_, misses)| **misses >= MISSES_TO_STEER);
        let Some(ceiling) =
            silent.map(|(size, _)| *size).into_iter().chain(report.map(|(size, _)| size)).min()
        else {
            return Ok(self.interface_mtu);
        };
        match report {
            Some((size, report)) if size == above => Err(Limit::Reported(report)),
            Some((_, Report { mtu: Some(mtu), .. })) if (above..ceiling).contains(&mtu) => Ok(mtu),
            Some((_, report)) if report.mtu == Some(self.largest_arrived) && ceiling > above => {
                Ok(above)
            }
            _ if ceiling > above => Ok(above.midpoint(ceiling - 1)),
            _ if self
                .misses
                .get(&above)
                .is_some_and(|&misses| misses < self.misses_to_confirm()) =>
            {
                Ok(above)
            }
            // The router's later messages were lost or rate-limited.
            Some((_, report)) if report.mtu == Some(self.largest_arrived) => {
                Err(Limit::Reported(report))
            }
            Some((_, report @ Report { mtu: None, by: Some(_) })) => Err(Limit::Reported(report)),
            _ => Err(Limit::Blackhole { claimed: report.map(|(_, report)| report) }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A router reports sizes above `reported`, and sizes above `silent` vanish behind it.
    fn measure(reported: u32, silent: u32, loss: f64, random: &mut fastrand::Rng) -> (u32, Limit) {
        let mut search = Search::new(64, 9000);
        for _ in 0..5000 {
            let size = match search.next() {
                Ok(size) => size,
                Err(limit) => return (search.largest_arrived, limit),
            };
            let (passes, control_passes) = (random.f64() >= loss, random.f64() >= loss);
            search.controls(1, control_passes.into());
            match size {
                _ if passes && size > reported => {
                    search.reported(size, Report { mtu: Some(reported), by: None })
                }
                _ if passes && size <= silent => search.arrived(size),
                _ if control_passes => search.missed(size),
                _ => {}
            }
        }
        panic!("the search does not end");
    }

    #[test]
    fn it_finds_the_edge_to_the_byte_through_loss_and_tells_its_kind() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let [reported, silent] =
                [(); 2].map(|()| if random.bool() { 9000 } else { random.u32(576..9000) });
            let (mtu, limit) = measure(reported, silent, random.f64() / 2.0, &mut random);
            assert_eq!(mtu, reported.min(silent), "seed {seed}");
            assert_eq!(matches!(limit, Limit::Blackhole { .. }), silent < reported, "seed {seed}");
            assert_eq!(limit == Limit::Interface, mtu == 9000, "seed {seed}");
        }
    }
}
