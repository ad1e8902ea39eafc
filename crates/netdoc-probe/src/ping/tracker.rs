//! The schedule and the state of each probe. It uses no socket and no clock, and is told the time.
//!
//! Probes are numbered from 1 across all targets, which take turns. Only the latest are remembered,
//! so memory does not grow however long it runs.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;

use super::{Config, Event, Outcome};
use crate::Failure;
use crate::clock::Arrival;

/// As many as the sequence number on the wire can tell apart.
const MOST_TRACKED: usize = 1 << 16;
/// After a longer stall (a suspended process) the missed probes are not sent in one burst.
const LONGEST_CATCH_UP: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ProbeState {
    Pending,
    Answered,
    TimedOut,
    Failed,
}

#[derive(Debug, Clone, Copy)]
struct Probe {
    sent: Duration,
    sent_at: Timestamp,
    state: ProbeState,
}

pub(super) struct Tracker {
    config: Config,
    targets: usize,
    probes: VecDeque<Probe>,
    /// The number of the first of `probes`.
    oldest: u64,
    /// No probe before this number is pending.
    unexpired: u64,
    /// Probes that timed out and may yet be answered.
    awaited: u64,
    /// How far stalls have pushed the schedule back.
    slip: Duration,
    /// Nothing is sent before this.
    held_until: Duration,
    was_held: bool,
    latest_reply: Duration,
    largest_rtt: Duration,
    /// When to give up on the probes in flight, once a signal has come.
    interrupted: Option<Duration>,
    events: Vec<Event>,
}

impl Tracker {
    pub(super) fn new(targets: usize, config: Config) -> Self {
        Self {
            config,
            targets,
            probes: VecDeque::new(),
            oldest: 1,
            unexpired: 1,
            awaited: 0,
            slip: Duration::ZERO,
            held_until: Duration::ZERO,
            was_held: false,
            latest_reply: Duration::ZERO,
            largest_rtt: Duration::ZERO,
            interrupted: None,
            events: Vec::new(),
        }
    }

    pub(super) fn next_number(&self) -> u64 {
        self.oldest + self.probes.len() as u64
    }

    #[expect(clippy::cast_possible_truncation, reason = "less than the number of targets")]
    pub(super) fn target_of(&self, number: u64) -> usize {
        ((number - 1) % self.targets as u64) as usize
    }

    fn seq_of(&self, number: u64) -> u64 {
        (number - 1) / self.targets as u64 + 1
    }

    fn probe(&mut self, number: u64) -> Option<&mut Probe> {
        self.probes.get_mut(usize::try_from(number.checked_sub(self.oldest)?).ok()?)
    }

    /// Whether the latest probe is still unanswered. A flood sends the next one as soon as it is
    /// answered.
    pub(super) fn awaits_latest(&self) -> bool {
        self.probes.back().is_some_and(|probe| probe.state == ProbeState::Pending)
    }

    /// Each time is worked out from the start, so delays do not add up. Targets share the interval.
    fn scheduled(&self) -> Duration {
        let rounds = (self.next_number() - 1) as f64 / self.targets as f64;
        self.config.interval.mul_f64(rounds) + self.slip
    }

    fn next_send(&self) -> Option<Duration> {
        let number = self.next_number();

        let time = match (self.config.flood, self.probes.back()) {
            (true, Some(latest)) if latest.state == ProbeState::Answered => {
                self.latest_reply.max(latest.sent)
            }
            (true, Some(latest)) => latest.sent + self.config.interval,
            _ => self.scheduled(),
        };
        // A probe is not forgotten before its timeout, however fast they go.
        let oldest = self.probes.front().filter(|oldest| {
            self.probes.len() == MOST_TRACKED && oldest.state == ProbeState::Pending
        });
        let time = time.max(oldest.map_or(self.held_until, |oldest| {
            self.held_until.max(oldest.sent + self.config.timeout)
        }));
        let more = self.interrupted.is_none()
            && self.config.count.is_none_or(|count| self.seq_of(number) <= count)
            && self.config.deadline.is_none_or(|deadline| time < deadline);
        more.then_some(time)
    }

    /// The target of the next probe, if its time has come.
    pub(super) fn due(&mut self, now: Duration) -> Option<usize> {
        let behind = now.checked_sub(self.next_send()?)?;
        if behind > LONGEST_CATCH_UP.max(self.config.interval)
            || self.config.interval.is_zero()
            || std::mem::take(&mut self.was_held)
        {
            self.slip += now.saturating_sub(self.scheduled());
        }
        self.next_send().map(|_| self.target_of(self.next_number()))
    }

    /// Holds the next probe back until then, or until a reply comes. The schedule does not catch up afterwards.
    pub(super) fn hold(&mut self, until: Duration) {
        self.held_until = until;
        self.was_held = true;
    }

    pub(super) fn sent(&mut self, sent_at: Timestamp, now: Duration) {
        if self.probes.len() == MOST_TRACKED {
            self.time_out(self.oldest);
            self.awaited -= u64::from(
                self.probes.pop_front().is_some_and(|probe| probe.state == ProbeState::TimedOut),
            );
            self.oldest += 1;
            self.unexpired = self.unexpired.max(self.oldest);
        }

        self.probes.push_back(Probe { sent: now, sent_at, state: ProbeState::Pending });
    }

