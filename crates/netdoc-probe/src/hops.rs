//! Probes with a limited TTL, which each router on the way answers in turn.
//!
//! The probes of one flow look alike to a router that chooses between equal-cost paths. A router may
//! quote too little of a probe to tell them apart, so a flow has one probe under way at a time.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use netdoc_core::evidence::check::{Ending, IcmpError, IcmpKind};
use netdoc_linux::datagram::{self, QueuedError};
use netdoc_linux::{Context, Errno, poll, sockopts};
use socket2::{Domain, Socket, Type};

use crate::clock::Clock;
use crate::connect::{self, Connect};
use crate::echo::{self, SocketKind};
use crate::udp::Service;
use crate::{Cause, Error, Failure, Probe, Sending, Source, failure};

/// Long enough for the kernel to send each SYN a second time.
const SINGLE_TRY_WAIT: Duration = Duration::from_millis(1200);
/// In a UDP payload, this comes before the probe's number.
const MARK: &[u8] = b"netdoc";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Answer {
    /// The TTL was exceeded at this router.
    Router(IpAddr),
    Destination {
        is_icmp_error: bool,
    },
    Rejected(IpAddr, IcmpError),
}

pub(crate) struct Reply {
    pub(crate) flow: usize,
    pub(crate) answer: Answer,
    pub(crate) rtt: Duration,
}

struct Flow {
    /// A UDP flow's socket, or one that keeps a TCP flow's port.
    socket: Option<(Socket, u16)>,
    /// The number of the probe that is under way, and when it was sent.
    waiting: Option<(u16, Duration)>,
}

pub(crate) struct Prober {
    to: SocketAddr,
    probe: Probe,
    source: Source,
    clock: Clock,
    flows: Vec<Flow>,
    icmp: Option<(Socket, SocketKind)>,
    identifier: u16,
    last_number: u16,
    connects: Vec<Connect>,
    /// The latest rejection that arrived after its probe had timed out.
    pub(crate) late_rejection: Option<Answer>,
}

/// The routers that answer a SYN with a TTL of 1, 2 and so on, up to the last one that answers.
pub(crate) fn routers_toward(to: SocketAddr, most_hops: u8) -> Result<Vec<Option<IpAddr>>, Error> {
    let mut prober = Prober::open(to, Probe::Tcp(to.port()), &Source::Any)?;
    for (flow, ttl) in (1..=most_hops).enumerate() {
        prober.send(flow, ttl)?.ok();
    }
    let (mut routers, deadline) = (Vec::new(), Instant::now() + SINGLE_TRY_WAIT);
    while !prober.connects.is_empty() && Instant::now() < deadline {
        for reply in prober.receive(deadline.saturating_duration_since(Instant::now()))? {
            if let Answer::Router(address) = reply.answer {
                routers.resize(routers.len().max(reply.flow + 1), None);
                routers[reply.flow] = Some(address);
            }
        }
    }
    Ok(routers)
}

impl Prober {
    pub(crate) fn open(mut to: SocketAddr, probe: Probe, source: &Source) -> Result<Self, Error> {
        let mut icmp = None;
        match probe {
            Probe::Tcp(port) | Probe::Udp(port) => to.set_port(port),
            Probe::Echo => {
                let sending = Sending { source: source.clone(), ..Sending::default() };
                icmp = Some(SocketKind::open(to.is_ipv6(), &sending)?);
            }
        }
        Ok(Self {
            to,
            probe,
            source: source.clone(),
            clock: Clock::start(),
            flows: Vec::new(),
            icmp,
            identifier: fastrand::u16(..),
            last_number: 0,
            connects: Vec::new(),
            late_rejection: None,
        })
    }

