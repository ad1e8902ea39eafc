//! Clients that send requests and count what becomes of them, and their server.
//!
//! A client chooses the share of its requests that the fault is to hit. Their packets get a mark
//! and a DSCP, by which each part of the kernel can select them.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use nix::libc;
use socket2::{Domain, SockFilter, SockRef, Socket, Type};

use super::Hosts;
use super::scenario::{End, Misbehaviour, Packet, Scenario, Traffic, Transport, Way};
use super::ways::{self, MARK, TOS};
use crate::lab::traffic::Load;

pub(super) const PORT: u16 = 8080;
pub(super) const ANSWERED: &str = "answered";
/// It took at least TCP's shortest retransmission timeout.
pub(super) const LATE: &str = "late";
pub(super) const TIMEOUT: Duration = Duration::from_millis(800);
const LATE_AFTER: Duration = Duration::from_millis(200);
const PAUSE_MS: u64 = 30;
const REQUEST_BYTES: usize = 120;
const ANSWER_BYTES: usize = 300;
/// The first byte of a request that the server is to mistreat.
const CHOSEN: u8 = 1;

#[derive(Default, Clone)]
pub(super) struct Outcomes(Arc<Mutex<BTreeMap<String, usize>>>);

impl Outcomes {
    pub(super) fn count(&self) -> usize {
        self.0.lock().unwrap().values().sum()
    }

    pub(super) fn take(&self) -> BTreeMap<String, usize> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn mark(socket: &Socket, is_ipv6: bool, is_marked: bool) {
    let tos = if is_marked { TOS } else { 0 };
    if is_ipv6 { socket.set_tclass_v6(tos) } else { socket.set_tos_v4(tos) }.unwrap();
    socket.set_mark(if is_marked { MARK } else { 0 }).unwrap();
}

pub(super) fn open(transport: Transport, to: SocketAddr) -> Socket {
    let kind = if transport == Transport::Tcp { Type::STREAM } else { Type::DGRAM };
    let socket = Socket::new(Domain::for_address(to), kind, None).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket
}

pub(super) fn abort(socket: Socket) {
    socket.set_linger(Some(Duration::ZERO)).unwrap();
    drop(socket);
}

struct Client {
    traffic: Traffic,
    to: SocketAddr,
    hit: Option<(Way, Packet)>,
    pooled: Option<Socket>,
}

impl Client {
    fn request(&mut self, is_chosen: bool) -> io::Result<()> {
        let Traffic { transport, is_pooled, is_ipv6 } = self.traffic;
        let hit = self.hit.filter(|_| is_chosen);
        let is_hit = |wanted| hit.is_some_and(|(_, packet)| packet == wanted);
        let is_new = self.pooled.is_none();
        let mut socket = self.pooled.take().unwrap_or_else(|| open(transport, self.to));
        if is_new && transport == Transport::Tcp {
            mark(&socket, is_ipv6, is_hit(Packet::Syn));
            socket.connect_timeout(&self.to.into(), TIMEOUT)?;
        } else if is_new && transport == Transport::Udp {
            socket.connect(&self.to.into())?;
        }
        mark(&socket, is_ipv6, is_hit(Packet::Request));
        let bytes = match hit {
            Some((Way::MtuBlackHole, _)) => 1400,
            Some((Way::FragmentsLost, _)) => 2000,
            _ => REQUEST_BYTES,
        };
        let request = vec![if is_chosen { CHOSEN } else { 0 }; bytes];
        if transport == Transport::UnconnectedUdp {
            socket.send_to(&request, &self.to.into())?;
        } else {
            socket.write_all(&request)?;
        }
        socket.read_exact(&mut [0; ANSWER_BYTES])?;
        self.pooled = is_pooled.then_some(socket);
        Ok(())
    }
}

pub(super) fn request(
    hosts: &Hosts<'_>,
    scenario: &Scenario,
    clients: usize,
    outcomes: &Outcomes,
) -> Vec<Load> {
    let start = |number: usize| {
        let (traffic, to, fault) = (scenario.traffic, scenario.service(hosts), scenario.fault);
        let hit = fault.map(|fault| (fault.way, fault.packet));
        let (mut client, outcomes) = (Client { traffic, to, hit, pooled: None }, outcomes.clone());
        let mut due = u32::try_from(number * 100 / clients).unwrap();
        hosts.of_program(End::Client).every(PAUSE_MS, move || {
            due = due % 100 + fault.map_or(0, |fault| fault.percent);
            let began = Instant::now();
            let outcome = match client.request(due >= 100) {
                Ok(()) if began.elapsed() >= LATE_AFTER => LATE.to_owned(),
                Ok(()) => ANSWERED.to_owned(),
                Err(error) => error.to_string(),
            };
            *outcomes.0.lock().unwrap().entry(outcome).or_default() += 1;
        })
    };
    (0..clients).map(start).collect()
}

/// A good request and its answer, on a connection that is open.
pub(super) fn exchange(mut socket: &Socket) -> io::Result<()> {
    socket.write_all(&[0; REQUEST_BYTES])?;
    socket.read_exact(&mut [0; ANSWER_BYTES])
}

#[derive(Clone, Copy, Default)]
pub(super) struct Server {
    is_ipv6: bool,
    marks_answers: bool,
    misbehaviour: Option<Misbehaviour>,
}

impl Server {
    pub(super) fn converse(self, mut socket: Socket) -> io::Result<()> {
        let mut request = [0; 4096];
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        // The first byte is read alone, so that the rest can be left unread.
        while socket.read(&mut request[..1])? > 0 {
            let is_chosen = request[0] == CHOSEN;
            let misbehaviour = self.misbehaviour.filter(|_| is_chosen);
            if misbehaviour == Some(Misbehaviour::ClosesUnread) || socket.read(&mut request)? == 0 {
                break;
            }
            if self.marks_answers {
                mark(&socket, self.is_ipv6, is_chosen);
            }
            let bytes = match misbehaviour {
                Some(Misbehaviour::Hangs) => continue,
                Some(Misbehaviour::AnswersTooLate) => {
                    thread::sleep(TIMEOUT + LATE_AFTER);
                    return socket.write_all(&[0; ANSWER_BYTES]);
                }
                Some(Misbehaviour::Aborts | Misbehaviour::ClosesUnanswered) => 0,
                Some(Misbehaviour::AbortsInAnswer) => ANSWER_BYTES / 2,
                _ => ANSWER_BYTES,
            };
            socket.write_all(&[0; ANSWER_BYTES][..bytes])?;
            let Some(misbehaviour) = misbehaviour else { continue };
            if bytes > 0 {
                thread::sleep(Duration::from_millis(PAUSE_MS / 2));
            }
            if !matches!(misbehaviour, Misbehaviour::ClosesUnanswered | Misbehaviour::ClosesIdle) {
                abort(socket);
            }
            break;
        }
        Ok(())
    }

