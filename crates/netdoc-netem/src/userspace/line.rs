//! What happens to each packet, and when. It uses no socket, and the caller supplies the time.

use std::collections::BTreeMap;
use std::time::Duration;

use netdoc_core::evidence::impairment::{Distribution, Effects, Impairment};
use netdoc_core::util::units::Percent;

use crate::normal;

/// It follows `netem_enqueue` in the kernel's `sch_netem.c`.
pub(super) struct Line<P> {
    pub(super) effects: Effects,
    /// The packets and their sizes, ordered by the time they are due and then by arrival.
    waiting: BTreeMap<(Duration, u64), (P, usize)>,
    waiting_bytes: usize,
    pub(super) memory_drops: u64,
    arrivals: u64,
    /// When the rate lets the next packet start.
    free_at: Duration,
    in_burst: bool,
    pub(super) random: fastrand::Rng,
}

impl<P> Line<P> {
    pub(super) fn new(effects: Effects, seed: u64) -> Self {
        Self {
            effects,
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            memory_drops: 0,
            arrivals: 0,
            free_at: Duration::ZERO,
            in_burst: false,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub(super) fn draws(&mut self, share: Percent) -> bool {
        self.random.f64() < share.fraction()
    }

    fn loses(&mut self) -> bool {
        let Some((starting, ending)) = self.effects.burst_chances() else {
            return self.draws(self.effects.loss);
        };
        let is_lost = self.in_burst;
        self.in_burst ^= self.random.f64() < if is_lost { ending } else { starting };
        is_lost
    }

    fn delay(&mut self) -> Duration {
        let Effects { delay, jitter, distribution, .. } = self.effects;
        let deviations = match distribution {
            _ if jitter.is_zero() => return delay,
            Distribution::Uniform => self.random.f64() * 2.0 - 1.0,
            Distribution::Normal => {
                f64::from(normal::TABLE[self.random.usize(..normal::TABLE.len())]) / normal::SCALE
            }
        };
        Duration::try_from_secs_f64(delay.as_secs_f64() + deviations * jitter.as_secs_f64())
            .unwrap_or_default()
    }

    /// False if the packet is lost, or finds the queue full.
    pub(super) fn admit(&mut self, packet: P, bytes: usize, now: Duration) -> bool {
        if self.loses() || self.waiting.len() >= self.effects.queue_limit() as usize {
            return false;
        } else if self.waiting_bytes > Impairment::MOST_QUEUED_BYTES as usize {
            self.memory_drops += 1;
            return false;
        }
        let mut due = now;
        if !self.draws(self.effects.reorder) {
            due += self.delay();
            if self.effects.rate_bytes_per_s > 0 {
                // Packets that were sent early, as after a change, must not delay this one.
                let free_at = if self.waiting.is_empty() { now } else { self.free_at };
                due = due.max(free_at)
                    + Duration::from_secs_f64(bytes as f64 / self.effects.rate_bytes_per_s as f64);
                self.free_at = due;
            }
        }
        (self.arrivals, self.waiting_bytes) = (self.arrivals + 1, self.waiting_bytes + bytes);
        self.waiting.insert((due, self.arrivals), (packet, bytes));
        true
    }

    pub(super) fn next_due(&self) -> Option<Duration> {
        self.waiting.first_key_value().map(|(&(due, _), _)| due)
    }

    pub(super) fn release(&mut self, now: Duration) -> Option<P> {
        let (packet, bytes) =
            self.waiting.first_entry().filter(|entry| entry.key().0 <= now)?.remove();
        self.waiting_bytes -= bytes;
        Some(packet)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNT: u32 = 10_000;
    const MS: Duration = Duration::from_millis(1);

    /// When each packet of 1,000 bytes leaves, if all come at once.
    fn departures(effects: Effects) -> Vec<Option<f64>> {
        let (mut line, mut times) = (Line::new(effects, 1), vec![None; COUNT as usize]);
        (0..times.len()).for_each(|packet| _ = line.admit(packet, 1000, Duration::ZERO));
        while let Some(due) = line.next_due() {
            assert!(
                due.is_zero()
                    || line.release(due.saturating_sub(Duration::from_nanos(1))).is_none()
            );
            times[line.release(due).unwrap()] = Some(due.as_secs_f64() * 1000.0);
        }
        times
    }

    #[test]
    fn jitter_has_its_shape() {
        for (distribution, deviation, widest) in
            [(Distribution::Uniform, 10.0 / 3_f64.sqrt(), 10.0), (Distribution::Normal, 10.0, 40.0)]
        {
            let times = departures(Effects {
                delay: MS * 50,
                jitter: MS * 10,
                distribution,
                limit_packets: COUNT,
                ..Effects::default()
            });
            let offsets: Vec<f64> = times.iter().map(|time| time.unwrap() - 50.0).collect();
            let measured = (offsets.iter().map(|offset| offset * offset).sum::<f64>()
                / f64::from(COUNT))
            .sqrt();
            assert!(
                (measured / deviation - 1.0).abs() < 0.03
                    && offsets.iter().all(|offset| offset.abs() <= widest),
                "{measured}"
            );
        }
    }

    #[test]
    fn loss_has_its_share_and_its_bursts_their_length() {
        for (burst_packets, mean_length) in [(0.0, 1.0 / 0.8), (5.0, 5.0)] {
            let times = departures(Effects {
                loss: Percent::new(20.0),
                burst_packets,
                ..Effects::default()
            });
            let lost = times.iter().filter(|time| time.is_none()).count();
            let bursts = times.split(Option::is_some).filter(|run| !run.is_empty()).count();
            assert!(
                (1700..2300).contains(&lost)
                    && (lost as f64 / bursts as f64 / mean_length - 1.0).abs() < 0.15,
                "{lost} in {bursts}"
            );
        }
    }

    #[test]
    fn a_rate_spaces_packets_and_the_queue_is_bounded() {
        let times = departures(Effects {
            delay: MS * 5,
            rate_bytes_per_s: 1_000_000,
            ..Effects::default()
        });
        assert_eq!(
            [0, 1, 999, 1000].map(|packet| times[packet].map(f64::round)),
            [Some(6.0), Some(7.0), Some(1005.0), None]
        );
    }
}
