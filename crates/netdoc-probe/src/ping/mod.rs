//! Echo probes on a fixed schedule, with a record for every one.

mod icmp;
mod stats;
mod tracker;

use std::io;
use std::time::Duration;

use jiff::Timestamp;

pub use stats::{Rtts, Summary};

use crate::clock::Clock;
use crate::wait::{self, Interrupts};
use crate::{Error, Failure, Target};
use icmp::Echo;
use tracker::Tracker;

#[derive(Debug, Clone)]
pub struct Config {
    /// Probes for each target; none to go on until interrupted.
    pub count: Option<u64>,
    pub interval: Duration,
    /// For each probe. A reply after this is late, but not lost.
    pub timeout: Duration,
    /// When to stop sending.
    pub deadline: Option<Duration>,
    pub payload_bytes: usize,
    pub ttl: Option<u8>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Reply {
        rtt: Duration,
        ttl: Option<u8>,
    },
    Timeout,
    Failed(Failure),
    /// A reply to a probe that was reported as lost.
    Late {
        rtt: Duration,
    },
    Duplicate {
        rtt: Duration,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    /// An index into the targets.
    pub target: usize,
    /// From 1 for each target; it does not wrap.
    pub seq: u64,
    pub sent_at: Timestamp,
    pub outcome: Outcome,
}

/// Probes that may be sent in a row before replies and signals get a turn.
const BURST: usize = 32;

pub struct Ping<'a> {
    targets: &'a [Target],
    echo: Echo,
    tracker: Tracker,
    interrupts: Interrupts,
}

impl<'a> Ping<'a> {
    pub fn open(targets: &'a [Target], config: &Config) -> Result<Self, Error> {
        Ok(Self {
            targets,
            echo: Echo::open(targets, config)?,
            tracker: Tracker::new(targets.len(), config.clone()),
            interrupts: Interrupts::catch()?,
        })
    }

    /// Runs until the count or the deadline is reached, or a signal comes.
    pub async fn run(
        mut self,
        mut report: impl FnMut(&Event) -> io::Result<()>,
    ) -> Result<Vec<Summary>, Error> {
        let clock = Clock::start();
        loop {
            for _ in 0..BURST {
                let Some(target) = self.tracker.due(clock.now()) else { break };
                let number = self.tracker.next_number();
                self.echo.prepare(&self.targets[target], number);
                self.tracker.sent(Timestamp::now(), clock.now());
                if let Err(failure) = self.echo.send(&self.targets[target]) {
                    self.tracker.failed(number, failure);
                }
            }
            self.echo.drain(clock, self.targets, &mut self.tracker)?;
            self.tracker.expire(clock.now());
            self.tracker.take_events().try_for_each(|event| report(&event))?;
            let Some(wake) = self.tracker.next_wake(clock.now()) else { break };
            tokio::select! {
                biased;
                () = self.interrupts.next() => self.tracker.interrupt(clock.now()),
                () = self.echo.readable() => {}
                () = wait::until(clock.instant(wake)) => {}
            }
        }
        Ok(self.tracker.summaries())
    }
}
