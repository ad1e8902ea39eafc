//! Decides when to probe each port, and when silence is final. It uses no socket and no clock.
//!
//! A host sends a burst of six ICMP errors to a peer and then one a second, so a closed port can be
//! silent. Silent ports are therefore probed again in rounds, each ending with a port that is known to
//! be closed. A port's silence counts only if the round's first error came for a later probe, which
//! proves that the host was free to send one.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

const ROUND: Duration = Duration::from_millis(1050);
const SPACING: Duration = Duration::from_micros(500);
/// While only one error arrives per round, probing more ports than this only adds traffic.
const LIMITED_ROUND_PORTS: usize = 16;
/// One round would be enough, but an error can be lost, and the rate limit can end in the middle of
/// a round.
const QUIET_ROUNDS: u8 = 3;
/// A host that sends no error for this many rounds has stopped sending them.
const MOST_SILENT_ROUNDS: u32 = 10;
/// A router gives up on an absent neighbour after three seconds.
pub const RESOLUTION_FAILS: Duration = Duration::from_millis(3300);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// `own` asks for netdoc's probe in place of the service's request.
    Send {
        port: usize,
        own: bool,
    },
    Wait(Duration),
    Done,
}

#[derive(Debug, Clone, Copy, Default)]
struct Port {
    settled: bool,
    /// Rounds in a row in which its silence counted.
    quiet: u8,
}

pub(super) struct Schedule {
    target: IpAddr,
    timeout: Duration,
    ports: Vec<Port>,
    settled: usize,
    /// A port that is known to cause an ICMP error, and the sender of that error.
    control: Option<(usize, IpAddr)>,
    rounds: u32,
    round: Vec<usize>,
    unsent: VecDeque<(usize, bool)>,
    next_send: Duration,
    /// When every port had had its first probe.
    all_probed: Option<Duration>,
    follow_up: Option<Duration>,
    /// The position in this round of the first probe that caused an error.
    first_error: Option<usize>,
    rounds_without_error: u32,
    pub(super) rate_limited: bool,
}

impl Schedule {
    pub(super) fn new(target: IpAddr, ports: usize, timeout: Duration) -> Self {
        // Three seconds is the usual timeout with nc, but a router's error comes just after that.
        let just_short = (Duration::from_secs(3)..RESOLUTION_FAILS).contains(&timeout);
        Self {
            target,
            timeout: if just_short { RESOLUTION_FAILS } else { timeout },
            ports: vec![Port::default(); ports],
            settled: 0,
            control: None,
            rounds: 1,
            round: (0..ports).collect(),
            unsent: (0..ports).map(|port| (port, false)).collect(),
            next_send: Duration::ZERO,
            all_probed: None,
            follow_up: None,
            first_error: None,
            rounds_without_error: 0,
            rate_limited: false,
        }
    }

    pub(super) fn settled(&self) -> usize {
        self.settled
    }

    /// A port has answered or failed; `reporter` is who sent the ICMP error, if there was one.
    pub(super) fn settle(&mut self, port: usize, reporter: Option<IpAddr>) {
        let is_news = !std::mem::replace(&mut self.ports[port].settled, true);
        self.settled += usize::from(is_news);
        let Some(reporter) = reporter else { return };
        self.rate_limited |= is_news && self.rounds > 1 && self.control.is_some();
        // Each reporter has its own limit, and the target's is the one that hides closed ports.
        if self.control.is_none_or(|(_, known)| known != self.target && reporter == self.target) {
            (self.control, self.first_error) = (Some((port, reporter)), None);
        }
        if self.control.is_some_and(|(_, known)| known == reporter) {
            let place = self.round.iter().position(|&member| member == port);
            self.first_error = self.first_error.into_iter().chain(place).min();
        }
    }

    pub(super) fn step(&mut self, now: Duration) -> Step {
        loop {
            if self.settled == self.ports.len() {
                return Step::Done;
            }
            if let Some(&(port, own)) = self.unsent.front() {
                let is_control = self.rounds > 1
                    && !own
                    && self.control.is_some_and(|(control, _)| control == port);
                if now < self.next_send {
                    return Step::Wait(self.next_send);
                }
                self.unsent.pop_front();
                if self.ports[port].settled && !is_control {
                    continue;
                }
                self.next_send = now + SPACING;
                return Step::Send { port, own };
            }
            let all_probed = *self.all_probed.get_or_insert_with(|| {
                self.follow_up = Some(now + (self.timeout / 3).min(ROUND / 3));
                now
            });
            if let Some(time) = self.follow_up {
                if now < time {
                    return Step::Wait(time);
                }
                self.follow_up = None;
                self.unsent = self.round.iter().map(|&port| (port, true)).collect();
                continue;
            }
            let deadline = all_probed + self.timeout;
            // The rounds vary in length. Otherwise a rate limit with the same period would end in
            // the middle of every round.
            let unevenness = Duration::from_millis(u64::from(self.rounds).pow(2) * 37 % 101);
            let round_end =
                if self.rounds == 1 { all_probed } else { self.next_send } + ROUND + unevenness;
            if now >= deadline && self.doubtful().next().is_none() {
                return Step::Done;
            }
            if now < round_end {
                return Step::Wait(if now < deadline {
                    round_end.min(deadline)
                } else {
                    round_end
                });
            }
            self.next_round(now >= deadline);
        }
    }

