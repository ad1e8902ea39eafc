//! What watching kernel events costs: for a run, for the host's traffic, and under a flood.
//!
//! Needs root, iproute2, iputils-ping and Python 3. It takes about four minutes.
#![allow(clippy::unwrap_used)]

mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::time::{Duration, Instant};

use netdoc_linux::collect::cpu_time;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use support::{NETDOC, Peer, command, median, race, run, time_and_peak_kib};

const ROUNDS: usize = 41;
const BURST: Duration = Duration::from_millis(200);
/// Sends UDP datagrams from random source addresses, for this many seconds.
const FLOOD: &str = "
import os, socket, sys, time
out, end = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW), time.time() + float(sys.argv[1])
while time.time() < end:
    header = bytes.fromhex('4500001c000000004011000064') + os.urandom(3) + bytes([10, 0, 0, 1])
    out.sendto(header + bytes.fromhex('9c40003500080000'), ('10.0.0.1', 0))
";

fn main() {
    support::arguments();
    let peer = Peer::in_private_network();
    println!("| Measurement | Without events | With events | Difference |\n|---|---|---|---|");
    cost_of_a_run();
    under_a_flood(&peer);
    // On one core, all the work of both ends and of the programs is in the measured time.
    let mut first_core = CpuSet::new();
    first_core.set(0).unwrap();
    sched_setaffinity(Pid::from_raw(0), &first_core).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = || (TcpStream::connect(listener.local_addr().unwrap()), listener.accept());
    let [without, with] = compare(|| {
        let (client, server) = connect();
        let (mut client, (mut server, _)) = (client.unwrap(), server.unwrap());
        client.write_all(b"request").and_then(|()| server.read_exact(&mut [0; 7])).unwrap();
        server.write_all(b"answer").and_then(|()| client.read_exact(&mut [0; 6])).unwrap();
        drop(server);
    });
    row("One short connection, both ends", without, with);
    let (client, server) = connect();
    let (mut client, (mut server, _), mut block) =
        (client.unwrap(), server.unwrap(), vec![0; 65_536]);
    let [without, with] = compare(|| {
        client.write_all(&block).and_then(|()| server.read_exact(&mut block)).unwrap();
    });
    row("64 KiB of a bulk transfer, both ends", without, with);
}

fn row(what: &str, without_us: f64, with_us: f64) {
    let percent = (with_us / without_us - 1.0) * 100.0;
    println!("| {what} | {without_us:.1} us | {with_us:.1} us | {percent:+.1}% |");
}

fn cost_of_a_run() {
    let doctor = |flags: &[&'static str]| [&[NETDOC, "doctor"], flags].concat();
    assert!(run("netdoc doctor --json").replace(' ', "").contains("\"watched\":true"));
    let [without, with] = race(&[doctor(&["--no-events"]), doctor(&[])], 11)[..] else { return };
    let (ms, mb) = (|time: Duration| time.as_secs_f64() * 1e3, |kib: u64| kib as f64 / 1e3);
    let (before, after) = (ms(without.0), ms(with.0));
    println!("| `doctor`, time | {before:.0} ms | {after:.0} ms | {:+.0} ms |", after - before);
    let (before, after) = (mb(without.1), mb(with.1));
    println!(
        "| `doctor`, peak memory | {before:.0} MB | {after:.0} MB | {:+.0} MB |",
        after - before
    );
}

fn under_a_flood(peer: &Peer) {
    for rounds in ["3", "30"] {
        let mut flood = command(&peer.inside("python3 -c")).args([FLOOD, rounds]).spawn().unwrap();
        let (_, kib) = time_and_peak_kib(&[NETDOC, "doctor", "--watch", "--count", rounds]);
        assert!(flood.wait().unwrap().success());
        println!("| Peak memory in {rounds} s of a flood | | {:.0} MB | |", kib as f64 / 1e3);
    }
}

/// The median CPU time of one step in microseconds, while doctor watches without and with events.
fn compare(mut step: impl FnMut()) -> [f64; 2] {
    let mut time_with = |flags: &str| {
        let line = format!("netdoc doctor --watch --json --interval 500ms {flags}");
        let mut doctor = command(&line).stdout(Stdio::piped()).spawn().unwrap();
        // The burst fits between the first round's record and the second's.
        let mut records = BufReader::new(doctor.stdout.take().unwrap());
        records.read_line(&mut String::new()).unwrap();
        let (start, cpu_before, mut steps) = (Instant::now(), cpu_time(), 0.0);
        while start.elapsed() < BURST {
            step();
            steps += 1.0;
        }
        let each = cpu_time().saturating_sub(cpu_before).as_secs_f64() * 1e6 / steps;
        doctor.kill().and_then(|()| doctor.wait()).unwrap();
        each
    };
    let pairs = (0..ROUNDS).map(|_| (time_with("--no-events"), time_with("")));
    let (without, with) = pairs.unzip();
    [median(without), median(with)]
}
