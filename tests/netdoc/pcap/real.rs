//! Real connections, captured live and by tcpdump.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::{assert_near, warnings};
use crate::lab::traffic::connection;
use crate::lab::{Host, Lab, lab, wait_until};

/// The median times in ms, as the two programs measured them: a busy machine oversleeps.
fn converse(
    client: TcpStream,
    server: TcpStream,
    rounds: usize,
    [service_ms, pause_ms]: [u64; 2],
) -> [f64; 2] {
    let answer = |mut stream: TcpStream, wait_ms| {
        let mut times: Vec<Duration> = (0..rounds)
            .map(|_| {
                stream.read_exact(&mut [0; 100]).unwrap();
                let start = Instant::now();
                sleep(Duration::from_millis(wait_ms));
                let took = start.elapsed();
                stream.write_all(&[0; 100]).unwrap();
                took
            })
            .collect();
        times.sort();
        (times[rounds / 2].as_secs_f64() * 1000.0, stream)
    };
    (&client).write_all(&[0; 100]).unwrap();
    thread::scope(|scope| {
        let pausing = scope.spawn(|| answer(client, pause_ms));
        let (serving, mut server) = answer(server, service_ms);
        server.read_exact(&mut [0; 100]).unwrap();
        [serving, pausing.join().unwrap().0]
    })
}

fn live(host: &Host, flags: &str, traffic: impl FnOnce()) -> Value {
    let capture = host.start(&format!("pcap --json --for 1m {flags}"));
    wait_until("the capture", || host.tool("ss -H0").contains("p_dgr"));
    traffic();
    capture.stop(Signal::SIGINT).expect(0).json()
}

struct Tcpdump(Child, String);

impl Tcpdump {
    fn start(host: &Host, name: &str, flags: &str) -> Self {
        let path = format!("/run/{name}.pcap");
        let mut command = host.command(
            "tcpdump",
            &format!("-Z root --immediate-mode -U -s 128 -B 32768 -w - {flags}"),
        );
        let mut child = command
            .stdout(std::fs::File::create(&path).unwrap())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        assert!(
            BufReader::new(child.stderr.as_mut().unwrap())
                .lines()
                .any(|line| line.unwrap().contains("listening on"))
        );
        Self(child, path)
    }

    /// The report, after checking its counts against tshark's.
    fn finish(mut self, host: &Host) -> Value {
        let mut size = 0;
        wait_until("tcpdump to catch up", || {
            sleep(Duration::from_millis(200));
            let now = std::fs::metadata(&self.1).unwrap().len();
            std::mem::replace(&mut size, now) == now
        });
        kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGINT).unwrap();
        self.0.wait().unwrap();
        let report = host.json(&format!("pcap {}", self.1));
        let fields = "-e tcp.stream -e tcp.analysis.retransmission -e tcp.analysis.out_of_order";
        let rows = host.tool(&format!("tshark -n -r {} -T fields {fields}", self.1));
        let rows: Vec<Vec<&str>> = rows.lines().map(|row| row.split('\t').collect()).collect();
        assert_eq!(report["packets"], rows.len());
        assert_eq!(
            report["connections"],
            rows.iter().filter_map(|row| row[0].parse::<u64>().ok()).max().unwrap() + 1
        );
        if report["duplicate_packets"] == 0 {
            // tshark calls a resend out of order if it comes within a round trip of the handshake's.
            let [resent, either] = [1..2, 1..3].map(|columns| {
                rows.iter().filter(|row| !row[columns.clone()].concat().is_empty()).count() as u64
            });
            let reordered = report["services"][0]["reordered"].as_u64().unwrap();
            assert_eq!(
                report["retransmits"].as_u64().unwrap() + reordered,
                either,
                "tshark has {resent} resent"
            );
        }
        report
    }
}

fn transfer(lab: &Lab, megabytes: usize, pause_ms: u64) {
    let (mut client, mut server, _listener) = connection(lab, (lab.server.v4, 80));
    thread::scope(|scope| {
        scope.spawn(move || server.write_all(&vec![0; megabytes << 20]).unwrap());
        let mut buffer = vec![0; 1 << 14];
        while client.read(&mut buffer).unwrap() > 0 {
            sleep(Duration::from_millis(pause_ms));
        }
    });
}

#[test]
fn a_live_capture_times_a_server_and_saves_what_it_saw() {
    lab(|lab| {
        let mut times = [0.0; 2];
        let report = live(&lab.server, "--dev eth0 --save /run/saved.pcap", || {
            let (client, server, _listener) = connection(lab, (lab.server.v6, 3306));
            times = converse(client, server, 15, [100, 60]);
        });
        let service = &report["services"][0];
        assert!(
            service["server"] == "[fd00:2::2]:3306"
                && service["requests"] == 15
                && service["bottleneck"] == "server",
            "{report}"
        );
        assert_near(&service["response_p50_ms"], times[0], 0.05);
        assert_near(&service["think_p50_ms"], times[1], 0.05);
        assert_eq!(lab.client.json("pcap /run/saved.pcap")["services"], report["services"]);
        lab.server.netdoc("pcap --dev eth0 --save /run/saved.pcap").expect(2).says("file exists");
        lab.server.unprivileged("pcap --dev eth0").expect(2).says("CAP_NET_RAW");
        lab.server.netdoc("pcap --dev eth9").expect(2).says("not an interface");
    });
}

