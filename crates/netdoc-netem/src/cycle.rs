//! When an impairment with `--on` and `--off` applies, and when it pauses.

use std::time::Duration;

use netdoc_core::evidence::impairment::Effects;
use netdoc_core::util::units::show;

use crate::lease::since_boot;
use crate::{Error, Result};

/// A switch takes the kernel engine a few milliseconds.
const SHORTEST_PHASE: Duration = Duration::from_millis(10);

/// Every process works the phase out from the clock, so a late switch does not move the later ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cycle {
    pub(crate) on: Duration,
    pub(crate) off: Duration,
    /// When the first on phase began, measured from boot.
    pub(crate) start: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Phase {
    pub(crate) is_on: bool,
    /// Measured from boot.
    end: Duration,
}

impl Phase {
    pub(crate) fn time_left(self) -> Duration {
        self.end.saturating_sub(since_boot())
    }
}

impl Cycle {
    /// The cycle that these flags make of the current one. It begins now, with its on phase.
    pub(crate) fn changed(
        current: Option<Self>,
        on: Option<Duration>,
        off: Option<Duration>,
    ) -> Result<Option<Self>> {
        let refuse = |words: &str| Err(Error::Usage(format!("{words}. Example: --on 2s --off 8s")));
        if on.is_none() && off == Some(Duration::ZERO) {
            return Ok(None);
        }
        match (on.or(current.map(|it| it.on)), off.or(current.map(|it| it.off))) {
            (None, None) => Ok(None),
            (Some(_), None) => refuse("--on needs --off, which says how long the pause lasts"),
            (None, Some(_)) => refuse("--off needs --on, which says how long the impairment lasts"),
            (Some(on), Some(off)) if on.min(off) < SHORTEST_PHASE => refuse(&format!(
                "--on and --off must each be at least {}. In `change`, --off 0 without --on ends \
                 the pauses",
                show::duration(SHORTEST_PHASE)
            )),
            (Some(on), Some(off)) => Ok(Some(Self { on, off, start: since_boot() })),
        }
    }

    pub(crate) fn phase(self) -> Phase {
        self.phase_at(since_boot())
    }

    fn phase_at(self, now: Duration) -> Phase {
        let period = self.on.saturating_add(self.off);
        let nanoseconds = now.saturating_sub(self.start).as_nanos().checked_rem(period.as_nanos());
        let into_period =
            Duration::from_nanos(nanoseconds.and_then(|it| it.try_into().ok()).unwrap_or(0));
        let is_on = into_period < self.on;
        let left = if is_on { self.on } else { period }.saturating_sub(into_period);
        Phase { is_on, end: now.saturating_add(left) }
    }
}

/// What is left of these effects in the off phase. Packets from the on phase may still fill the
/// queue, so it has room beyond them.
pub(crate) fn paused(effects: &Effects) -> Effects {
    let none = Effects::default();
    Effects { limit_packets: effects.queue_limit().saturating_add(none.queue_limit()), ..none }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_phases_follow_each_other_without_drift() {
        let ms = Duration::from_millis;
        let cycle = Cycle { on: ms(2000), off: ms(8000), start: ms(500) };
        for (now, is_on, end) in [
            (500, true, 2500),
            (2499, true, 2500),
            (2500, false, 10_500),
            (10_499, false, 10_500),
            (10_500, true, 12_500),
            (864_003_000, false, 864_010_500),
        ] {
            assert_eq!(cycle.phase_at(ms(now)), Phase { is_on, end: ms(end) }, "{now}");
        }
        let endless = Cycle { on: Duration::MAX, off: Duration::MAX, ..cycle };
        assert!(endless.phase_at(ms(9000)).is_on);
    }
}
