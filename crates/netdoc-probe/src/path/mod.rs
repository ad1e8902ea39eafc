//! Probes all hops toward a host side by side, round after round.

mod log;
mod names;
mod schedule;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use netdoc_core::evidence::path::{Hop, Path, Protocol};
use netdoc_linux::signals::Cancel;

use log::{Log, Sample};
use names::Names;
use schedule::{Extent, Flows};

use crate::clock::Clock;
use crate::egress::Egress;
use crate::hops::{Answer, Prober};
use crate::{Cause, Error, Failure, Probe, Source, Target};

/// Linux routers answer six probes at once and then one a second, so they answer all of these.
const QUICK_ROUNDS: (u64, Duration) = (10, Duration::from_millis(450));
/// At this pace Linux routers answer every probe, however long the run lasts.
pub const STEADY_INTERVAL: Duration = Duration::from_millis(1100);
/// The number of extra rounds after loss in the quick rounds: the minimum, and the maximum if the
/// loss continues.
const FURTHER_ROUNDS: (u64, u64) = (4, 16);
/// Extra probes to the destination in each round. They reveal low loss, and loss on single flows.
const EXTRA_DESTINATION_PROBES: u32 = 3;
const LONGEST_GAP: Duration = Duration::from_millis(25);
/// This ends before the kernel would send the SYN again.
const TCP_WAIT: Duration = Duration::from_millis(950);
const WAIT: Duration = Duration::from_secs(2);
/// The wait after the last round. It is longer on a path whose answers have been slow.
const SHORTEST_WAIT: Duration = Duration::from_millis(400);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// With `--watch`, probes older than this many rounds are forgotten.
const WATCHED_ROUNDS: u32 = 300;

pub struct Config {
    pub probe: Probe,
    pub source: Source,
    pub most_hops: u8,
    pub rounds: Option<u64>,
    pub interval: Option<Duration>,
    pub watches: bool,
    pub looks_up_names: bool,
}

pub struct Progress<'a> {
    /// The number of rounds that have begun.
    pub rounds: u64,
    /// The quick rounds showed loss, so more rounds follow.
    pub is_extended: bool,
    /// Works out the path so far.
    pub path: &'a dyn Fn() -> Path,
}

pub enum Notice<'a> {
    Progress(Progress<'a>),
    /// Sent only while watching. The counts restart from zero.
    RouteChange {
        ttl: u8,
        from: IpAddr,
        to: IpAddr,
    },
    /// This notice and the next are about the destination. They too are sent only while watching,
    /// and restart the counts.
    StopsAnswering {
        silence: Duration,
    },
    AnswersAgain {
        after: Duration,
    },
}

pub struct Trace {
    pub path: Path,
    /// Why no probe left this host.
    pub local_failure: Option<Failure>,
}

struct Run<'a, F> {
    config: &'a Config,
    cancel: &'a Cancel,
    tell: F,
    prober: Prober,
    clock: Clock,
    extent: Extent,
    flows: Flows,
    /// The TTL and sending time of each flow's unanswered probe.
    waiting: BTreeMap<usize, (u8, Duration)>,
    log: Log,
    names: Names,
    rounds: u64,
    longest_rtt: Duration,
    last_progress: Duration,
    /// When the last probe was sent that the destination answered.
    last_arrival: Option<Duration>,
    is_cut_off: bool,
    last_failure: Option<Failure>,
    egress: Egress,
}

