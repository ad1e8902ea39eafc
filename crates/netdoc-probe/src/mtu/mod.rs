//! Measures the largest packet that really arrives, with echo requests that must not be fragmented.

mod search;

use std::net::SocketAddr;
use std::time::Duration;

use netdoc_linux::sockopts::MtuDiscovery;

pub use search::{Limit, Report};

use crate::clock::Clock;
use crate::echo::Echo;
use crate::egress::{Egress, Probe};
use crate::{Cause, Error, Failure, Sending, Source, Target, failure, wait};
use search::Search;

/// A packet of this size fits every link.
const SMALL_PROBE_BYTES: u32 = 68;
const LARGEST_IP_PACKET: u32 = 65_535;
/// After a small packet's reply, the large packet's reply is awaited for at least this long.
const LEAST_GRACE: Duration = Duration::from_millis(15);
const LEAST_WAIT: Duration = Duration::from_millis(60);
/// Long enough for a rate limit on ICMP to let a full-size packet through again.
const RATE_LIMIT_DELAY: Duration = Duration::from_millis(1200);
const MOST_TRIALS: u32 = 2000;

#[derive(Debug, Clone, PartialEq)]
pub struct Measurement {
    /// The interface toward the target, and its MTU.
    pub interface: Option<(String, u32)>,
    /// The kernel's MTU for the route, if that is below the interface's.
    pub route_mtu: Option<u32>,
    pub probes: usize,
    /// The path's MTU and what sets it, or why even small packets get no reply.
    pub outcome: Result<(u32, Limit), Failure>,
}

struct Prober {
    to: SocketAddr,
    echo: Echo,
    clock: Clock,
    search: Search,
    /// The size and sending time of each probe, by its number.
    sent: Vec<(u32, Duration)>,
    /// How many small packets the last trial had.
    controls: u32,
    largest_rtt: Option<Duration>,
    last_reply: Duration,
    last_failure: Option<Failure>,
}

/// Gives up once not even small packets have been answered for `timeout`.
pub async fn measure(
    target: &Target,
    source: &Source,
    timeout: Duration,
    mut progress: impl FnMut(u32),
) -> Result<Measurement, Error> {
    let to = target.at_port(0);
    let sending =
        Sending { source: source.clone(), ttl: None, mtu_discovery: Some(MtuDiscovery::Probe) };
    let mut egress = Egress::watch(source, [to]);
    let mtus = egress
        .mtus(to, Duration::ZERO)
        .map(|(link, of_route)| ((link.name.clone(), link.mtu), of_route));
    let (interface, route_mtu) = mtus.unzip();
    let largest_size =
        interface.as_ref().map_or(LARGEST_IP_PACKET, |(_, mtu)| LARGEST_IP_PACKET.min(*mtu));
    let mut prober = Prober {
        to,
        echo: Echo::open(std::slice::from_ref(target), &sending)?,
        clock: Clock::start(),
        search: Search::new(SMALL_PROBE_BYTES, largest_size),
        sent: Vec::new(),
        controls: 0,
        largest_rtt: None,
        last_reply: Duration::ZERO,
        last_failure: None,
    };
    let (mut outcome, mut silent_trials, mut is_policed) = (None, 0, false);
    for _ in 0..MOST_TRIALS {
        let (now, is_reachable) = (prober.clock.now(), prober.largest_rtt.is_some());
        if now > prober.last_reply + timeout || !is_reachable && prober.last_failure.is_some() {
            break;
        }
        match prober.search.next() {
            // A byte rate limit also drops large packets first. Unlike a black hole, it lets them
            // through after a pause.
            Err(limit @ Limit::Blackhole { .. }) if !is_policed => {
                let edge = prober.search.largest_arrived;
                prober.wait_for_rate_limit().await;
                prober.trial(Some(edge + 1), 0).await?;
                is_policed = prober.search.largest_arrived > edge;
                if !is_policed {
                    outcome = Some((edge, limit));
                    break;
                }
                prober.search.forget_misses();
            }
            Err(limit) if is_reachable => {
                outcome = Some((prober.search.largest_arrived, limit));
                break;
            }
            next => {
                if is_reachable && now > Duration::from_secs(1) {
                    progress(prober.search.largest_arrived);
                }
                if is_policed {
                    prober.wait_for_rate_limit().await;
                }
                let size = next.ok().filter(|_| is_reachable);
                silent_trials =
                    if prober.trial(size, silent_trials).await? { 0 } else { silent_trials + 1 };
            }
        }
    }
    let outcome = outcome.ok_or_else(|| {
        let silence = if prober.largest_rtt.is_some() {
            "the target stopped answering"
        } else {
            "the target does not answer even small pings"
        };
        let better = egress.explain(
            (to, Probe::Echo),
            prober.last_failure.as_ref(),
            (prober.last_reply, prober.clock.now()),
        );
        better.or(prober.last_failure.take()).unwrap_or(Failure::local(Cause::Timeout, silence))
    });
    Ok(Measurement {
        interface,
        route_mtu: route_mtu.flatten(),
        probes: prober.sent.len(),
        outcome,
    })
}

