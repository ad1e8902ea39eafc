//! What happens to each packet, and when. No socket and no clock: it is told the time.

use std::collections::BTreeMap;
use std::time::Duration;

use netdoc_core::impairment::Effects;

use crate::queue_limit;

pub(super) struct Line<P> {
    pub(super) effects: Effects,
    /// By the time due, and then in order of arrival.
    waiting: BTreeMap<(Duration, u64), P>,
    arrivals: u64,
    random: fastrand::Rng,
}

impl<P> Line<P> {
    pub(super) fn new(effects: Effects, seed: u64) -> Self {
        Self {
            effects,
            waiting: BTreeMap::new(),
            arrivals: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Takes the packet, or hands it back to be dropped.
    pub(super) fn admit(&mut self, packet: P, now: Duration) -> Result<(), P> {
        if self.random.f64() < self.effects.loss.fraction()
            || self.waiting.len() >= queue_limit(&self.effects) as usize
        {
            return Err(packet);
        }
        self.arrivals += 1;
        self.waiting.insert((now + self.effects.delay, self.arrivals), packet);
        Ok(())
    }

    pub(super) fn next_due(&self) -> Option<Duration> {
        self.waiting.first_key_value().map(|(&(due, _), _)| due)
    }

    pub(super) fn release(&mut self, now: Duration) -> Option<P> {
        self.waiting
            .first_entry()
            .filter(|entry| entry.key().0 <= now)
            .map(std::collections::btree_map::OccupiedEntry::remove)
    }
}

#[cfg(test)]
mod tests {
    use netdoc_core::units::Percent;

    use super::*;

    #[test]
    fn packets_leave_in_order_when_due() {
        let ms = Duration::from_millis;
        let mut line = Line::new(Effects { delay: ms(5), ..Effects::default() }, 1);
        for packet in ["a", "b"] {
            line.admit(packet, ms(1)).unwrap();
        }
        assert_eq!((line.release(ms(5)), line.next_due()), (None, Some(ms(6))));
        assert_eq!([(); 3].map(|()| line.release(ms(6))), [Some("a"), Some("b"), None]);
    }

    #[test]
    fn loss_is_as_asked_and_the_queue_is_bounded() {
        let mut lossy = Line::new(Effects { loss: Percent::new(10.0), ..Effects::default() }, 1);
        let lost = (0..10_000).filter(|_| lossy.admit((), Duration::ZERO).is_err()).count();
        assert!((900..1100).contains(&lost), "{lost}");
        let mut full = Line::new(Effects::default(), 1);
        assert_eq!((0..10_005).filter(|_| full.admit((), Duration::ZERO).is_err()).count(), 5);
    }
}
