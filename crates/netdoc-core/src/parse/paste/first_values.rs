//! The first value of each counter in a paste that states times, so that a later value gives a rate.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::evidence::device::Link;
use crate::evidence::snapshot::Snapshot;

const MOST_COUNTERS: usize = 50_000;
/// The lines of one run of a tool can have times this far apart.
const SAME_RUN_S: f64 = 0.9;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Host,
    Link(String),
    Driver(String),
}

struct Values {
    first: u64,
    first_at: f64,
    latest_at: f64,
}

#[derive(Default)]
pub(super) struct FirstValues(BTreeMap<(Place, String), Values>);

impl FirstValues {
    pub(super) fn note(&mut self, place: Place, name: &str, value: u64, now: Option<f64>) {
        let Some(now) = now.filter(|_| self.0.len() < MOST_COUNTERS) else { return };
        let values = self.0.entry((place, name.into())).or_insert(Values {
            first: value,
            first_at: now,
            latest_at: now,
        });
        if now - values.first_at < SAME_RUN_S {
            values.first = value;
        }
        values.latest_at = now;
    }

    /// Returns the first values, and how much earlier they were read. A counter that was read over
    /// a different span of time is left out.
    pub(super) fn earlier_snapshot(self) -> Option<(Snapshot, Duration)> {
        let span = |values: &Values| values.latest_at - values.first_at;
        let apart =
            self.0.values().map(span).reduce(f64::max).filter(|apart| *apart > SAME_RUN_S)?;
        let (mut snapshot, mut links) = (Snapshot::of_text(), BTreeMap::<String, Link>::new());
        for ((place, name), values) in
            self.0.into_iter().filter(|(_, values)| span(values) >= 0.8 * apart)
        {
            let counters = match place {
                Place::Host => &mut snapshot.counters,
                Place::Link(link) => &mut links.entry(link).or_default().counters,
                Place::Driver(link) => &mut links.entry(link).or_default().driver_counters,
            };
            counters.insert(name, values.first);
        }
        snapshot.links = Ok(links.into_iter().map(|(name, link)| Link { name, ..link }).collect());
        Some((snapshot, Duration::try_from_secs_f64(apart).ok()?))
    }
}