pub fn run(
    target: &Target,
    config: &Config,
    cancel: &Cancel,
    tell: impl FnMut(Notice<'_>) -> io::Result<()>,
) -> Result<Trace, Error> {
    let to = target.at_port(0);
    let protocol = match config.probe {
        Probe::Echo => Protocol::Icmp,
        Probe::Udp(_) => Protocol::Udp,
        Probe::Tcp(_) => Protocol::Tcp,
    };
    let mut run = Run {
        config,
        cancel,
        tell,
        prober: Prober::open(to, config.probe, &config.source)?,
        egress: Egress::watch(&config.source, [to]),
        clock: Clock::start(),
        extent: Extent::new(config.most_hops),
        flows: Flows::default(),
        waiting: BTreeMap::new(),
        log: Log { destination: to.ip(), protocol, samples: VecDeque::new(), late_rejection: None },
        names: Names::default(),
        rounds: 0,
        longest_rtt: Duration::ZERO,
        last_progress: Duration::ZERO,
        last_arrival: None,
        is_cut_off: false,
        last_failure: None,
    };
    run.all_rounds()?;
    if protocol != Protocol::Icmp && !config.watches && !cancel.is_requested() {
        run.follow_lossy_flows()?;
    }
    let path = run.path();
    let mut local_failure = None;
    if path.hops.iter().all(Hop::is_silent) {
        let better = run.egress.explain(
            (to, config.probe),
            run.last_failure.as_ref(),
            (Duration::ZERO, run.clock.now()),
        );
        local_failure = better.or(run.last_failure);
    }
    Ok(Trace { path, local_failure })
}

impl<F: FnMut(Notice<'_>) -> io::Result<()>> Run<'_, F> {
    fn path(&self) -> Path {
        path_of(&self.log, &self.extent, &self.names)
    }

    fn all_rounds(&mut self) -> Result<(), Error> {
        let Config { rounds, interval, watches, .. } = *self.config;
        let count = rounds.unwrap_or(if watches { u64::MAX } else { QUICK_ROUNDS.0 });
        let is_quick = count <= QUICK_ROUNDS.0 && !watches;
        let pace = interval.unwrap_or(if is_quick { QUICK_ROUNDS.1 } else { STEADY_INTERVAL });
        self.some_rounds(count, pace, !is_quick && interval.is_none())?;
        if rounds.is_some() || watches {
            return Ok(());
        }
        let lost = |run: &Self| {
            run.path().destination().map(|hop| (hop.probes.lost, hop.usable_probes().lost))
        };
        if lost(self).is_some_and(|(lost, _)| lost > 0) {
            self.pause()?;
            self.some_rounds(FURTHER_ROUNDS.0, STEADY_INTERVAL, false)?;
        }
        if lost(self).is_some_and(|(_, really_lost)| really_lost > 0) {
            self.pause()?;
            self.some_rounds(FURTHER_ROUNDS.1 - FURTHER_ROUNDS.0, STEADY_INTERVAL, true)?;
        }
        Ok(())
    }

    /// Waits until the routers' rate limits allow answers again.
    fn pause(&mut self) -> Result<(), Error> {
        let last_sent = self.log.samples.iter().map(|sample| sample.sent).max().unwrap_or_default();
        self.listen_until(last_sent + STEADY_INTERVAL, |_| false)
    }

    /// A destination that limits its answers gets no more probes than a router, unless `is_thorough`.
    fn some_rounds(
        &mut self,
        count: u64,
        interval: Duration,
        is_thorough: bool,
    ) -> Result<(), Error> {
        let mut start = self.clock.now();
        let is_limited = matches!(self.config.probe, Probe::Udp(_));
        let more = if is_limited && (!is_thorough || self.config.watches) {
            0
        } else {
            EXTRA_DESTINATION_PROBES
        };
        for _ in 0..count {
            self.listen_until(start, |_| false)?;
            let is_refused =
                self.last_failure.as_ref().is_some_and(|failure| failure.cause != Cause::Other)
                    && self.waiting.is_empty()
                    && self.log.samples.iter().all(|sample| sample.reply.is_none());
            if self.cancel.is_requested() || is_refused && !self.config.watches {
                break;
            }
            self.one_round(start, interval, more)?;
            // After a stall, the missed rounds are not sent in a burst.
            start = (start + interval).max(self.clock.now());
        }
        self.await_answers()
    }

    /// Flows that lose their probes are often busy waiting, so the rounds may have missed their routers.
    fn follow_lossy_flows(&mut self) -> Result<(), Error> {
        let path = self.path();
        let is_lossy = |flow: &usize| path.flows[*flow].to_destination.lost_share() > Some(0.5);
        let lossy: Vec<usize> = (0..path.flows.len()).filter(is_lossy).collect();
        for (index, hop) in path.hops.iter().enumerate().filter(|(_, hop)| !hop.is_silent()) {
            let unknown: Vec<usize> = lossy
                .iter()
                .copied()
                .filter(|flow| path.flows[*flow].route[index].is_none())
                .collect();
            let ended_before = self.log.samples.len();
            unknown.iter().try_for_each(|flow| self.send(*flow, hop.ttl))?;
            self.await_answers()?;
            let is_unanswered =
                self.log.samples.iter().skip(ended_before).all(|sample| sample.reply.is_none());
            if unknown.len() == lossy.len() && is_unanswered || self.cancel.is_requested() {
                break;
            }
        }
        Ok(())
    }

    fn await_answers(&mut self) -> Result<(), Error> {
        let last_wait = SHORTEST_WAIT.max(3 * self.longest_rtt);
        let is_over = |run: &Self| run.waiting.is_empty();
        self.listen_until(
            self.clock.now() + if self.longest_rtt.is_zero() { WAIT } else { last_wait },
            is_over,
        )?;
        // After a signal, a probe that is under way counts as neither sent nor lost.
        if !self.cancel.is_requested() {
            self.give_up(Duration::ZERO);
        }
        Ok(())
    }

    fn one_round(&mut self, start: Duration, interval: Duration, more: u32) -> Result<(), Error> {
        let round = self.rounds;
        self.rounds += 1;
        let gap =
            LONGEST_GAP.min(interval / (u32::from(self.extent.last_to_probe(round)) + more + 1));
        // The order changes, so that a fault which drops every nth packet does not always hit one hop.
        let mut order = fastrand::Rng::with_seed(round);
        let (mut next_ttl, mut more) = (1, if self.extent.is_reached() { more } else { 0 });
        for step in 1_u32.. {
            let last = self.extent.last_to_probe(round);
            let hops_left = u32::from((last + 1).saturating_sub(next_ttl));
            if hops_left + more == 0 || self.cancel.is_requested() {
                break;
            }
            let ttl = if order.u32(..hops_left + more) < more {
                more -= 1;
                last
            } else {
                next_ttl += 1;
                next_ttl - 1
            };
            let waiting = &self.waiting;
            if let Some(flow) = self.flows.choose(ttl, |flow| !waiting.contains_key(&flow)) {
                self.send(flow, ttl)?;
            }
            self.listen_until(start + gap * step, |_| false)?;
        }
        if self.config.watches {
            let oldest = start.saturating_sub(interval.saturating_mul(WATCHED_ROUNDS));
            self.log.samples.retain(|sample| sample.sent >= oldest);
            self.watch_for_outage(interval)?;
        }
        Ok(())
    }

    fn send(&mut self, flow: usize, ttl: u8) -> Result<(), Error> {
        let sent = self.clock.now();
        match self.prober.send(flow, ttl)? {
            Ok(()) => _ = self.waiting.insert(flow, (ttl, sent)),
            Err(failure) => {
                self.last_failure = Some(failure);
                self.log.samples.push_back(Sample { flow, ttl, sent, reply: None });
            }
        }
        Ok(())
    }

    /// A flow cannot be reused while it waits for an answer. So for UDP and TCP, whose flows are
    /// compared, a short interval shortens the wait.
    fn longest_wait(&self) -> Duration {
        let interval = self.config.interval.unwrap_or(STEADY_INTERVAL);
        let enough = (SHORTEST_WAIT / 2).max(2 * interval).max(10 * self.longest_rtt);
        let enough = if self.extent.is_reached() { enough } else { WAIT };
        match self.log.protocol {
            Protocol::Icmp => WAIT,
            Protocol::Udp => WAIT.min(enough),
            Protocol::Tcp => TCP_WAIT.min(enough),
        }
    }

    /// Checks for answers at least once, even if `until` has passed.
    fn listen_until(
        &mut self,
        until: Duration,
        is_enough: impl Fn(&Self) -> bool,
    ) -> Result<(), Error> {
        while !self.cancel.is_requested() && !is_enough(self) {
            for reply in self
                .prober
                .receive(until.saturating_sub(self.clock.now()).min(PROGRESS_INTERVAL / 4))?
            {
                self.take(reply.flow, reply.answer, reply.rtt)?;
            }
            let late = self
                .prober
                .late_rejection
                .take()
                .filter(|late| !self.egress.is_ours(self.log.sender(late)));
            self.log.late_rejection = late.or(self.log.late_rejection.take());
            self.give_up(self.longest_wait());
            if self.clock.now() >= self.last_progress + PROGRESS_INTERVAL {
                let path = || path_of(&self.log, &self.extent, &self.names);
                let is_extended = self.config.rounds.is_none()
                    && !self.config.watches
                    && self.rounds > QUICK_ROUNDS.0;
                (self.tell)(Notice::Progress(Progress {
                    rounds: self.rounds,
                    is_extended,
                    path: &path,
                }))?;
                self.last_progress = self.clock.now();
            }
            if self.clock.now() >= until {
                break;
            }
        }
        Ok(())
    }

    fn take(&mut self, flow: usize, answer: Answer, rtt: Duration) -> Result<(), Error> {
        let Some((ttl, sent)) = self.waiting.remove(&flow) else { return Ok(()) };
        let sender = self.log.sender(&answer);
        if let Answer::Rejected(_, error) = &answer
            && self.egress.is_ours(sender)
        {
            let failure = Failure::local(
                Cause::Unreachable,
                format!("this host itself answers with ICMP '{}'", error.words),
            );
            self.last_failure = Some(Failure { reported_by: Some(sender), ..failure });
            self.log.samples.push_back(Sample { flow, ttl, sent, reply: None });
            return Ok(());
        }
        let is_rejection = matches!(answer, Answer::Rejected(..));
        if matches!(answer, Answer::Destination { .. }) {
            let since = self.last_arrival.replace(sent).unwrap_or_default();
            if std::mem::take(&mut self.is_cut_off) {
                (self.tell)(Notice::AnswersAgain { after: sent.saturating_sub(since) })?;
                self.begin_again();
            }
        }
        let may_switch_paths = self.log.protocol == Protocol::Tcp;
        let is_watched = self.config.watches && !is_rejection;
        if let Some((from, to)) =
            is_watched.then(|| self.flows.note(ttl, flow, sender, may_switch_paths)).flatten()
        {
            (self.tell)(Notice::RouteChange { ttl, from, to })?;
            self.begin_again();
        }
        if self.config.looks_up_names {
            self.names.look_up(sender);
        }
        self.longest_rtt = self.longest_rtt.max(rtt);
        self.extent.note(ttl, &answer);
        self.log.samples.push_back(Sample { flow, ttl, sent, reply: Some((answer, rtt)) });
        Ok(())
    }

    /// Restarts the counts, since the old ones would hide what happens from now on.
    fn begin_again(&mut self) {
        (self.extent, self.flows) = (Extent::new(self.config.most_hops), Flows::default());
        for flow in std::mem::take(&mut self.waiting).into_keys() {
            self.prober.give_up(flow);
        }
        (self.log.samples, self.log.late_rejection) = (VecDeque::new(), None);
    }

    fn watch_for_outage(&mut self, interval: Duration) -> Result<(), Error> {
        let silence = self.clock.now().saturating_sub(self.last_arrival.unwrap_or_default());
        if !self.is_cut_off && silence > interval.saturating_mul(4).max(WAIT + self.longest_rtt) {
            self.is_cut_off = true;
            if self.last_arrival.is_some() {
                (self.tell)(Notice::StopsAnswering { silence })?;
                self.begin_again();
            }
        }
        Ok(())
    }

    /// Counts every probe that has waited this long as lost.
    fn give_up(&mut self, longest: Duration) {
        let now = self.clock.now();
        for (flow, (ttl, sent)) in
            self.waiting.extract_if(.., |_, (_, sent)| *sent + longest <= now)
        {
            self.prober.give_up(flow);
            self.log.samples.push_back(Sample { flow, ttl, sent, reply: None });
        }
    }
}

fn path_of(log: &Log, extent: &Extent, names: &Names) -> Path {
    let mut path = log.path(extent);
    names.add_to(&mut path);
    path
}