    /// The outer error ends the run. The inner one says why this host did not send the probe.
    pub(crate) fn send(&mut self, flow: usize, ttl: u8) -> Result<Result<(), Failure>, Error> {
        while self.flows.len() <= flow {
            self.flows.push(Flow { socket: self.bound_socket()?, waiting: None });
        }
        self.give_up(flow);
        self.last_number = self.last_number.wrapping_add(1);
        let (number, ipv6) = (self.last_number, self.to.is_ipv6());
        let (socket, bytes) = match (self.probe, &self.flows[flow].socket, &self.icmp) {
            (Probe::Udp(port), Some((socket, _)), _) => {
                let request = Service::usual_on(port).and_then(|service| service.request(0));
                (socket, request.unwrap_or([MARK, &number.to_be_bytes()].concat()))
            }
            (_, Some((_, port)), _) => return self.connect(flow, *port, ttl),
            (_, _, Some((socket, _))) => {
                // The payload holds the complement of the sequence number, so that each flow keeps
                // one checksum.
                let words = [0, 0, 0, 0, !number, u16::try_from(flow + 1).unwrap_or_default()];
                let mut request = words.map(u16::to_be_bytes).concat();
                echo::write_header(&mut request, ipv6, self.identifier, number);
                (socket, request)
            }
            _ => return Ok(Ok(())),
        };
        echo::set_ttl(socket, ipv6, ttl)?;
        let now = self.clock.now();
        let sent = datagram::send(socket, &bytes, self.to).map_err(failure::of_send);
        self.flows[flow].waiting = sent.is_ok().then_some((number, now));
        Ok(sent)
    }

    fn bound_socket(&self) -> Result<Option<(Socket, u16)>, Error> {
        let kind = match self.probe {
            Probe::Echo => return Ok(None),
            Probe::Udp(_) => Type::DGRAM,
            Probe::Tcp(_) => Type::STREAM,
        };
        let socket =
            Socket::new(Domain::for_address(self.to), kind, None).doing("open a socket")?;
        datagram::ask_for_details(&socket, self.to.is_ipv6()).doing("configure the socket")?;
        self.source.bind(&socket, self.to.is_ipv6(), 0).map_err(Error::of_bind)?;
        // This is set after the bind. Otherwise the kernel could choose a port that another socket
        // shares.
        socket.set_reuse_address(kind == Type::STREAM).doing("configure the socket")?;
        let local = socket.local_addr().doing("read the socket's port")?.as_socket();
        Ok(local.map(|local| (socket, local.port())))
    }

    fn connect(&mut self, flow: usize, port: u16, ttl: u8) -> Result<Result<(), Failure>, Error> {
        let ipv6 = self.to.is_ipv6();
        let connect = Connect::begin_with(self.to, |socket| {
            socket.set_reuse_address(true).doing("configure the socket")?;
            if ipv6 {
                sockopts::send_no_flow_label(socket).doing("configure the socket")?;
            }
            self.source.bind(socket, ipv6, port).map_err(Error::of_bind)?;
            echo::set_ttl(socket, ipv6, ttl)?;
            connect::close_with_reset(socket)
        })?;
        let errno = match connect.ended() {
            Some((Ending::NoRoute, _)) => Errno::ENETUNREACH,
            Some((Ending::Forbidden, _)) => Errno::EACCES,
            Some((Ending::NoLocalPort, _)) => Errno::EADDRNOTAVAIL,
            _ => {
                self.flows[flow].waiting = Some((0, self.clock.now()));
                self.connects.push(connect);
                return Ok(Ok(()));
            }
        };
        Ok(Err(failure::of_send(errno)))
    }

    /// A later answer to the flow's probe is ignored.
    pub(crate) fn give_up(&mut self, flow: usize) {
        let port = self.flows[flow].socket.as_ref().map(|(_, port)| *port);
        self.connects.retain(|connect| Some(connect.source_port) != port);
        self.flows[flow].waiting = None;
    }