    /// The silent ports that may yet be closed ones behind the rate limit.
    fn doubtful(&self) -> impl Iterator<Item = usize> + '_ {
        let limit_is_known =
            self.control.is_some() && self.rounds_without_error < MOST_SILENT_ROUNDS;
        (0..self.ports.len()).filter(move |&port| {
            limit_is_known && !self.ports[port].settled && self.ports[port].quiet < QUIET_ROUNDS
        })
    }

    fn next_round(&mut self, past_deadline: bool) {
        let proven = self.first_error.take();
        self.rounds_without_error = if proven.is_some() || self.control.is_none() {
            0
        } else {
            self.rounds_without_error + 1
        };
        if let Some(proven) = proven {
            for (place, &port) in self.round.iter().enumerate() {
                let quiet = &mut self.ports[port].quiet;
                *quiet = if place < proven { quiet.saturating_add(1) } else { 0 };
            }
        }
        let was_cut_short = proven.is_none_or(|place| place + 1 < self.round.len());
        let most =
            if self.rate_limited && was_cut_short { LIMITED_ROUND_PORTS } else { usize::MAX };
        self.round = self.doubtful().take(most).collect();
        if self.round.is_empty() && !past_deadline {
            self.round = (0..self.ports.len()).filter(|&port| !self.ports[port].settled).collect();
        }
        let own: Vec<(usize, bool)> = self.round.iter().map(|&port| (port, true)).collect();
        self.round.extend(self.control.filter(|_| !own.is_empty()).map(|(control, _)| control));
        // The requests go first, so that the extra probes cannot use up the control's error.
        self.unsent = self.round.iter().map(|&port| (port, false)).chain(own).collect();
        self.rounds += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A host with a burst of errors and then one for each `limit`. Returns the closed ports found, and the time taken.
    fn scan(
        closed: &[bool],
        (burst, limit): (u32, Duration),
        timeout: Duration,
    ) -> (Vec<bool>, Duration) {
        let target = IpAddr::from([10, 0, 0, 1]);
        let mut schedule = Schedule::new(target, closed.len(), timeout);
        let (mut found, mut now, mut credit) =
            (vec![false; closed.len()], Duration::ZERO, limit * burst);
        loop {
            match schedule.step(now) {
                Step::Done => return (found, now),
                Step::Wait(until) => {
                    (now, credit) =
                        (until, (credit + until.checked_sub(now).unwrap()).min(limit * 6))
                }
                Step::Send { port, .. } if closed[port] && credit >= limit => {
                    (found[port], credit) = (true, credit.checked_sub(limit).unwrap());
                    schedule.settle(port, Some(target));
                }
                Step::Send { .. } => {}
            }
        }
    }

    #[test]
    fn every_closed_port_is_found_whatever_the_limit_and_the_mix() {
        for seed in 0..1000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let share = random.f64();
            let closed: Vec<bool> =
                (0..random.usize(1..60)).map(|_| random.f64() < share).collect();
            let limit = (random.u32(1..=6), Duration::from_millis(random.u64(100..5000)));
            assert_eq!(
                scan(&closed, limit, Duration::from_millis(random.u64(50..5000))).0,
                closed,
                "seed {seed}"
            );
        }
    }

    #[test]
    fn it_takes_no_longer_than_it_must() {
        let (linux, timeout) = ((6, Duration::from_secs(1)), Duration::from_secs(4));
        let seconds = |closed: &[bool], timeout| scan(closed, linux, timeout).1.as_secs_f64();
        assert!(seconds(&[true; 3], timeout) < 0.01);
        assert!(seconds(&[true; 12], timeout) < 7.0);
        assert!((4.0..4.1).contains(&seconds(&[false; 12], timeout)));
        assert!((0.2..0.3).contains(&seconds(&[false], timeout / 20)));
    }
}
