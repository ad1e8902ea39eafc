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
    OneWaySender,
    /// The server closes idle connections, and the client's pool notices.
    IdleTimeout,
    Multicast,
}

fn connect(to: SocketAddr, timeout: Duration) -> Option<Socket> {
    let socket = open(Transport::Tcp, to);
    socket.connect_timeout(&to.into(), timeout).ok().map(|()| socket)
}

impl Noise {
    pub(super) const ALL: [Self; 10] = [
        Self::CheckThatResets,
        Self::CheckThatResetsAfterAnswer,
        Self::CheckThatIgnoresAnswer,
        Self::Scanner,
        Self::StrangerKeptOut,
        Self::FallbackAfterRefusal,
        Self::FallbackAfterSilence,
        Self::OneWaySender,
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
        let [to, by_ipv6] = lab.server.addresses().map(|address| SocketAddr::from((address, port)));
        if self == Self::FallbackAfterSilence {
            lab.router.firewall("forward", &format!("meta nfproto ipv6 tcp dport {port} drop"));
        }
        let listener = Socket::from(lab.server.listen(to, 64));
        listener.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        let server = lab.server.every(0, move || {
            let Ok((mut socket, _)) = listener.accept() else { return };
            thread::spawn(move || match self {
                Self::OneWaySender => socket.read_to_end(&mut Vec::new()).map(drop),
                Self::IdleTimeout => {
                    socket.set_read_timeout(Some(TIMEOUT))?;
                    socket.read_exact(&mut [0; 120])?;
                    socket.write_all(&[0; 300]).map(|()| thread::sleep(Duration::from_millis(60)))
                }
                _ => Server::default().converse(socket),
            });
        });
        let visit = move || {
            if matches!(self, Self::FallbackAfterRefusal | Self::FallbackAfterSilence) {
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
                Self::IdleTimeout => _ = exchange(&socket).and_then(|()| socket.read(&mut [0])),
                _ => exchange(&socket).ok()?,
            }
            Some(())
        };
        vec![server, lab.client.every(150, move || _ = visit())]
    }
}
