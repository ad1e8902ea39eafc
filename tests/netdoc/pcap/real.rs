//! Real connections, captured live and by tcpdump.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::warnings;
use crate::lab::traffic::connection;
use crate::lab::{Host, Lab, Running, lab, wait_until};

/// How long one end took over each of its turns, as it measured that and as the other end did.
#[derive(Default)]
struct Turns {
    own: Vec<Duration>,
    seen_by_peer: Vec<Duration>,
}

impl Turns {
    /// A capture's median is between the two measurements, however busy the machine is.
    #[track_caller]
    fn assert_median(&self, reported_ms: &Value, is_captured_here: bool, round_trip_ms: f64) {
        const ROUNDING: f64 = 0.02;
        let median_ms = |times: &[Duration]| {
            let mut times = times.to_vec();
            times.sort();
            times[times.len() / 2].as_secs_f64() * 1000.0
        };
        // Elsewhere an estimate of the round trip is subtracted, which a late handshake makes too long.
        let least = if is_captured_here { median_ms(&self.own) } else { 0.0 };
        let most = median_ms(&self.seen_by_peer) - round_trip_ms;
        let range = least * (1.0 - ROUNDING)..most * (1.0 + ROUNDING);
        assert!(
            range.contains(&reported_ms.as_f64().unwrap()),
            "{reported_ms} is not in {range:?}"
        );
    }
}

/// Requests and responses with these waits before them. Adds to the server's turns and the client's.
fn converse(
    mut streams: [TcpStream; 2],
    rounds: usize,
    waits_ms: [u64; 2],
    turns: &mut [Turns; 2],
) {
    let mut peer_began = Instant::now();
    streams[1].write_all(&[0; 100]).unwrap();
    streams[0].read_exact(&mut [0; 100]).unwrap();
    let mut arrived = Instant::now();
    for end in [0, 1].into_iter().cycle().take(2 * rounds) {
        sleep(Duration::from_millis(waits_ms[end]));
        let began = Instant::now();
        streams[end].write_all(&[0; 100]).unwrap();
        streams[1 - end].read_exact(&mut [0; 100]).unwrap();
        turns[end].own.push(began - arrived);
        turns[end].seen_by_peer.push(peer_began.elapsed());
        (peer_began, arrived) = (began, Instant::now());
    }
}

/// `ss` lists a packet socket from when it is made, but it receives only once it is bound.
pub(super) fn start_capture(host: &Host, flags: &str) -> Running {
    let capture = host.start(&format!("pcap --for 5m {flags}"));
    wait_until("the capture", || {
        let sockets =
            host.enter(|| std::fs::read_to_string("/proc/thread-self/net/packet").unwrap());
        sockets.lines().any(|line| {
            let columns: Vec<&str> = line.split_whitespace().collect();
            let (protocol, is_running) = (columns[3], columns[5]);
            protocol == "0003" && is_running == "1"
        })
    });
    capture
}

pub(super) fn live(host: &Host, flags: &str, traffic: impl FnOnce()) -> Value {
    let capture = start_capture(host, &format!("--json {flags}"));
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
        let mut turns = <[Turns; 2]>::default();
        let report = live(&lab.server, "--dev eth0 --save /run/saved.pcap", || {
            let (client, server, _listener) = connection(lab, (lab.server.v6, 3306));
            converse([server, client], 15, [100, 20], &mut turns);
        });
        let service = &report["services"][0];
        assert!(
            service["server"] == "[fd00:2::2]:3306"
                && service["requests"] == 15
                && service["bottleneck"] == "server",
            "{report}"
        );
        turns[0].assert_median(&service["response_p50_ms"], true, 0.0);
        turns[1].assert_median(&service["think_p50_ms"], false, 0.0);
        assert_eq!(lab.client.json("pcap /run/saved.pcap")["services"], report["services"]);
        lab.server.netdoc("pcap --dev eth0 --save /run/saved.pcap").expect(2).says("file exists");
        lab.server.unprivileged("pcap --dev eth0").expect(2).says("CAP_NET_RAW");
        lab.server.netdoc("pcap --dev eth9").expect(2).says("not an interface");
    });
}

