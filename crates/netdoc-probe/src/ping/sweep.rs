//! Keeps a sweep of the local network from filling the neighbour table, which all traffic needs.

use std::collections::HashMap;
use std::time::Duration;

/// Three solicitations a second apart, and a margin.
const RESOLUTION: Duration = Duration::from_millis(3250);
const DEFAULT_GC_THRESH2: u32 = 512;
const MOST_AT_ONCE: u32 = 2048;

pub(super) struct Throttle {
    on_link: Vec<bool>,
    pub(super) at_once: usize,
    /// The targets that the kernel may be resolving, and when it will have given up.
    resolving: HashMap<usize, Duration>,
}

impl Throttle {
    /// None if the targets are too few to matter.
    pub(super) fn new(on_link: Vec<bool>, gc_thresh2: Option<u32>) -> Option<Self> {
        let at_once =
            (gc_thresh2.unwrap_or(DEFAULT_GC_THRESH2) / 2).clamp(1, MOST_AT_ONCE) as usize;
        let throttle = Self { on_link, at_once, resolving: HashMap::new() };
        (throttle.addresses() > at_once).then_some(throttle)
    }

    pub(super) fn addresses(&self) -> usize {
        self.on_link.iter().filter(|on_link| **on_link).count()
    }

    /// Admits a probe, or says when to ask again.
    pub(super) fn admit(&mut self, target: usize, now: Duration) -> Result<(), Duration> {
        if !self.on_link[target] {
            return Ok(());
        }
        if self.resolving.len() >= self.at_once && !self.resolving.contains_key(&target) {
            self.resolving.retain(|_, until| *until > now);
            if self.resolving.len() >= self.at_once {
                return Err(self.resolving.values().copied().min().unwrap_or(now));
            }
        }
        self.resolving.insert(target, now + RESOLUTION);
        Ok(())
    }

    pub(super) fn answered(&mut self, target: usize) {
        self.resolving.remove(&target);
    }
}
