//! Spaces out the costly parts of a sample, so that a long run takes a small share of a core.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use netdoc_core::evidence::catalogue::{self, Class};
use netdoc_core::evidence::snapshot::Snapshot;
use nix::time::{ClockId, clock_gettime};

/// Work up to this is done at every sample.
const CHEAP: Duration = Duration::from_millis(60);
/// After costly work, this many times its cost passes before it is done again.
const REST: u32 = 100;

#[derive(Default)]
pub(super) struct Pace {
    due: Option<Instant>,
}

impl Pace {
    pub(super) fn is_due(&self) -> bool {
        self.due.is_none_or(|due| Instant::now() >= due)
    }

    pub(super) fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let before = cpu_time();
        let result = work();
        let cost = cpu_time().saturating_sub(before);
        self.due = (cost > CHEAP).then(|| Instant::now() + cost * REST);
        result
    }
}

/// Of the whole process.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

/// Tells when trouble begins. A counter that rises all day on a busy host does not count again.
#[derive(Default)]
pub(super) struct TroubleWatch {
    rising: BTreeSet<String>,
    has_just_begun: bool,
}

impl TroubleWatch {
    /// True for that sample and the next, since many rules compare the sockets of two.
    pub(super) fn has_news(&mut self, earlier: &Snapshot, now: &Snapshot) -> bool {
        let rising = rising_trouble(earlier, now);
        let begins = !rising.is_subset(&self.rising);
        self.rising = rising;
        std::mem::replace(&mut self.has_just_begun, begins) || begins
    }
}

/// The names of the counters of trouble that rose between two samples.
pub(super) fn rising_trouble(earlier: &Snapshot, now: &Snapshot) -> BTreeSet<String> {
    let is_trouble = |name: &str| {
        catalogue::find(name)
            .is_some_and(|entry| matches!(entry.class, Class::Lost | Class::Warning | Class::Path))
    };
    let rising = now
        .counters
        .iter()
        .filter(|(name, total)| earlier.counters.get(*name).is_some_and(|before| before < total));
    rising.map(|(name, _)| name).filter(|name| is_trouble(name)).cloned().collect()
}