#[test]
fn a_router_and_loopback_show_each_packet_once() {
    lab(|lab| {
        // On two CPUs a veth reorders packets, and TCP then resends some. The kernel counts each
        // segment of those, and a capture only the large packet that holds them.
        let mut one_cpu = CpuSet::new();
        one_cpu.set(sched_getcpu().unwrap()).unwrap();
        sched_setaffinity(Pid::from_raw(0), &one_cpu).unwrap();
        let report = live(&lab.router, "--dev any", || transfer(lab, 2, 0));
        assert_eq!(report["services"][0]["server_bytes"], 2 << 20, "{report}");
        assert_eq!(report["retransmits"], lab.server.counter("TcpRetransSegs"), "{report}");
        let report = live(&lab.client, "--dev lo", || {
            let listener = lab.client.listen(([127, 0, 0, 1], 80), 1);
            let client = lab.client.connect(([127, 0, 0, 1], 80));
            converse([listener.accept().unwrap().0, client], 5, [1, 1], &mut Default::default());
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
        let capture = start_capture(&lab.client, "--dev eth0");
        lab.client.ip("link del eth0");
        capture.finish().expect(0).says("down or gone").says("nothing to analyse");
    });
}

#[test]
fn nagle_waits_for_a_delayed_ack_until_the_printed_option_is_set() {
    lab(|lab| {
        let two_writes = |has_nodelay| {
            live(&lab.client, "--dev eth0 --port 80", || {
                let (mut client, mut server, _listener) = connection(lab, (lab.server.v4, 80));
                client.set_nodelay(has_nodelay).unwrap();
                for _ in 0..20 {
                    client.write_all(&[0; 10]).and_then(|()| client.write_all(&[0; 90])).unwrap();
                    server
                        .read_exact(&mut [0; 100])
                        .and_then(|()| server.write_all(b"ok"))
                        .unwrap();
                    client.read_exact(&mut [0; 2]).unwrap();
                }
            })
        };
        let report = two_writes(false);
        assert!(
            warnings(&report).contains(&"nagle-delay")
                && report.to_string().contains("TCP_NODELAY"),
            "{report}"
        );
        let report = two_writes(true);
        assert!(
            report["services"][0]["requests"] == 20 && !warnings(&report).contains(&"nagle-delay"),
            "{report}"
        );
    });
}

#[test]
fn a_live_capture_counts_all_of_a_packet_over_64_kib() {
    lab(|lab| {
        lab.server.ip("link set eth0 gso_max_size 185000");
        let report = live(&lab.server, "--dev eth0", || {
            let (mut client, mut server, _listener) = connection(lab, (lab.server.v6, 80));
            thread::scope(|scope| {
                scope.spawn(move || server.write_all(&vec![0; 19 << 20]).unwrap());
                client.read_to_end(&mut Vec::new()).unwrap();
            });
        });
        assert_eq!(report["services"][0]["server_bytes"], 19 << 20, "{report}");
    });
}

#[test]
fn a_live_capture_sees_a_slow_reader_close_its_window() {
    lab(|lab| {
        lab.client.sysctl("net.ipv4.tcp_rmem", "4096 65536 65536");
        let report = live(&lab.server, "--dev eth0", || transfer(lab, 1, 25));
        assert!(warnings(&report).contains(&"zero-window"), "{report}");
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
        let (client, server, _listener) = connection(lab, (lab.server.v4, 3306));
        // More handshakes, since on a busy machine the delay of any one may be late.
        let _idle = [(); 2].map(|()| lab.client.connect((lab.server.v4, 3306)));
        let mut turns = <[Turns; 2]>::default();
        converse([server, client], 9, [150, 300], &mut turns);
        for (dump, place) in dumps {
            let service = &dump.finish(&lab.client)["services"][0];
            assert!(
                service["captured_at"] == place
                    && service["bottleneck"] == "client"
                    && service["requests"] == 9,
                "{service}"
            );
            turns[0].assert_median(&service["response_p50_ms"], place == "server", 40.0);
            turns[1].assert_median(&service["think_p50_ms"], place == "client", 40.0);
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
