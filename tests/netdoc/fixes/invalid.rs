//! Wanted packets that connection tracking on the router takes for invalid.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpStream};

use nix::libc;
use serde_json::{Value, json};
use socket2::{Domain, Protocol, Socket, Type};

use super::{Advice, App, TIMEOUT};
use crate::check::alarms;
use crate::faults::{assert_checked, await_finding};
use crate::lab::traffic::Load;
use crate::lab::{Host, Lab, lab, wait_for};

const ID: &str = "conntrack-invalid";
const DOCTOR: &str = "doctor --interval 500ms";
const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;

/// A link from the client to the server that avoids the router. Nothing uses it yet.
fn add_side_link(lab: &Lab) {
    lab.client.ip(&format!("link add side type veth peer name side netns {}", lab.server.path()));
    for (host, number) in [(&lab.client, 1), (&lab.server, 2)] {
        host.ip(&format!(
            "addr add 10.0.3.{number}/24 dev side
             addr add fd00:3::{number}/64 dev side nodad
             link set side up"
        ));
    }
}

fn echo_server(lab: &Lab, at: SocketAddr) -> Load {
    let (listener, mut open) = (lab.server.listen(at, 4096), Vec::<TcpStream>::new());
    listener.set_nonblocking(true).unwrap();
    lab.server.every(2, move || {
        open.extend(listener.incoming().map_while(Result::ok));
        open.retain(|mut stream| {
            stream.set_nonblocking(true).unwrap();
            stream.read(&mut [0]).and_then(|_| stream.write(b"x")).is_err()
        });
    })
}

fn asks(lab: &Lab, to: SocketAddr) -> App {
    App::start(&lab.client, 10, move |_| {
        let ask = |mut stream: TcpStream| {
            stream.set_read_timeout(Some(TIMEOUT / 2))?;
            stream.write_all(b"x").and_then(|()| stream.read_exact(&mut [0]))
        };
        TcpStream::connect_timeout(&to, TIMEOUT / 2).and_then(ask).is_ok()
    })
}

/// Waits until the router's report has this warning about the server, and no other finding.
#[track_caller]
fn only_finding(lab: &Lab, server: SocketAddr) -> Advice {
    wait_for("the only finding", || {
        let report = lab.router.json(DOCTOR);
        let is_it = |it: &Value| {
            it["id"] == ID
                && it["severity"] == "warning"
                && it["subjects"][0]["peer"] == server.to_string()
        };
        match &report["findings"].as_array().unwrap()[..] {
            [finding] if is_it(finding) => Ok(Advice(finding.clone())),
            _ => Err(format!("{report:#}")),
        }
    })
}

#[test]
#[ignore = "needs root on the host, and nftables"]
fn replies_whose_syn_took_another_path_are_named_and_the_fix_works() {
    lab(|lab| {
        add_side_link(lab);
        lab.client.ip("route add 10.0.2.2 via 10.0.3.2 src 10.0.1.2");
        lab.router.firewall("forward", "ct state invalid counter drop");
        lab.router
            .firewall("forward", "ip saddr 10.0.2.2 ct state new tcp flags syn / syn,ack drop");
        let to = (lab.server.v4, 5432).into();
        let (server, app) = (echo_server(lab, to), asks(lab, to));
        let advice = only_finding(lab, to).mentions("did not see the SYNs").mentions("handle 2");
        assert!(app.errors() > 0);
        advice.run(&lab.router, "meant to differ");
        app.succeeds(5);

        // The new rule does not let the server open connections from its own port.
        let (inside, socket) =
            (SocketAddr::new(lab.client.v4, 2222), lab.server.tcp_socket(to.ip()));
        let _listener = lab.client.listen(inside, 1);
        drop((app, server));
        socket.set_reuse_address(true).and_then(|()| socket.bind(&to.into())).unwrap();
        assert!(socket.connect_timeout(&inside.into(), TIMEOUT / 2).is_err());
    });
}

#[test]
#[ignore = "needs root on the host, and iptables"]
fn requests_whose_reply_took_another_path_meet_the_policy_and_the_fix_works() {
    lab(|lab| {
        add_side_link(lab);
        lab.server.ip("route add fd00:1::2 via fd00:3::1");
        for rule in [
            "-P FORWARD DROP",
            "-A FORWARD -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT",
            "-A FORWARD -i to-client -m conntrack --ctstate NEW -j ACCEPT",
        ] {
            lab.router.tool(&format!("ip6tables-legacy {rule}"));
        }
        let to = (lab.server.v6, 5432).into();
        let (_server, app) = (echo_server(lab, to), asks(lab, to));
        let advice = only_finding(lab, to).mentions("did not see the replies").mentions("policy");
        assert!(app.errors() > 0);
        advice.run(&lab.router, "meant to differ");
        app.succeeds(5);
    });
}