#[test]
fn a_router_and_loopback_show_each_packet_once() {
    lab(|lab| {
        let report = live(&lab.router, "--dev any", || transfer(lab, 2, 0));
        assert_eq!(report["services"][0]["server_bytes"], 2 << 20, "{report}");
        assert_eq!(report["retransmits"], lab.server.counter("TcpRetransSegs"), "{report}");
        let report = live(&lab.client, "--dev lo", || {
            let listener = lab.client.listen(([127, 0, 0, 1], 80), 1);
            converse(
                lab.client.connect(([127, 0, 0, 1], 80)),
                listener.accept().unwrap().0,
                5,
                [1, 1],
            );
        });
        assert!(
            report["duplicate_packets"] == 0
                && report["retransmits"] == 0
                && report["services"][0]["requests"] == 5
        );
    });
}

#[test]
fn an_interface_that_vanishes_ends_the_capture_with_a_note() {
    lab(|lab| {
        let capture = lab.client.start("pcap --dev eth0 --for 1m");
        wait_until("the capture", || lab.client.tool("ss -H0").contains("p_dgr"));
        lab.client.ip("link del eth0");
        capture.finish().expect(0).says("down or gone").says("nothing is known");
    });
}

#[test]
fn nagle_waits_for_a_delayed_ack_and_nodelay_does_not() {
    lab(|lab| {
        for (port, nodelay) in [(80, false), (81, true)] {
            let report = live(&lab.client, &format!("--dev eth0 --port {port}"), || {
                let (mut client, mut server, _listener) = connection(lab, (lab.server.v4, port));
                client.set_nodelay(nodelay).unwrap();
                for _ in 0..12 {
                    client.write_all(&[0; 10]).and_then(|()| client.write_all(&[0; 90])).unwrap();
                    server
                        .read_exact(&mut [0; 100])
                        .and_then(|()| server.write_all(b"ok"))
                        .unwrap();
                    client.read_exact(&mut [0; 2]).unwrap();
                }
            });
            assert_eq!(
                warnings(&report),
                if nodelay { vec![] } else { vec!["nagle-delay"] },
                "{report}"
            );
            let verdict = report["services"][0]["verdict"].as_str().unwrap();
            assert!(nodelay || verdict.contains("the client holds its requests back"), "{report}");
        }
    });
}

#[test]
fn a_slow_reader_shuts_its_window_and_a_slow_link_does_not() {
    lab(|lab| {
        lab.client.sysctl("net.ipv4.tcp_rmem", "4096 65536 65536");
        let report = live(&lab.server, "--dev eth0", || transfer(lab, 1, 25));
        assert_eq!(warnings(&report), ["zero-window"], "{report}");
        assert!(
            report["services"][0]["pattern"] == "streaming"
                && report["services"][0]["bottleneck"] == "client",
            "{report}"
        );

        lab.client.sysctl("net.ipv4.tcp_rmem", "4096 2000000 6000000");
        lab.router.tool("tc qdisc add dev to-client root tbf rate 8mbit burst 3000 limit 3000000");
        for host in [&lab.client, &lab.server] {
            let report = live(host, "--dev eth0", || transfer(lab, 1, 0));
            assert!(
                report["services"][0]["bottleneck"] == "network"
                    && !warnings(&report).contains(&"zero-window"),
                "{report}"
            );
        }
    });
}

#[test]
#[ignore = "needs tcpdump and tshark"]
fn tcpdump_at_each_hop_gives_the_known_times() {
    lab(|lab| {
        lab.router.netdoc("netem add --dev to-client --delay 20ms").expect(0);
        lab.router.netdoc("netem add --dev to-server --delay 20ms").expect(0);
        lab.client.tool("ping -c 1 10.0.2.2");
        let taps = [
            (&lab.client, "client", "-i eth0"),
            (&lab.server, "server", "-i any -y LINUX_SLL"),
            (&lab.router, "network", "-i any -y LINUX_SLL2"),
        ];
        let dumps = taps.map(|(host, name, flags)| (Tcpdump::start(host, name, flags), name));
        // Several handshakes, since on a busy machine the delay of any one may be late.
        let times = thread::scope(|scope| {
            let listener = lab.server.listen((lab.server.v4, 3306), 8);
            let talks: Vec<_> = (0..3)
                .map(|_| {
                    let (client, server) =
                        (lab.client.connect((lab.server.v4, 3306)), listener.accept().unwrap().0);
                    scope.spawn(|| converse(client, server, 9, [150, 250]))
                })
                .collect();
            talks.into_iter().map(|talk| talk.join().unwrap()).last().unwrap()
        });
        for (dump, place) in dumps {
            let service = &dump.finish(&lab.client)["services"][0];
            assert!(
                service["captured_at"] == place
                    && service["bottleneck"] == "client"
                    && service["requests"] == 27,
                "{service}"
            );
            assert_near(&service["response_p50_ms"], times[0], 0.05);
            assert_near(&service["think_p50_ms"], times[1], 0.05);
        }
    });
}

#[test]
#[ignore = "needs tcpdump, tshark and nftables"]
fn retransmits_agree_with_tshark_and_with_the_kernel() {
    lab(|lab| {
        lab.server.ip("link set eth0 gso_max_segs 1");
        lab.router.firewall("forward", "tcp sport 80 meta length > 1000 numgen inc mod 37 0 drop");
        let dumps = [(&lab.server, "sender"), (&lab.client, "receiver")]
            .map(|(host, name)| Tcpdump::start(host, name, "-i eth0 tcp"));
        transfer(lab, 2, 0);
        let [at_sender, at_receiver] = dumps.map(|dump| dump.finish(&lab.client));
        assert_eq!(
            at_sender["retransmits"],
            lab.server.counter("TcpRetransSegs") + lab.client.counter("TcpRetransSegs")
        );
        for report in [at_sender, at_receiver] {
            assert!(warnings(&report).contains(&"tcp-retransmits"), "{report}");
        }
    });
}
