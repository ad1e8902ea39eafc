//! What healthy hosts have too. None of it harms a program, so none of it is a warning.

use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddr};
use std::thread;
use std::time::Duration;

use socket2::Socket;

use super::Hosts;
use super::application::{PORT, Server, TIMEOUT, abort, exchange, open};
use super::scenario::{Scenario, Transport};
use crate::lab::traffic::Load;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Noise {
    CheckThatResets,
    CheckThatResetsAfterAnswer,
    CheckThatIgnoresAnswer,
    Scanner,
    StrangerKeptOut,
    FallbackAfterRefusal,
    FallbackAfterSilence,
    FallbackWithoutRoute,
    OneWaySender,
    /// It sends small messages, and closes after a pause.
    OneWayStream,
    /// The server closes first, because the last message of the client asks for that.
    Goodbye,
    Traceroute,
    /// The server closes idle connections, and the client's pool notices.
    IdleTimeout,
    Multicast,
}

fn connect(to: SocketAddr, timeout: Duration) -> Option<Socket> {
    let socket = open(Transport::Tcp, to);
    socket.connect_timeout(&to.into(), timeout).ok().map(|()| socket)
}

impl Noise {
    pub(super) const ALL: [Self; 14] = [
        Self::CheckThatResets,
        Self::CheckThatResetsAfterAnswer,
        Self::CheckThatIgnoresAnswer,
        Self::Scanner,
        Self::StrangerKeptOut,
        Self::FallbackAfterRefusal,
        Self::FallbackAfterSilence,
        Self::FallbackWithoutRoute,
        Self::OneWaySender,
        Self::OneWayStream,
        Self::Goodbye,
        Self::Traceroute,
        Self::IdleTimeout,
        Self::Multicast,
    ];

    pub(super) fn start(self, hosts: &Hosts<'_>, scenario: &Scenario) -> Vec<Load> {
        let (lab, host) = (hosts.lab, hosts.host(scenario.doctor));
        let target = host.addresses()[usize::from(scenario.traffic.is_ipv6)];
        let knock = move |port| {
            let to = SocketAddr::from((target, port));
            open(Transport::Udp, to).send_to(b"hello", &to.into()).ok();
            connect(to, Duration::from_millis(20));
        };
        match self {
            Self::Scanner => {
                let mut ports = (1000..5000).cycle();
                vec![lab.router.every(30, move || knock(ports.next().unwrap()))]
            }
            Self::StrangerKeptOut => {
                let ports = format!("meta l4proto {{ tcp, udp }} th dport {{ 22, {PORT} }}");
                for stranger in
                    ["ip saddr { 10.0.1.1, 10.0.2.1 }", "ip6 saddr { fd00:1::1, fd00:2::1 }"]
                {
                    host.firewall("input", &format!("{stranger} {ports} counter drop"));
                    host.firewall("forward", &format!("{stranger} {ports} drop"));
                }
                vec![lab.router.every(50, move || [22, PORT].into_iter().for_each(knock))]
            }
            Self::Traceroute => {
                let socket = host.udp((Ipv4Addr::UNSPECIFIED, 0));
                socket.set_ttl(1).unwrap();
                let to = if host.v4 == lab.client.v4 { lab.server.v4 } else { lab.client.v4 };
                let mut ports = (33_434..40_000).cycle();
                vec![host.every(100, move || {
                    drop(socket.send_to(b"hello", (to, ports.next().unwrap())))
                })]
            }
            Self::Multicast => {
                let to = SocketAddr::from((Ipv4Addr::new(224, 0, 0, 251), 5353));
                let socket = lab.router.enter(|| open(Transport::Udp, to));
                let link = if host.v4 == lab.client.v4 { [10, 0, 1, 1] } else { [10, 0, 2, 1] };
                socket.set_multicast_if_v4(&link.into()).unwrap();
                vec![lab.router.every(50, move || drop(socket.send_to(b"hello", &to.into())))]
            }
            _ => self.between_the_ends(hosts),
        }
    }

    fn between_the_ends(self, hosts: &Hosts<'_>) -> Vec<Load> {
        let (lab, port) = (hosts.lab, 9000 + self as u16);
        let [to, mut by_ipv6] =
            lab.server.addresses().map(|address| SocketAddr::from((address, port)));
        if self == Self::FallbackAfterSilence {
            lab.router.firewall("forward", &format!("meta nfproto ipv6 tcp dport {port} drop"));
        }
        if self == Self::FallbackWithoutRoute {
            lab.client.ip("route add unreachable fd00:9::/64");
            by_ipv6.set_ip("fd00:9::2".parse().unwrap());
        }
        let listener = Socket::from(lab.server.listen(to, 64));
        listener.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        let server = lab.server.every(0, move || {
            let Ok((mut socket, _)) = listener.accept() else { return };
            thread::spawn(move || match self {
                Self::OneWaySender | Self::OneWayStream => {
                    socket.read_to_end(&mut Vec::new()).map(drop)
                }
                Self::Goodbye => {
                    socket.set_read_timeout(Some(TIMEOUT))?;
                    socket.read_exact(&mut [0; 120])?;
                    socket.write_all(&[0; 300])?;
                    socket.read_exact(&mut [0; 6])
                }
                Self::IdleTimeout => {
                    socket.set_read_timeout(Some(TIMEOUT))?;
                    socket.read_exact(&mut [0; 120])?;
                    socket.write_all(&[0; 300]).map(|()| thread::sleep(Duration::from_millis(60)))
                }
                _ => Server::default().converse(socket),
            });
        });
        let visit = move || {
            if matches!(
                self,
                Self::FallbackAfterRefusal
                    | Self::FallbackAfterSilence
                    | Self::FallbackWithoutRoute
            ) {
                assert!(connect(by_ipv6, Duration::from_millis(250)).is_none());
            }
            let mut socket = connect(to, TIMEOUT)?;
            match self {
                Self::CheckThatResets => abort(socket),
                Self::CheckThatResetsAfterAnswer => {
                    exchange(&socket).ok().map(|()| abort(socket))?
                }
                Self::CheckThatIgnoresAnswer => {
                    socket.write_all(&[0; 40]).ok()?;
                    socket.peek(&mut [MaybeUninit::uninit()]).ok()?;
                }
                Self::OneWaySender => socket.write_all(&[0; 200]).ok()?,
                Self::OneWayStream => {
                    socket.set_tcp_nodelay(true).ok()?;
                    for pause_ms in [20, 20, 20, 20, 20, 300] {
                        socket.write_all(&[0; 60]).ok()?;
                        thread::sleep(Duration::from_millis(pause_ms));
                    }
                }
                Self::Goodbye => {
                    exchange(&socket).ok()?;
                    thread::sleep(Duration::from_millis(20));
                    socket.write_all(b"quit\r\n").ok()?;
                }
                Self::IdleTimeout => _ = exchange(&socket).and_then(|()| socket.read(&mut [0])),
                _ => exchange(&socket).ok()?,
            }
            Some(())
        };
        vec![server, lab.client.every(150, move || _ = visit())]
    }
}
