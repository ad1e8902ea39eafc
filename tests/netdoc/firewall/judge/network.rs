//! A host with a firewall between three others, and what happens to a real flow through it.
//!
//! The host has the client behind c0, and the server behind s0. Packets with the mark 1 leave by v0,
//! behind which another server has the same addresses. 10.0.9.9 is local to the host by a route.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::time::Duration;

use netdoc_linux::netlink::{Attributes, Connection, NETLINK_NETFILTER, Request};
use socket2::{Domain, Socket, Type};

use super::rules::IPSETS;
use crate::lab::{Host, wait_until};

pub(super) const PORTS: [u16; 3] = [80, 81, 82];
/// The place of a socket on the host itself.
pub(super) const LOCAL: &str = "";

pub(super) fn address(is_ipv6: bool, net: u8, number: u8) -> IpAddr {
    if is_ipv6 {
        [0xfd00, net.into(), 0, 0, 0, 0, 0, number.into()].into()
    } else {
        [10, 0, net, number].into()
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Flow {
    pub(super) is_tcp: bool,
    pub(super) is_from_client: bool,
    pub(super) mark: u32,
    pub(super) source: SocketAddr,
    pub(super) to: SocketAddr,
}

#[derive(Debug)]
pub(super) struct Fate {
    /// Only for UDP: the interface behind which the request was received, its source and its destination.
    pub(super) request: Option<(&'static str, SocketAddr, SocketAddr)>,
    pub(super) is_answered: bool,
}

pub(super) struct Testbed {
    pub(super) host: Host,
    client: Host,
    /// Each with the interface that it is behind.
    services: Vec<(&'static str, UdpSocket, TcpListener)>,
    /// In a namespace without rules.
    echo: UdpSocket,
    tracking: Connection,
    _servers: [Host; 2],
}

fn socket(host: &Host, kind: Type, at: SocketAddr) -> Socket {
    let socket = host.enter(|| Socket::new(Domain::for_address(at), kind, None).unwrap());
    socket.set_nonblocking(true).and_then(|()| socket.set_linger(Some(Duration::ZERO))).unwrap();
    if at.is_ipv6() {
        socket.set_freebind_v6(true).unwrap();
    }
    socket.bind(&at.into()).unwrap();
    socket
}

/// Without ARP, a frame goes to its sender's own hardware address.
fn join(host: &Host, name: &str, net: u8, other: &Host) {
    const SETTINGS: &str = "address 02:00:00:00:00:01 arp off";
    host.ip(&format!("link add {name} type veth peer name eth0 netns {}", other.path()));
    host.ip(&format!("link set {name} {SETTINGS} up"));
    other.ip(&format!(
        "link set eth0 {SETTINGS} up\nroute add default dev eth0\n-6 route add default dev eth0"
    ));
    host.ip(&format!(
        "addr add 10.0.{net}.1/24 dev {name}\naddr add fd00:{net}::1/64 dev {name} nodad"
    ));
    let own = if net == 1 { 1 } else { 2 };
    for number in [2, 3] {
        other.ip(&format!(
            "addr add 10.0.{own}.{number}/32 dev eth0\naddr add fd00:{own}::{number} dev eth0 nodad"
        ));
    }
    for (side, name) in [(host, name), (other, "eth0")] {
        wait_until("the carrier", || {
            side.tool(&format!("ip -br link show {name}")).contains(" UP ")
        });
    }
}

fn fill_ipsets(host: &Host) {
    for (is_ipv6, ip, family, bits) in [(false, "ip", "inet", 24), (true, "ip6", "inet6", 64)] {
        let [client, server] = [1, 2].map(|net| address(is_ipv6, net, 2));
        let elements = [
            vec![format!("{server}")],
            vec![format!("{server}/{bits}"), format!("{} nomatch", address(is_ipv6, 2, 3))],
            vec![format!("{server},udp:80"), format!("{client},tcp:81")],
            PORTS.map(|port| format!("{client},tcp:{port},{server}/{bits}")).into(),
        ];
        for (number, ((kind, _), elements)) in IPSETS.iter().zip(elements).enumerate() {
            host.tool(&format!("ipset create {ip}-{number} {kind} family {family}"));
            for element in elements {
                host.tool(&format!("ipset add {ip}-{number} {element}"));
            }
        }
    }
}

impl Testbed {
    pub(super) fn build() -> Self {
        let [host, client, server, behind_vpn] = [(); 4].map(|()| Host::new(0, 0));
        for each in [&host, &client, &server, &behind_vpn] {
            // A server then never repeats its SYN-ACK.
            each.sysctl("net.ipv4.tcp_syncookies", "2");
        }
        host.sysctl("net.ipv4.ip_forward", "1");
        host.sysctl("net.ipv6.conf.all.forwarding", "1");
        for (name, net, other) in [("c0", 1, &client), ("s0", 2, &server), ("v0", 3, &behind_vpn)] {
            join(&host, name, net, other);
        }
        for (version, local) in [(4, "10.0.9.9"), (6, "fd00:9::9")] {
            host.ip(&format!(
                "-{version} rule add fwmark 1 table 100
                 -{version} route add default dev v0 table 100
                 -{version} route add local {local} dev lo table local"
            ));
        }
        fill_ipsets(&host);
        let both = |ends: &[(u8, u8)]| -> Vec<IpAddr> {
            ends.iter()
                .flat_map(|&(net, it)| [false, true].map(|v6| address(v6, net, it)))
                .collect()
        };
        let mut own = both(&[(1, 1), (2, 1), (3, 1), (9, 9)]);
        own.extend([IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()]);
        let remote = both(&[(2, 2), (2, 3)]);
        let mut services = Vec::new();
        for (place, on, addresses) in
            [(LOCAL, &host, &own), ("s0", &server, &remote), ("v0", &behind_vpn, &remote)]
        {
            for at in addresses.iter().flat_map(|&ip| PORTS.map(|port| SocketAddr::new(ip, port))) {
                let listener = socket(on, Type::STREAM, at);
                listener.listen(8).unwrap();
                services.push((place, socket(on, Type::DGRAM, at).into(), listener.into()));
            }
        }
        let echo = client.udp((Ipv4Addr::LOCALHOST, 0));
        echo.connect(echo.local_addr().unwrap()).unwrap();
        let tracking = host.enter(|| Connection::open(NETLINK_NETFILTER).unwrap());
        Self { host, client, services, echo, tracking, _servers: [server, behind_vpn] }
    }

    pub(super) fn serves(&self, place: &str, at: SocketAddr) -> bool {
        self.services.iter().any(|(of, udp, _)| *of == place && udp.local_addr().unwrap() == at)
    }

    /// The thread stays on one CPU, whose queue of received packets is first in, first out. So each
    /// round trip of the echo takes every earlier packet at least one hop further.
    fn wait_for_packets(&self) {
        for _ in 0..12 {
            self.echo.send(b"x").and_then(|_| self.echo.recv(&mut [0])).unwrap();
        }
    }

    pub(super) fn send(&self, flow: Flow) -> Fate {
        const DELETE_ALL_ENTRIES: u16 = 1 << 8 | 2;
        let from = if flow.is_from_client { &self.client } else { &self.host };
        let sender =
            socket(from, if flow.is_tcp { Type::STREAM } else { Type::DGRAM }, flow.source);
        sender.set_mark(flow.mark).unwrap();
        let fate = if flow.is_tcp {
            self.connect(&sender, flow.to)
        } else {
            self.ask(&sender.try_clone().unwrap().into(), flow.to)
        };
        drop(sender);
        for (_, udp, listener) in &self.services {
            while udp.recv(&mut [0]).is_ok() || listener.accept().is_ok() {}
        }
        self.wait_for_packets();
        self.tracking.change(Request::new(DELETE_ALL_ENTRIES, Attributes::after(&[0; 4]))).unwrap();
        fate
    }

    fn connect(&self, sender: &Socket, to: SocketAddr) -> Fate {
        // The kernel then gives up when it would repeat the SYN.
        sender.set_tcp_user_timeout(Some(Duration::from_millis(1))).unwrap();
        _ = sender.connect(&to.into());
        self.wait_for_packets();
        Fate { request: None, is_answered: sender.peer_addr().is_ok() }
    }

    fn ask(&self, sender: &UdpSocket, to: SocketAddr) -> Fate {
        _ = sender.send_to(b"?", to);
        self.wait_for_packets();
        let request = self.services.iter().find_map(|(place, udp, _)| {
            let (_, source) = udp.recv_from(&mut [0]).ok()?;
            _ = udp.send_to(b"!", source);
            Some((*place, source, udp.local_addr().unwrap()))
        });
        self.wait_for_packets();
        Fate { request, is_answered: sender.recv_from(&mut [0]).is_ok_and(|(_, from)| from == to) }
    }
}
