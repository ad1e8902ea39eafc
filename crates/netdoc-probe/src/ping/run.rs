//! The loop that joins the sockets to the tracker, and the tracker to each target's history.

use std::io;
use std::time::Duration;

use jiff::Timestamp;
use netdoc_linux::neighbours;
use netdoc_linux::signals::Cancel;

use super::overflow::Overflow;
use super::sweep::Throttle;
use super::tcp::Connects;
use super::tracker::Tracker;
use super::{Change, Config, History, Notice, Outcome, Summary};
use crate::clock::Clock;
use crate::echo::Echo;
use crate::egress::{Egress, Probe};
use crate::wait;
use crate::{Error, Target, failure};

/// Probes that may be sent in a row before replies and signals get a turn.
const BURST: usize = 64;
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How soon to look again when every socket for `--tcp` is in use.
const SOCKET_WAIT: Duration = Duration::from_millis(10);

enum Wire {
    Icmp(Echo),
    Tcp(Connects),
}

struct Ping<'a, F> {
    targets: &'a [Target],
    config: &'a Config,
    clock: Clock,
    wire: Wire,
    egress: Egress,
    throttle: Option<Throttle>,
    tracker: Tracker,
    overflow: Overflow,
    histories: Vec<History>,
    changes: Vec<Change>,
    tell: F,
}