fn raw_socket(host: &Host) -> Socket {
    let kind = Type::from(libc::SOCK_RAW);
    host.enter(|| Socket::new(Domain::IPV4, kind, Some(Protocol::TCP)).unwrap())
}

/// `numbers` are those of the sequence and the acknowledgement.
fn send(raw: &Socket, (port, to): (u16, SocketAddrV4), numbers: [u32; 2], flags: u8, data: &[u8]) {
    let ports = [port, to.port()].map(u16::to_be_bytes).concat();
    let rest = [0x50, flags, 1, 0, 0, 0, 0, 0];
    let mut segment = [&ports, &numbers.map(u32::to_be_bytes).concat(), &rest[..], data].concat();
    let length = u8::try_from(segment.len()).unwrap();
    let summed = [&SERVER.octets()[..], &to.ip().octets(), &[0, 6, 0, length], &segment].concat();
    let words = summed.chunks(2).map(|pair| u32::from(u16::from_be_bytes([pair[0], pair[1]])));
    let checksum = !u16::try_from(words.sum::<u32>() % 0xffff).unwrap();
    segment[16..18].copy_from_slice(&checksum.to_be_bytes());
    raw.send_to(&segment, &SocketAddrV4::new(*to.ip(), 0).into()).unwrap();
}

fn masquerade(lab: &Lab) {
    lab.router.tool("iptables-nft -t nat -A POSTROUTING -o to-server -j MASQUERADE");
}

/// Before each answer, the server sends a segment that is far ahead of the window.
fn asks_a_server_that_overshoots(lab: &Lab) -> App {
    let (listener, raw) = (lab.server.listen((SERVER, 5432), 16), raw_socket(&lab.server));
    App::start(&lab.client, 50, move |_| {
        let mut client = TcpStream::connect((SERVER, 5432)).unwrap();
        let (mut server, SocketAddr::V4(from)) = listener.accept().unwrap() else { panic!() };
        let mut packet = [0; 40];
        while packet[20..22] != from.port().to_be_bytes() || packet[33] != ACK {
            assert_eq!((&raw).read(&mut packet).unwrap(), packet.len());
        }
        let [seq, ack] =
            [24, 28].map(|at| u32::from_be_bytes(packet[at..at + 4].try_into().unwrap()));
        send(&raw, (5432, from), [ack.wrapping_add(1 << 28), seq], ACK, b"xx");
        client.set_read_timeout(Some(TIMEOUT)).unwrap();
        server.write_all(b"x").and_then(|()| client.read_exact(&mut [0])).is_ok()
    })
}

#[test]
#[ignore = "needs root on the host, iptables and procps"]
fn a_nat_that_resets_after_a_segment_outside_the_window_is_named_and_the_fix_works() {
    lab(|lab| {
        masquerade(lab);
        let app = asks_a_server_that_overshoots(lab);
        let advice = only_finding(lab, (SERVER, 5432).into()).mentions("resets connections");
        let counted = await_finding(&lab.router, &format!("{DOCTOR} --no-events"), ID, &json!({}));
        assert_eq!(counted["severity"], "info");
        Advice(counted).mentions("TcpOutRsts");
        assert!(app.errors() > 0);
        advice.run(&lab.router, "be_liberal");
        app.succeeds(5);
    });
}

#[test]
#[ignore = "needs root on the host, and iptables"]
fn scans_and_late_packets_are_not_wanted() {
    lab(|lab| {
        masquerade(lab);
        lab.router.tool("iptables-nft -A FORWARD -m conntrack --ctstate INVALID -j DROP");
        let (raw, mut port) = (raw_socket(&lab.server), 0);
        let _strays = lab.server.every(20, move || {
            port = port % 4 + 1;
            for to in [[10, 0, 1, 2], [10, 0, 2, 1]].map(Ipv4Addr::from) {
                let [scan, late] = [(55_555, port), (443, 40_000 + port)]
                    .map(|(from, port)| (from, SocketAddrV4::new(to, port)));
                for flags in [SYN | ACK, FIN, 0] {
                    send(&raw, scan, [1, 1], flags, b"");
                }
                for (flags, data) in [(FIN | ACK, &b""[..]), (FIN | ACK, b"xx"), (RST, b"")] {
                    send(&raw, late, [1, 1], flags, data);
                }
            }
        });
        await_finding(&lab.router, DOCTOR, "firewall-drop", &json!({}));
        let report = lab.router.json(DOCTOR);
        assert_checked(&report, &[ID]);
        let mut findings = report["findings"].as_array().unwrap().iter();
        assert!(alarms(&report).is_empty() && findings.all(|it| it["id"] != ID), "{report:#}");
    });
}