    /// Returns as soon as something arrives, or after `longest`.
    pub(crate) fn receive(&mut self, longest: Duration) -> Result<Vec<Reply>, Error> {
        if matches!(self.probe, Probe::Tcp(_)) {
            return Ok(self.ended_connects(longest));
        }
        let udp = self.flows.iter().filter_map(|flow| Some(&flow.socket.as_ref()?.0));
        let sockets: Vec<&Socket> = self.icmp.iter().map(|(socket, _)| socket).chain(udp).collect();
        poll::any_of(sockets.iter().map(AsFd::as_fd), Some(longest));
        let (mut replies, mut buffer) = (Vec::<Reply>::new(), [0; 256]);
        for (index, socket) in sockets.into_iter().enumerate() {
            while let Some(received) =
                datagram::receive(socket, &mut buffer).doing("read an answer")?
            {
                let is_from_target = received.address.is_some_and(|from| from.ip() == self.to.ip());
                let flow = match &self.icmp {
                    Some((_, kind)) => {
                        kind.decode(&received, &buffer, self.identifier).and_then(|echo| {
                            self.flows.iter().position(|flow| {
                                flow.waiting.is_some_and(|(number, _)| number == echo.sequence)
                            })
                        })
                    }
                    None => Some(index).filter(|_| {
                        self.may_answer(index, &buffer[..received.length.min(buffer.len())])
                    }),
                };
                let answer = self.answer(received.error).filter(|_| is_from_target);
                let is_late = flow.is_none_or(|flow| self.flows[flow].waiting.is_none());
                // A raw socket also gets the errors about other programs' pings.
                let is_ours = self.icmp.as_ref().is_none_or(|(_, kind)| {
                    kind.decode(&received, &buffer, self.identifier).is_some()
                });
                if is_late && is_ours && matches!(answer, Some(Answer::Rejected(..))) {
                    self.late_rejection = answer;
                } else if let Some((flow, answer)) = flow.zip(answer)
                    && let Some((_, sent)) = self.flows[flow].waiting
                    && replies.iter().all(|reply| reply.flow != flow)
                {
                    replies.push(Reply {
                        flow,
                        answer,
                        rtt: self.clock.arrival(received.stamped).since(sent),
                    });
                }
            }
        }
        for reply in &replies {
            self.flows[reply.flow].waiting = None;
        }
        Ok(replies)
    }

    /// False if the quoted payload shows that it answers an earlier probe of this flow.
    fn may_answer(&self, flow: usize, payload: &[u8]) -> bool {
        let quoted = payload
            .strip_prefix(MARK)
            .and_then(<[u8]>::first_chunk)
            .map(|bytes| u16::from_be_bytes(*bytes));
        quoted.is_none_or(|quoted| {
            self.flows[flow].waiting.is_some_and(|(number, _)| number == quoted)
        })
    }

    fn answer(&self, error: Option<QueuedError>) -> Option<Answer> {
        let Some(error) = error else { return Some(Answer::Destination { is_icmp_error: false }) };
        let is_closed_port = self.icmp.is_none()
            && error.reporter == Some(self.to.ip())
            && failure::of_queued(&error)?.cause == Cause::Refused;
        if is_closed_port {
            Some(Answer::Destination { is_icmp_error: true })
        } else {
            of_icmp(connect::icmp_error(&error)?)
        }
    }

    fn ended_connects(&mut self, longest: Duration) -> Vec<Reply> {
        if self.connects.is_empty() {
            std::thread::sleep(longest);
        }
        let has_ended = |connect: &Connect| connect.ended().is_some();
        connect::wait(&mut self.connects, Instant::now() + longest, |all| {
            all.iter().any(has_ended)
        });
        let flows = &self.flows;
        let reply = |connect: Connect| {
            let has_port = |flow: &Flow| {
                flow.socket.as_ref().is_some_and(|(_, port)| *port == connect.source_port)
            };
            let (flow, (ending, rtt)) = (flows.iter().position(has_port)?, connect.finish());
            let answer = match ending {
                Ending::Connected { .. } | Ending::Reset => {
                    Answer::Destination { is_icmp_error: false }
                }
                Ending::Icmp(error) => of_icmp(error)?,
                _ => return None,
            };
            Some(Reply { flow, answer, rtt })
        };
        self.connects.extract_if(.., |connect| has_ended(connect)).filter_map(reply).collect()
    }
}

fn of_icmp(error: IcmpError) -> Option<Answer> {
    let from = error.from?;
    Some(if error.kind == IcmpKind::TtlExceeded {
        Answer::Router(from)
    } else {
        Answer::Rejected(from, error)
    })
}
