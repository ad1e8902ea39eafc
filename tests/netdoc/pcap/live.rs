//! Live captures of tunnels, UDP and DNS, and the processes that they name.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;

use nix::libc;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use super::frames::{Frames, TUNNELS, dns, wrapped};
use super::real::{live, start_capture};
use super::warnings;
use crate::lab::traffic::connection;
use crate::lab::{Host, Lab, lab, wait_until};

/// Five requests, on a connection that stays open.
fn exchange(lab: &Lab, to: SocketAddr) -> [TcpStream; 2] {
    let (mut client, mut server, _listener) = connection(lab, to);
    for _ in 0..5 {
        client.write_all(&[0; 100]).and_then(|()| server.read_exact(&mut [0; 100])).unwrap();
        server.write_all(&[0; 500]).and_then(|()| client.read_exact(&mut [0; 500])).unwrap();
    }
    [client, server]
}

/// Captures a connection through a tunnel on the underlay, and on all interfaces at once.
pub(crate) fn a_tunnel_is_read(lab: &Lab, name: &str, kind: &dyn Fn(&Host, &Host) -> String) {
    for (host, peer, number) in [(&lab.client, &lab.server, 1), (&lab.server, &lab.client, 2)] {
        let kind = kind(host, peer);
        host.ip(&format!("link add tun up type {kind}\naddr add 10.9.0.{number}/24 dev tun"));
    }
    for dev in ["eth0", "any"] {
        let flags = format!("--dev {dev} --port 80 --no-events --save /run/tunnel.pcap");
        let resent = || lab.client.counter("TcpRetransSegs") + lab.server.counter("TcpRetransSegs");
        let (before, mut open) = (resent(), None);
        let report =
            live(&lab.server, &flags, || open = Some(exchange(lab, ([10, 9, 0, 2], 80).into())));
        let service = &report["services"][0];
        assert!(
            service["server"] == "10.9.0.2:80"
                && service["server_bytes"] == 2500
                && report["connections"] == 1,
            "{report}"
        );
        assert!(report["retransmits"].as_u64().unwrap() <= resent() - before, "{report}");
        assert!(report["tunnel_packets"][name].as_u64() >= Some(13), "{report}");
        assert_eq!(report["duplicate_packets"].as_u64() >= Some(13), dev == "any", "{report}");
        assert_eq!(
            lab.client.json("pcap /run/tunnel.pcap --port 80")["services"][0]["server_bytes"],
            2500
        );
        std::fs::remove_file("/run/tunnel.pcap").unwrap();
        drop(open);
        wait_until("the connection to close", || {
            [&lab.client, &lab.server]
                .iter()
                .all(|host| host.tool("ss -Htn exclude time-wait").is_empty())
        });
    }
    for host in [&lab.client, &lab.server] {
        host.ip("link del tun");
    }
}

#[test]
fn a_live_capture_reads_vxlan_over_both_families() {
    lab(|lab| {
        a_tunnel_is_read(lab, "VXLAN", &|_, peer| {
            format!("vxlan id 7 remote {} dstport 4789", peer.v4)
        });
        a_tunnel_is_read(lab, "VXLAN", &|own, peer| {
            format!("vxlan id 7 local {} remote {} dstport 7777", own.v6, peer.v6)
        });
    });
}

/// Sends frames as they are, from the host's eth0.
#[allow(unsafe_code, reason = "nix cannot make the address of a packet socket")]
fn inject(host: &Host, frames: &Frames) {
    host.enter(|| {
        let socket = Socket::new(Domain::PACKET, Type::RAW, None).unwrap();
        // SAFETY: a `sockaddr_ll` holds only numbers.
        let mut to: libc::sockaddr_ll = unsafe { std::mem::zeroed() };
        to.sll_ifindex = nix::net::if_::if_nametoindex("eth0").unwrap().cast_signed();
        for (_, frame) in frames {
            let size = size_of_val(&to).try_into().unwrap();
            // SAFETY: both pointers are valid for the lengths that are given with them.
            let sent = unsafe {
                libc::sendto(
                    socket.as_raw_fd(),
                    frame.as_ptr().cast(),
                    frame.len(),
                    0,
                    (&raw const to).cast(),
                    size,
                )
            };
            assert_eq!(sent.cast_unsigned(), frame.len());
        }
    });
}