/// The IP and ICMP headers that come before a ping's payload.
pub fn overhead(ipv6: bool) -> u32 {
    if ipv6 { 48 } else { 28 }
}

impl Prober {
    async fn wait_for_rate_limit(&mut self) {
        tokio::time::sleep(RATE_LIMIT_DELAY).await;
        self.last_reply += RATE_LIMIT_DELAY;
    }

    fn send(&mut self, size: u32) {
        let payload = size - overhead(self.to.is_ipv6());
        self.echo.prepare(self.to, self.sent.len() as u64, payload as usize);
        self.sent.push((size, self.clock.now()));
        match self.echo.send(self.to) {
            Err(failure)
                if size > SMALL_PROBE_BYTES
                    && matches!(failure.cause, Cause::TooBig | Cause::LocalFirewall) =>
            {
                self.search.reported(size, Report { mtu: None, by: None })
            }
            Err(failure) if size == SMALL_PROBE_BYTES => self.last_failure = Some(failure),
            _ => {}
        }
    }

    /// Sends one size with small packets behind it. False if nothing at all came back.
    async fn trial(&mut self, size: Option<u32>, silent_before: u32) -> Result<bool, Error> {
        let first = self.sent.len();
        if let Some(size) = size {
            self.send(size);
        }
        // The number of small packets cycles through 1, 2 and 3, so that a loss of every nth packet
        // cannot always hit the large one.
        // With a random number, it could do so by chance.
        self.controls = self.controls % 3 + 1;
        let controls = self.controls;
        (0..controls).for_each(|_| self.send(SMALL_PROBE_BYTES));
        let wait = self.largest_rtt.map_or(LEAST_WAIT * 4, |rtt| LEAST_WAIT.max(rtt * 3));
        let mut end = self.clock.now() + wait * (1 + silent_before.min(4));
        let mut answered = 0;
        let is_decided = loop {
            while let Some(answer) = self.echo.receive()? {
                let number = usize::from(answer.sequence);
                let Some(&(probed, sent)) =
                    self.sent.get(number).filter(|_| answer.is_about(self.to.ip()))
                else {
                    continue;
                };
                match answer.error.map(|error| (error, failure::of_queued(&error))) {
                    None => {
                        let rtt = self.clock.arrival(answer.stamped).since(sent);
                        (self.last_reply, self.largest_rtt) =
                            (self.clock.now(), self.largest_rtt.max(Some(rtt)));
                        self.search.arrived(probed);
                        if probed == SMALL_PROBE_BYTES && number >= first {
                            answered += 1;
                            end = end.min(self.last_reply + LEAST_GRACE.max(rtt / 2));
                        }
                    }
                    Some((error, Some(failure))) if failure.cause == Cause::TooBig => {
                        self.search
                            .reported(probed, Report { mtu: Some(error.info), by: error.reporter });
                    }
                    Some((error, Some(failure)))
                        if probed > SMALL_PROBE_BYTES
                            && matches!(failure.cause, Cause::Prohibited | Cause::Refused) =>
                    {
                        self.search.reported(probed, Report { mtu: None, by: error.reporter });
                    }
                    Some((_, failure)) => self.last_failure = failure.or(self.last_failure.take()),
                }
            }
            let is_decided = size.is_some_and(|size| self.search.is_decided(size));
            if is_decided || self.clock.now() >= end {
                break is_decided;
            }
            tokio::select! { () = self.echo.readable() => {}, () = wait::until(self.clock.instant(end)) => {} }
        };
        if let Some(size) = size.filter(|_| !is_decided) {
            self.search.controls(controls, answered);
            if answered > 0 {
                self.search.missed(size);
            }
        }
        Ok(is_decided || answered > 0)
    }
}