    /// The probe that a packet refers to, by the 16 bits in its header and, if it has them, all 64.
    pub(super) fn find(&self, sequence: u16, whole: Option<u64>) -> Option<u64> {
        let latest = self.next_number() - 1;
        let number =
            latest.checked_sub(latest.wrapping_sub(sequence.into()) % MOST_TRACKED as u64)?;
        (number >= self.oldest && whole.is_none_or(|whole| whole == number)).then_some(number)
    }

    pub(super) fn replied(&mut self, number: u64, arrival: Arrival, ttl: Option<u8>) {
        let Some(rtt) = self.probe(number).map(|probe| arrival.since(probe.sent)) else { return };
        if rtt > self.config.timeout {
            self.time_out(number);
        }
        let Some(before) = self
            .probe(number)
            .map(|probe| std::mem::replace(&mut probe.state, ProbeState::Answered))
        else {
            return;
        };
        let outcome = match before {
            ProbeState::Answered => return self.emit(number, Outcome::Duplicate { rtt }),
            ProbeState::Pending => Outcome::Reply { rtt, ttl },
            ProbeState::TimedOut | ProbeState::Failed => Outcome::Late { rtt },
        };
        (self.latest_reply, self.held_until) = (arrival.read, Duration::ZERO);
        self.awaited -= u64::from(before == ProbeState::TimedOut);
        self.largest_rtt = self.largest_rtt.max(rtt);
        self.emit(number, outcome);
    }

    /// For a probe whose round trip the kernel has measured.
    pub(super) fn replied_after(&mut self, number: u64, rtt: Duration) {
        if let Some(read) = self.probe(number).map(|probe| probe.sent + rtt) {
            self.replied(number, Arrival { read, waited: Duration::ZERO }, None);
        }
    }

    pub(super) fn failed(&mut self, number: u64, failure: Failure) {
        let Some(probe) = self
            .probe(number)
            .filter(|probe| matches!(probe.state, ProbeState::Pending | ProbeState::TimedOut))
        else {
            return;
        };
        if std::mem::replace(&mut probe.state, ProbeState::Failed) == ProbeState::Pending {
            self.emit(number, Outcome::Failed(failure));
        } else {
            self.awaited -= 1;
            self.emit(number, Outcome::FailedLate(failure));
        }
    }

    fn time_out(&mut self, number: u64) {
        if let Some(probe) = self.probe(number).filter(|probe| probe.state == ProbeState::Pending) {
            probe.state = ProbeState::TimedOut;
            self.awaited += 1;
            self.emit(number, Outcome::Timeout);
        }
    }

    fn emit(&mut self, number: u64, outcome: Outcome) {
        let (target, seq) = (self.target_of(number), self.seq_of(number));
        if let Some(&mut Probe { sent, sent_at, .. }) = self.probe(number) {
            self.events.push(Event { target, seq, sent, sent_at, outcome, waited_for_link: false });
        }
    }

    /// When the oldest pending probe times out.
    fn next_timeout(&mut self) -> Option<Duration> {
        while self.probe(self.unexpired)?.state != ProbeState::Pending {
            self.unexpired += 1;
        }
        let timeout = self.probe(self.unexpired)?.sent + self.config.timeout;
        Some(self.interrupted.map_or(timeout, |end| end.min(timeout)))
    }

    /// Whether any probe timed out.
    pub(super) fn expire(&mut self, now: Duration) -> bool {
        let before = self.events.len();
        while self.next_timeout().is_some_and(|timeout| timeout <= now) {
            self.time_out(self.unexpired);
        }
        self.events.len() > before
    }

    /// Waits briefly for replies that are on their way, so that Ctrl-C does not show up as loss.
    pub(super) fn interrupt(&mut self, now: Duration) {
        let grace = if self.interrupted.is_some() { Duration::ZERO } else { self.largest_rtt * 2 };
        self.interrupted = Some(now + grace.min(self.config.timeout));
    }

    /// When there is next something to do; none when the run is over.
    pub(super) fn next_wake(&mut self, now: Duration) -> Option<Duration> {
        let scheduled = self.next_timeout().into_iter().chain(self.next_send()).min();
        scheduled.or_else(|| {
            let last_sent = self.probes.back()?.sent;
            let late_replies = match self.largest_rtt {
                Duration::ZERO => (last_sent + self.config.first_reply_timeout)
                    .min(self.config.deadline.unwrap_or(Duration::MAX)),
                rtt => last_sent + rtt * 2,
            };
            let end = self.interrupted.map_or(late_replies, |end| end.min(late_replies));
            (self.awaited > 0 && now < end).then_some(end)
        })
    }

    pub(super) fn take_events(&mut self) -> impl Iterator<Item = Event> + '_ {
        self.events.drain(..)
    }
}

#[cfg(test)]
mod tests;
