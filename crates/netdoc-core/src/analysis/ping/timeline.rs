//! A run of any length in a fixed number of equal slices, for a plot.

use std::time::Duration;

const MOST_SLICES: usize = 64;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Slice {
    pub answered: u64,
    pub lost: u64,
    total_rtt_s: f64,
}

impl Slice {
    pub fn mean_rtt(&self) -> Option<Duration> {
        (self.answered > 0)
            .then(|| Duration::from_secs_f64(self.total_rtt_s / self.answered as f64))
    }

    fn join(self, other: Self) -> Self {
        Self {
            answered: self.answered + other.answered,
            lost: self.lost + other.lost,
            total_rtt_s: self.total_rtt_s + other.total_rtt_s,
        }
    }
}

impl From<Option<Duration>> for Slice {
    fn from(rtt: Option<Duration>) -> Self {
        let total_rtt_s = rtt.unwrap_or_default().as_secs_f64();
        Self { answered: rtt.is_some().into(), lost: rtt.is_none().into(), total_rtt_s }
    }
}

#[derive(Debug, Default)]
pub(super) struct Timeline {
    slices: Vec<Slice>,
    /// A slice holds 2 to the power of this many probes.
    doublings: u8,
}

impl Timeline {
    pub(super) fn add(&mut self, rtt: Option<Duration>) {
        match self.slices.last_mut() {
            Some(last) if last.answered + last.lost < 1 << self.doublings => {
                *last = last.join(rtt.into())
            }
            _ => {
                if self.slices.len() == MOST_SLICES {
                    self.slices = self.slices.chunks(2).map(|pair| pair[0].join(pair[1])).collect();
                    self.doublings += 1;
                }
                self.slices.push(rtt.into());
            }
        }
    }

    pub(super) fn into_slices(self) -> Vec<Slice> {
        self.slices
    }
}