#[test]
fn a_live_capture_reads_the_tunnels_that_this_kernel_need_not_have() {
    lab(|lab| {
        let packets = super::tunnels::conversation(true)[..2].to_vec();
        let frames: Vec<_> = TUNNELS.iter().flat_map(|(_, wrap)| wrapped(&packets, wrap)).collect();
        let report = live(&lab.router, "--dev to-client --no-events", || {
            inject(&lab.client, &frames);
            // This connection's packets follow those frames over the same link.
            drop(lab.client.enter(|| TcpStream::connect((lab.router.v4, 9))));
        });
        for (name, _) in TUNNELS {
            let sent = 2 * TUNNELS.iter().filter(|tunnel| tunnel.0 == *name).count();
            assert_eq!(report["tunnel_packets"][name], sent, "{name}: {report}");
        }
    });
}

#[test]
#[ignore = "needs nftables"]
fn a_live_capture_reads_a_firewalls_log_group() {
    lab(|lab| {
        lab.server.firewall("input", "tcp dport 80 log group 5");
        lab.server.firewall("output", "tcp sport 80 log group 5");
        let capture =
            lab.server.start("pcap --for 5m --json --no-events --dev nflog:5 --save /run/log.pcap");
        wait_until("the capture", || std::fs::exists("/run/log.pcap").unwrap());
        lab.server
            .netdoc("pcap --dev nflog:5 --no-events")
            .expect(2)
            .says("no other program reads");
        exchange(lab, (lab.server.v4, 80).into());
        let report = capture.stop(Signal::SIGINT).expect(0).json();
        for report in [report, lab.client.json("pcap /run/log.pcap")] {
            let service = &report["services"][0];
            assert!(service["requests"] == 5 && service["server_bytes"] == 2500, "{report}");
        }
    });
}

fn ask(socket: &UdpSocket, server: &UdpSocket, id: u16, code: u16) {
    socket.send_to(&dns(id, None, "db.example", 1), server.local_addr().unwrap()).unwrap();
    let from = server.recv_from(&mut [0; 512]).unwrap().1;
    server.send_to(&dns(id, Some(code), "db.example", 1), from).unwrap();
    socket.recv(&mut [0; 512]).unwrap();
}

fn processes(report: &Value) -> Vec<String> {
    let words = |it: &Value| {
        ["protocol", "server", "role", "process"].map(|key| it[key].as_str().unwrap()).join(" ")
    };
    report["processes"].as_array().unwrap().iter().map(words).collect()
}

#[test]
fn a_live_capture_shows_udp_with_its_errors_and_names_the_sender() {
    lab(|lab| {
        for (own, to) in [(lab.client.v4, lab.server.v4), (lab.client.v6, lab.server.v6)] {
            let (sender, sink) = (lab.client.udp((own, 41_000)), lab.server.udp((to, 8125)));
            let traffic = || {
                sender.connect((to, 8125)).unwrap();
                for _ in 0..3 {
                    sender.send(b"hits:1|c").and_then(|_| sink.recv(&mut [0; 9])).unwrap();
                }
            };
            let report = live(&lab.client, "--dev eth0 --no-events", traffic);
            assert!(
                report["udp_flows"][0]["client_datagrams"] == 3 && report["findings"] == json!([]),
                "{report}"
            );
            drop(sink);
            let report = live(&lab.client, "--dev eth0 --no-events", || {
                for _ in 0..3 {
                    sender.send(b"hits:1|c").unwrap();
                    sender.recv(&mut [0]).unwrap_err();
                }
            });
            assert_eq!(warnings(&report), ["udp-no-listener"], "{report}");
            assert_eq!(report["udp_flows"][0]["icmp_errors"][0]["count"], 3);
            assert_eq!(report["findings"][0]["subjects"][0]["pid"], std::process::id());
        }
    });
}

