//! The round trip to each host, over all of its connections. A bulk transfer measures the queue that
//! it fills far better than the requests that wait in it can.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::rtt::Sample;

/// Past this, all are forgotten and measured again.
const MOST_PATHS: usize = 32_768;
/// The least rise of the round trip that counts as a queue. It must also be half of the lowest one.
const QUEUE: Duration = Duration::from_millis(20);
/// A queue stands once this many round trips in a row were long, for this long.
const STANDING: (u32, Duration) = (4, Duration::from_millis(500));
/// A link of 256 kbit/s takes this long to send a byte, which is no queue.
const PER_BYTE: Duration = Duration::from_micros(31);
/// Added to two round trips, this is how long a measurement holds for other connections.
const FRESH_FOR: Duration = Duration::from_millis(500);

/// A transfer whose own packets wait in the queue.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Filler {
    pub(crate) from: SocketAddr,
    pub(crate) to: SocketAddr,
    pub(crate) bytes_per_s: u64,
}

/// A queue that stands between the capture point and a host.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Queue {
    pub(crate) host: IpAddr,
    pub(crate) lowest_rtt: Duration,
    pub(crate) filler: Option<Filler>,
}

#[derive(Debug, Default)]
pub(super) struct Path {
    lowest: Option<Duration>,
    /// The latest exact round trip, and its time.
    exact: Option<(Duration, Duration)>,
    /// The long round trips in a row, and the time of the first. Messages and bulk data are counted
    /// apart, because fair queueing delays only the bulk data.
    long: [(u32, Duration); 2],
    filler: Option<(Filler, Duration)>,
}

/// By address and TTL, because hosts behind one translated address may be at different distances.
#[derive(Debug, Default)]
pub(super) struct Paths(FxHashMap<(IpAddr, u8), Path>);

impl Paths {
    pub(super) fn to(&mut self, host: IpAddr, hop_limit: u8) -> &mut Path {
        if self.0.len() >= MOST_PATHS {
            self.0.clear();
        }
        self.0.entry((host, hop_limit)).or_default()
    }
}

fn is_fresh(measured_at: Duration, rtt: Duration, now: Duration) -> bool {
    now.saturating_sub(measured_at) <= 2 * rtt + FRESH_FOR
}

impl Path {
    pub(super) fn rtt_at(&self, now: Duration) -> Option<Duration> {
        self.exact.filter(|&(rtt, at)| is_fresh(at, rtt, now)).map(|(rtt, _)| rtt)
    }

    /// `rtt` is the best estimate within the sample's bounds, and `lowest` the lowest round trip of
    /// its connection. If a queue stands, returns when it began and the lowest round trip.
    pub(super) fn add(
        &mut self,
        sample: &Sample,
        rtt: Duration,
        lowest: Duration,
        now: Duration,
    ) -> Option<(Duration, Duration)> {
        let lowest = *self.lowest.insert(self.lowest.map_or(lowest, |known| known.min(lowest)));
        if sample.is_exact() {
            self.exact = Some((sample.at_most, now));
        }
        let (count, since) = &mut self.long[usize::from(sample.message.is_some())];
        let sending = sample.message.map(|(_, bytes)| PER_BYTE * bytes).unwrap_or_default();
        let long = lowest + QUEUE.max(lowest / 2) + sending;
        if rtt < long {
            // A late ACK that shows no queue does not show that there is none, either.
            *count = if sample.at_most < long {
                0
            } else {
                (*count).min(2 * STANDING.0).saturating_sub(1)
            };
            return None;
        }
        if *count == 0 {
            *since = now.saturating_sub(rtt);
        }
        *count = count.saturating_add(1);
        (*count >= STANDING.0 && now.saturating_sub(*since) >= STANDING.1)
            .then_some((*since, lowest))
    }

    /// The fastest of several transfers is kept.
    pub(super) fn is_filled_by(&mut self, filler: Filler, rtt: Duration, now: Duration) {
        let is_outrun = self.filler(rtt, now).is_some_and(|known| {
            known.from != filler.from && known.bytes_per_s > filler.bytes_per_s
        });
        if !is_outrun {
            self.filler = Some((filler, now));
        }
    }

    pub(super) fn filler(&self, rtt: Duration, now: Duration) -> Option<Filler> {
        self.filler.filter(|&(_, at)| is_fresh(at, rtt, now)).map(|(filler, _)| filler)
    }
}
