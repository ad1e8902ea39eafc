//! Sends what the schedule asks for, and works out which port each answer belongs to.

use std::os::fd::AsFd;
use std::time::Duration;

use netdoc_core::util::units::show;
use netdoc_linux::Context;
use netdoc_linux::datagram::{self, Received};
use netdoc_linux::signals::Cancel;
use socket2::Socket;

use super::reply_source::{ReplySource, SourceCounts};
use super::schedule::{Schedule, Step};
use super::wire::{Kind, Message, preview};
use super::{Answer, Config, PortReport, Progress, Service};
use crate::clock::Clock;
use crate::egress::{Egress, Probe};
use crate::{Cause, Error, Failure, Target, failure};

/// Up to this many ports, each has its own socket, so that a reply from a different port can be
/// assigned to it.
const MOST_SOCKETS: usize = 64;

#[derive(Default)]
struct Port {
    /// When each request, and each of netdoc's probes, was sent.
    requests: Vec<Duration>,
    probes: Vec<Duration>,
    answer: Option<Answer>,
    sources: SourceCounts,
    /// The answer is a reply that a client would discard.
    is_answer_wrong: bool,
}

struct Scan<'a> {
    target: &'a Target,
    /// Sorted.
    numbers: &'a [u16],
    config: &'a Config,
    sockets: Vec<Socket>,
    session: u64,
    clock: Clock,
    schedule: Schedule,
    ports: Vec<Port>,
}

pub(super) fn run(
    target: &Target,
    numbers: &[u16],
    config: &Config,
    cancel: &Cancel,
    progress: &mut impl FnMut(Progress),
) -> Result<Vec<PortReport>, Error> {
    let host = target.at_port(0);
    let mut egress = Egress::watch(&config.source, [host]);
    let sockets = if config.source_port == 0 { numbers.len().min(MOST_SOCKETS) } else { 1 };
    let mut scan = Scan {
        target,
        numbers,
        config,
        sockets: (0..sockets).map(|_| config.open(host)).collect::<Result<_, _>>()?,
        session: fastrand::u64(..),
        clock: Clock::start(),
        schedule: Schedule::new(target.ip(), numbers.len(), config.timeout),
        ports: numbers.iter().map(|_| Port::default()).collect(),
    };
    if egress.is_ours(target.ip()) || target.ip().is_unspecified() {
        scan.settle_own_ports();
    }
    let mut buffer = vec![0; 1 << 16];
    while !cancel.is_requested() {
        match scan.schedule.step(scan.clock.now()) {
            Step::Done => break,
            Step::Send { port, own } => scan.send(port, own),
            Step::Wait(until) => {
                let longest = until.saturating_sub(scan.clock.now());
                if longest > Duration::from_millis(100)
                    && scan.clock.now() > Duration::from_millis(300)
                {
                    progress(Progress::Ports {
                        settled: scan.schedule.settled(),
                        rate_limited: scan.schedule.rate_limited,
                    });
                }
                cancel.wait(scan.sockets.iter().map(AsFd::as_fd), Some(longest));
                for socket in 0..scan.sockets.len() {
                    while let Some(received) = datagram::receive(&scan.sockets[socket], &mut buffer)
                        .doing("read from the UDP socket")?
                    {
                        scan.take(socket, &received, &buffer[..received.length.min(buffer.len())]);
                    }
                }
            }
        }
    }
    let (now, heard) = (scan.clock.now(), scan.schedule.settled() > 0);
    let report = |(port, &number): (Port, &u16)| {
        let first_sent = port.requests.iter().chain(&port.probes).min().copied().unwrap_or(now);
        let mut explain = |failure: Option<&Failure>| {
            egress.explain((host, Probe::Udp(number)), failure, (first_sent, now))
        };
        let probes = (port.requests.len() + port.probes.len()).try_into().unwrap_or(u32::MAX);
        let answer = match port.answer {
            Some(Answer::Failed { failure, rtt }) => {
                Answer::Failed { failure: explain(Some(&failure)).unwrap_or(failure), rtt }
            }
            Some(answer) => answer,
            None => match (!heard).then(|| explain(None)).flatten() {
                Some(failure) => Answer::Failed { failure, rtt: None },
                None => Answer::Silence { probes, waited: now.saturating_sub(first_sent) },
            },
        };
        PortReport {
            to: target.at_port(number),
            asked: config.service(number),
            answer,
            train: None,
            // A scan also sends probes that the service does not understand, so those do not count.
            other_source: port.sources.other(probes.min(port.sources.replies())),
        }
    };
    Ok(scan.ports.into_iter().zip(numbers).map(report).collect())
}