#[test]
fn a_live_capture_reads_dns_and_saves_its_questions() {
    lab(|lab| {
        let (socket, server) =
            (lab.client.udp((lab.client.v4, 0)), lab.server.udp((lab.server.v4, 53)));
        let report = live(&lab.client, "--dev eth0 --no-events --save /run/dns.pcap", || {
            (0..6).for_each(|id| ask(&socket, &server, id, [0, 3, 2][usize::from(id % 3)]));
        });
        let codes = json!({"NOERROR": 2, "NXDOMAIN": 2, "SERVFAIL": 2});
        assert_eq!(report["dns_servers"][0]["response_codes"], codes, "{report}");
        assert!(
            warnings(&report).contains(&"dns-errors")
                && report.to_string().contains("A db.example")
        );
        assert_eq!(lab.client.json("pcap /run/dns.pcap")["dns_servers"], report["dns_servers"]);
    });
}

#[test]
fn a_live_capture_names_the_processes_of_this_host_only() {
    lab(|lab| {
        let to = SocketAddr::new(lab.server.v4, 80);
        let (listener, sink) =
            (lab.server.listen(([0; 4], 80), 9), lab.server.udp(([0_u16; 8], 514)));
        let _web = lab.server.holder("web", vec![listener], None);
        let _syslog = lab.server.holder("syslog", vec![sink], None);
        // The router has the same port open, and only forwards.
        let _admin = lab.router.holder("admin", vec![lab.router.listen(([0; 4], 80), 9)], None);
        let (stream, datagrams) =
            (lab.client.tcp_socket(to.ip()), lab.client.udp((lab.client.v4, 0)));
        let [mut on_client, mut on_router] = [Value::Null, Value::Null];
        let on_server = live(&lab.server, "--dev eth0 --no-events", || {
            on_router = live(&lab.router, "--dev any --no-events", || {
                on_client = live(&lab.client, "--dev eth0 --no-events", || {
                    stream.connect(&to.into()).unwrap();
                    datagrams.send_to(b"<14>hello", (to.ip(), 514)).unwrap();
                    wait_until("the datagram", || !lab.server.tool("ss -Hulnm").contains("(r0,"));
                });
            });
        });
        assert_eq!(
            processes(&on_server),
            ["tcp 10.0.2.2:80 server web", "udp 10.0.2.2:514 server syslog"]
        );
        assert!(
            on_router["connections"] == 1 && on_router["processes"] == json!([]),
            "{on_router}"
        );
        let clients = on_client["processes"].as_array().unwrap();
        assert!(
            clients.len() == 2
                && clients
                    .iter()
                    .all(|it| it["role"] == "client" && it["pid"] == std::process::id()),
            "{on_client}"
        );
    });
}

#[test]
#[ignore = "needs root on the host"]
fn kernel_events_name_a_process_that_has_ended() {
    lab(|lab| {
        let _listener = lab.server.listen((lab.server.v4, 80), 9);
        let mut reports = Vec::new();
        for flags in ["", "--no-events"] {
            let capture = start_capture(&lab.client, &format!("--json --dev eth0 {flags}"));
            // Stopped, it cannot find the socket while that is open.
            capture.signal(Signal::SIGSTOP);
            waitpid(capture.pid(), Some(WaitPidFlag::WUNTRACED)).unwrap();
            let mut short = lab.client.command("bash", "-c");
            assert!(short.arg(": </dev/tcp/10.0.2.2/80").status().unwrap().success());
            capture.signal(Signal::SIGCONT);
            reports.push(capture.stop(Signal::SIGINT).expect(0).json());
        }
        assert_eq!(processes(&reports[0]), ["tcp 10.0.2.2:80 client bash"]);
        assert!(
            processes(&reports[1]).is_empty()
                && reports[1]["notes"].to_string().contains("closed too soon"),
            "{}",
            reports[1]
        );
    });
}
