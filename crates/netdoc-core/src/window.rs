//! One or two snapshots, and the rates between them.

use std::time::Duration;

use crate::device::{Link, Qdisc};
use crate::snapshot::Snapshot;
use crate::units::show;
use crate::{Known, Missing};

#[derive(Debug, Clone, Default)]
pub struct Window {
    pub earlier: Option<Snapshot>,
    pub now: Snapshot,
}

/// A counter's total, and its rise if two samples give one.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Reading {
    pub total: u64,
    /// Unknown with one sample, and if the counter is new or fell.
    pub delta: Option<u64>,
    seconds: f64,
}

impl Reading {
    pub fn per_s(self) -> Option<f64> {
        self.delta.map(|delta| delta as f64 / self.seconds)
    }

    pub fn is_rising(self) -> bool {
        self.delta.is_some_and(|delta| delta > 0)
    }

    /// `ListenOverflows +412/s`, or the total if it is not rising.
    pub fn describe(self, name: &str) -> String {
        match self.per_s() {
            Some(rate) if rate > 0.0 => {
                format!("{name} +{}/s ({} in all)", show::number(rate), show::count(self.total))
            }
            Some(_) => format!("{name} {} in all, not rising", show::count(self.total)),
            None => format!("{name} {} in all", show::count(self.total)),
        }
    }
}

impl Window {
    pub fn interval(&self) -> Option<Duration> {
        let earlier = self.earlier.as_ref()?;
        self.now.taken_at.checked_sub(earlier.taken_at).filter(|interval| !interval.is_zero())
    }

    pub fn counter(&self, name: &str) -> Known<Reading> {
        let total = self
            .now
            .counters
            .get(name)
            .ok_or_else(|| Missing::new(format!("there is no {name} counter")))?;
        Ok(self.reading(*total, |earlier| earlier.counters.get(name).copied()))
    }

    pub fn link_counter(&self, link: &Link, name: &str) -> Option<Reading> {
        let total = *link.counters.get(name)?;
        Some(self.reading(total, |earlier| {
            let links = earlier.links.as_ref().ok()?;
            // The collector sorts by index, which matters with thousands of containers.
            let position = links.binary_search_by_key(&link.index, |old| old.index).ok()?;
            links[position].counters.get(name).copied()
        }))
    }

    pub fn qdisc_counter(&self, qdisc: &Qdisc, value: fn(&Qdisc) -> u64) -> Reading {
        let place = |qdisc: &Qdisc| (qdisc.link_index, qdisc.handle, qdisc.parent);
        self.reading(value(qdisc), |earlier| {
            let mut qdiscs = earlier.qdiscs.as_ref().ok()?.iter();
            qdiscs.find(|old| place(old) == place(qdisc) && old.kind == qdisc.kind).map(value)
        })
    }

    pub(crate) fn reading(
        &self,
        total: u64,
        before: impl FnOnce(&Snapshot) -> Option<u64>,
    ) -> Reading {
        let interval = self.interval();
        let before = self.earlier.as_ref().filter(|_| interval.is_some()).and_then(before);
        Reading {
            total,
            delta: before.and_then(|before| total.checked_sub(before)),
            seconds: interval.unwrap_or_default().as_secs_f64(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(before: u64, after: u64) -> Window {
        let at = |seconds, value| Snapshot {
            taken_at: Duration::from_secs(seconds),
            counters: [("UdpNoPorts".to_owned(), value)].into(),
            ..Snapshot::default()
        };
        Window { earlier: Some(at(10, before)), now: at(12, after) }
    }

    #[test]
    fn rates_use_the_measured_interval() {
        assert_eq!(window(5, 25).counter("UdpNoPorts").unwrap().per_s(), Some(10.0));
    }

    #[test]
    fn a_counter_that_fell_or_is_absent_is_unknown() {
        assert_eq!(window(25, 5).counter("UdpNoPorts").unwrap().delta, None);
        assert!(window(0, 0).counter("UdpInErrors").is_err());
    }
}