/// Runs until the count or the deadline is reached, or a signal comes.
pub async fn run(
    targets: &[Target],
    config: &Config,
    cancel: &Cancel,
    mut tell: impl FnMut(Notice<'_>) -> io::Result<()>,
) -> Result<Vec<Summary>, Error> {
    if targets.is_empty() {
        return Ok(Vec::new());
    }
    let wire = match config.tcp_port {
        Some(port) => Wire::Tcp(Connects::new(port, &config.sending, config.timeout)?),
        None => Wire::Icmp(Echo::open(targets, &config.sending)?),
    };
    let egress =
        Egress::watch(&config.sending.source, targets.iter().map(|target| target.at_port(0)));
    let on_link = targets.iter().map(|target| egress.is_on_link(target.ip())).collect();
    let throttle = Throttle::new(on_link, neighbours::soft_limit());
    if let Some(throttle) = &throttle {
        tell(Notice::Throttled { addresses: throttle.addresses(), at_once: throttle.at_once })?;
    }
    let ping = Ping {
        targets,
        config,
        wire,
        egress,
        throttle,
        tracker: Tracker::new(targets.len(), config.clone()),
        histories: targets.iter().map(|_| History::new(config.count == Some(1))).collect(),
        overflow: Overflow::default(),
        changes: Vec::new(),
        tell,
        clock: Clock::start(),
    };
    ping.run(cancel).await
}

impl<F: FnMut(Notice<'_>) -> io::Result<()>> Ping<'_, F> {
    async fn run(mut self, cancel: &Cancel) -> Result<Vec<Summary>, Error> {
        let signals = wait::watch_signals(cancel)?;
        let mut next_review = LONGEST_PAUSE;
        loop {
            self.egress.refresh(self.clock.now());
            self.send_due()?;
            while self.receive()? {}
            let now = self.clock.now();
            let has_expired = self.tracker.expire(now);
            if let (Wire::Icmp(echo), true) = (&self.wire, has_expired || now >= next_review) {
                self.overflow.update(echo.overflowed(), now);
            }
            self.report(now)?;
            if now >= next_review {
                next_review = now + LONGEST_PAUSE;
                for target in 0..self.targets.len() {
                    self.histories[target].advance(now, &mut self.changes);
                    tell_changes(target, &mut self.changes, &mut self.tell)?;
                }
            }
            (self.tell)(Notice::Pause)?;
            let Some(wake) = self.tracker.next_wake(now) else { break };
            let next_event = async {
                match &mut self.wire {
                    Wire::Icmp(echo) => echo.readable().await,
                    Wire::Tcp(connects) => connects.readable().await,
                }
            };
            tokio::select! {
                biased;
                () = wait::cancelled(cancel, &signals) => self.tracker.interrupt(self.clock.now()),
                () = next_event => {}
                () = wait::until(self.clock.instant(wake.min(next_review))) => {}
            }
        }
        if let Wire::Icmp(echo) = &self.wire
            && let packets @ 1.. = echo.overflowed()
        {
            (self.tell)(Notice::Overflowed { packets })?;
        }
        let finish = |(target, history): (usize, History)| {
            let summary = history.finish(&mut self.changes);
            tell_changes(target, &mut self.changes, &mut self.tell)?;
            Ok(summary)
        };
        self.histories.into_iter().enumerate().map(finish).collect()
    }

    fn send_due(&mut self) -> Result<(), Error> {
        for _ in 0..BURST {
            if self.config.flood && self.tracker.awaits_latest() {
                self.receive()?;
            }
            let now = self.clock.now();
            let Some(target) = self.tracker.due(now) else { break };
            let admitted = match (&self.wire, &mut self.throttle) {
                (Wire::Tcp(connects), _) if connects.is_full() => Err(now + SOCKET_WAIT),
                (_, Some(throttle)) => throttle.admit(target, now),
                (_, None) => Ok(()),
            };
            if let Err(until) = admitted {
                self.tracker.hold(until);
                break;
            }
            let (to, number) = (self.targets[target].at_port(0), self.tracker.next_number());
            if let Wire::Icmp(echo) = &mut self.wire {
                echo.prepare(to, number, self.config.payload_bytes);
            }
            self.tracker.sent(Timestamp::now(), self.clock.now());
            let sent = match &mut self.wire {
                Wire::Icmp(echo) => echo.send(to),
                Wire::Tcp(connects) => connects.send(to, number)?,
            };
            if let Err(failure) = sent {
                self.tracker.failed(number, failure);
            }
        }
        Ok(())
    }

    /// Takes in one answer; false if there was none.
    fn receive(&mut self) -> Result<bool, Error> {
        match &mut self.wire {
            Wire::Icmp(echo) => {
                let Some(answer) = echo.receive()? else { return Ok(false) };
                let number = self.tracker.find(answer.sequence, answer.number).filter(|&number| {
                    answer.is_about(self.targets[self.tracker.target_of(number)].ip())
                });
                match (number, answer.error.as_ref().map(failure::of_queued)) {
                    (Some(number), None) => {
                        self.tracker.replied(number, self.clock.arrival(answer.stamped), answer.ttl)
                    }
                    (Some(number), Some(Some(failure))) => self.tracker.failed(number, failure),
                    _ => {}
                }
            }
            Wire::Tcp(connects) => match connects.receive() {
                None => return Ok(false),
                Some((number, Some(Ok(rtt)))) => self.tracker.replied_after(number, rtt),
                Some((number, Some(Err(failure)))) => self.tracker.failed(number, failure),
                Some((_, None)) => {}
            },
        }
        Ok(true)
    }

    fn report(&mut self, now: Duration) -> io::Result<()> {
        for mut event in self.tracker.take_events() {
            let (to, times) = (self.targets[event.target].at_port(0), (event.sent, now));
            let to = (to, self.config.tcp_port.map_or(Probe::Echo, Probe::Tcp));
            match &mut event.outcome {
                Outcome::Timeout if self.overflow.explains(event.sent) => {
                    event.outcome = Outcome::Unread
                }
                Outcome::Timeout => {
                    event.outcome = self
                        .egress
                        .explain(to, None, times)
                        .map_or(Outcome::Timeout, Outcome::Failed);
                }
                Outcome::Failed(failure) | Outcome::FailedLate(failure) => {
                    self.egress.refresh(now);
                    if let Some(better) = self.egress.explain(to, Some(failure), times) {
                        *failure = better;
                    }
                }
                _ => self.throttle.iter_mut().for_each(|throttle| throttle.answered(event.target)),
            }
            if let Outcome::Reply { rtt, .. } | Outcome::Late { rtt } = event.outcome {
                event.waited_for_link = self.egress.waited_for_link(to.0, rtt, times);
            }
            (self.tell)(Notice::Event(&event))?;
            self.histories[event.target].record(&event, now, &mut self.changes);
            tell_changes(event.target, &mut self.changes, &mut self.tell)?;
        }
        Ok(())
    }
}

fn tell_changes(
    target: usize,
    changes: &mut Vec<Change>,
    tell: &mut impl FnMut(Notice<'_>) -> io::Result<()>,
) -> io::Result<()> {
    changes.drain(..).try_for_each(|change| tell(Notice::Change { target, change: &change }))
}