    fn answer(self, socket: &UdpSocket) -> io::Result<()> {
        let mut request = [0; 4096];
        let (_, client) = socket.recv_from(&mut request)?;
        let is_chosen = request[0] == CHOSEN;
        mark(&SockRef::from(socket), self.is_ipv6, is_chosen && self.marks_answers);
        if !(is_chosen && self.misbehaviour.is_some()) {
            socket.send_to(&[0; ANSWER_BYTES], client)?;
        }
        Ok(())
    }
}

pub(super) fn serve(hosts: &Hosts<'_>, scenario: &Scenario) -> Option<Load> {
    let Traffic { transport, is_ipv6, .. } = scenario.traffic;
    let (host, way) = (hosts.of_program(End::Server), scenario.way());
    let at: SocketAddr = if is_ipv6 {
        (Ipv6Addr::UNSPECIFIED, PORT).into()
    } else {
        (Ipv4Addr::UNSPECIFIED, PORT).into()
    };
    let socket = host.enter(|| open(transport, at));
    socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    match way {
        Some(Way::NoListener) => return None,
        Some(Way::SocketFilter) => {
            let program =
                ways::bpf_program(is_ipv6, libc::SKF_NET_OFF.cast_unsigned(), 0, u32::MAX);
            let program =
                program.map(|(code, yes, no, value)| SockFilter::new(code, yes, no, value));
            socket.attach_filter(&program).unwrap();
        }
        Some(Way::MinimumTtl) => set_minimum_ttl(&socket, is_ipv6),
        Some(Way::QueueFull) => socket.set_recv_buffer_size(1).unwrap(),
        _ => {}
    }
    socket.bind(&at.into()).unwrap();
    let server = Server {
        is_ipv6,
        marks_answers: scenario.fault.is_some_and(|fault| fault.packet == Packet::Answer),
        misbehaviour: if let Some(Way::Server(how)) = way { Some(how) } else { None },
    };
    let (backlog, pause_ms) = if way == Some(Way::QueueFull) { (1, 700) } else { (512, 0) };
    if transport != Transport::Tcp {
        let socket = socket.into();
        return Some(host.every(pause_ms, move || drop(server.answer(&socket))));
    }
    socket.listen(backlog).unwrap();
    Some(host.every(pause_ms, move || {
        if let Ok((connection, _)) = socket.accept() {
            thread::spawn(move || server.converse(connection));
        }
    }))
}

fn set_minimum_ttl(socket: &Socket, is_ipv6: bool) {
    let (level, name) = if is_ipv6 {
        (libc::IPPROTO_IPV6, libc::IPV6_MINHOPCOUNT)
    } else {
        (libc::IPPROTO_IP, libc::IP_MINTTL)
    };
    let ttl: libc::c_int = 32;
    // SAFETY: the pointer is to an int, which has this size.
    let result =
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const ttl).cast(), 4) };
    assert_eq!(result, 0);
}