impl Scan<'_> {
    /// A probe to one of our own sockets would come back like an echo. That we could bind the port shows it closed.
    fn settle_own_ports(&mut self) {
        for local in self.sockets.iter().filter_map(|socket| socket.local_addr().ok()?.as_socket())
        {
            let is_reached = local.ip().is_unspecified() || local.ip() == self.target.ip();
            if let (true, Ok(index)) = (is_reached, self.numbers.binary_search(&local.port())) {
                let failure = Failure {
                    reported_by: Some(self.target.ip()),
                    ..Failure::local(
                        Cause::Refused,
                        "no program uses this port: netdoc was able to bind it",
                    )
                };
                self.ports[index].answer = Some(Answer::Failed { failure, rtt: None });
                self.schedule.settle(index, None);
            }
        }
    }

    fn send(&mut self, index: usize, own: bool) {
        let (number, port) = (self.numbers[index], &mut self.ports[index]);
        let count = |sent: &[Duration]| u32::try_from(sent.len()).unwrap_or(u32::MAX);
        let (bytes, sent) = match (self.config.request(number, count(&port.requests)), own) {
            (Some(request), false) => (request, &mut port.requests),
            (None, true) => return,
            _ => {
                let session = self.session.wrapping_add(number.into());
                let probe = Message::asking(Kind::Probe, session, count(&port.probes));
                (probe.encode(self.config.probe_bytes), &mut port.probes)
            }
        };
        sent.push(self.clock.now());
        if let Err(errno) = datagram::send(
            &self.sockets[index % self.sockets.len()],
            &bytes,
            self.target.at_port(number),
        ) {
            let failure = failure::of_send(errno);
            // A full queue says nothing about the port, and the next round tries again.
            if failure.cause != Cause::Other {
                port.answer.get_or_insert(Answer::Failed { failure, rtt: None });
                self.schedule.settle(index, None);
            }
        }
    }

    fn take(&mut self, socket: usize, received: &Received, bytes: &[u8]) {
        let Some(from) = received.address else { return };
        let ours = Message::decode(bytes).and_then(|message| {
            let number = u16::try_from(message.session.wrapping_sub(self.session)).ok()?;
            Some((self.numbers.binary_search(&number).ok()?, message))
        });
        let by_source =
            self.numbers.binary_search(&from.port()).ok().filter(|index| {
                index % self.sockets.len() == socket && from.ip() == self.target.ip()
            });
        let Some(index) = ours
            .map(|(index, _)| index)
            .or(by_source)
            .or_else(|| self.port_of_reply(socket, received, bytes))
        else {
            return;
        };
        let port = &self.ports[index];
        let sent = match (ours, &port.requests[..], &port.probes[..]) {
            (Some((_, message)), _, probes) => probes.get(message.seq as usize),
            (None, [only], _) | (None, [], [only]) => Some(only),
            _ => None,
        };
        let rtt = sent.map(|&sent| self.clock.arrival(received.stamped).since(sent));
        let (answer, reporter) = if let Some(error) = received.error {
            let Some(failure) = failure::of_queued(&error) else { return };
            // The kernel has learned the MTU from it, and will fragment the next try.
            if failure.cause == Cause::TooBig {
                return;
            }
            // The time until a router gives up on a neighbour is not a round-trip time.
            let rtt = rtt.filter(|_| failure.cause != Cause::Unreachable);
            (Answer::Failed { failure, rtt }, error.reporter)
        } else {
            let asked = self.config.service(self.numbers[index]);
            let (service, reply_summary) = describe(ours.map(|(_, message)| message), asked, bytes);
            let source = ReplySource::of(self.target.at_port(self.numbers[index]), from, service);
            let reply = Answer::Reply { from, service, reply_summary, rtt };
            let port = &mut self.ports[index];
            port.sources.add(from, source);
            // The port stays unsettled, since a reply from the right address may still come.
            if source == ReplySource::Wrong {
                port.is_answer_wrong |= port.answer.is_none();
                port.answer.get_or_insert(reply);
                return;
            } else if std::mem::take(&mut port.is_answer_wrong) {
                port.answer = None;
            }
            (reply, None)
        };
        self.ports[index].answer.get_or_insert(answer);
        self.schedule.settle(index, reporter);
    }

    /// Finds the probed port that a reply from a different port or address belongs to. A reply from
    /// a different address must be in the protocol of the request, or come from the probed port.
    fn port_of_reply(&self, socket: usize, received: &Received, bytes: &[u8]) -> Option<usize> {
        let from = received.address.filter(|_| received.error.is_none())?;
        let sharing = (socket..self.ports.len()).step_by(self.sockets.len());
        let is_alone = sharing.len() == 1;
        let fits = |&index: &usize| {
            let (number, service) = (self.numbers[index], self.config.service(self.numbers[index]));
            (is_alone || from.port() == number)
                && self.config.may_be_reply(self.target.at_port(number), from)
                || service.and_then(|service| service.summary_of(bytes)).is_some()
        };
        sharing.filter(fits).min_by_key(|&index| self.numbers[index] != from.port())
    }
}

pub(super) fn describe(
    ours: Option<Message>,
    asked: Option<Service>,
    bytes: &[u8],
) -> (Option<Service>, String) {
    match (ours.map(|message| message.kind), asked.and_then(|service| service.summary_of(bytes))) {
        (Some(Kind::Reply), _) => (Some(Service::Netdoc), "netdoc is listening there".into()),
        (Some(_), _) => (None, "the service echoes the probe".into()),
        (None, Some(reply_summary)) => (asked, reply_summary),
        (None, None) if bytes.is_empty() => (None, "an empty reply".into()),
        (None, None) => {
            (None, format!("{}: {}", show::plural(bytes.len() as u64, "byte"), preview(bytes)))
        }
    }
}
