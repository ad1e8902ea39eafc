//! `load` beside a minimal epoll echo pair, and its memory with a million connections.
//!
//! Needs root, iproute2, iputils-ping, procps and 10 GB of free memory. An argument gives another count.
#![allow(clippy::unwrap_used)]

mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use serde_json::Value;
use support::{Peer, command, median, memory_kib, run};

const CONNECTIONS: usize = 100;
const SECONDS: u64 = 3;

fn main() {
    let arguments = support::arguments();
    if arguments == ["serve"] {
        let listener = TcpListener::bind("10.0.0.2:7001").unwrap();
        println!("listening");
        echo(listener.incoming().take(CONNECTIONS).map(Result::unwrap).collect());
        return;
    }
    let peer = Peer::in_private_network();
    let (theirs, ours): (Vec<f64>, Vec<f64>) =
        (0..5).map(|_| (bare_per_s(&peer), netdoc_per_s(&peer))).unzip();
    let (theirs, ours) = (median(theirs), median(ours));
    println!(
        "Round trips a second: bare {theirs:.0}, netdoc {ours:.0}, ratio {:.2}",
        ours / theirs
    );
    hold(&peer, arguments.first().map_or(1_000_000, |count| count.parse().unwrap()));
}

/// Sends back what arrives, until the other end closes or the time is up. Gives the count.
fn echo(mut streams: Vec<TcpStream>) -> u64 {
    let epoll = Epoll::new(EpollCreateFlags::empty()).unwrap();
    for (stream, place) in streams.iter().zip(0..) {
        stream.set_nodelay(true).unwrap();
        epoll.add(stream, EpollEvent::new(EpollFlags::EPOLLIN, place)).unwrap();
    }
    let (mut events, mut message, mut count) = ([EpollEvent::empty(); CONNECTIONS], [0; 8], 0);
    let end = Instant::now() + Duration::from_secs(SECONDS);
    while Instant::now() < end {
        let ready = epoll.wait(&mut events, EpollTimeout::from(100_u8)).unwrap();
        for event in &events[..ready] {
            let stream = &mut streams[usize::try_from(event.data()).unwrap()];
            if stream.read_exact(&mut message).and_then(|()| stream.write_all(&message)).is_err() {
                return count;
            }
            count += 1;
        }
    }
    count
}

/// Returns once it has printed its first line.
fn start_server(peer: &Peer, line: &str) -> Child {
    let mut server =
        command(&peer.inside(line)).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    server
}

fn stop(mut child: Child) {
    child.kill().and_then(|()| child.wait()).unwrap();
}

fn bare_per_s(peer: &Peer) -> f64 {
    let server =
        start_server(peer, &format!("{} serve", std::env::current_exe().unwrap().display()));
    let connect = |_| {
        let mut stream = TcpStream::connect("10.0.0.2:7001").unwrap();
        stream.write_all(&[0; 8]).unwrap();
        stream
    };
    let count = echo((0..CONNECTIONS).map(connect).collect());
    stop(server);
    count as f64 / SECONDS as f64
}

fn netdoc_server(peer: &Peer) -> Child {
    start_server(peer, &format!("{} load --listen 7000 --for 5m", support::NETDOC))
}

fn netdoc_per_s(peer: &Peer) -> f64 {
    let server = netdoc_server(peer);
    let output = run(&format!(
        "netdoc load 10.0.0.2:7000 --json --connections {CONNECTIONS} --for {SECONDS}s"
    ));
    stop(server);
    let summary: Value = output.lines().last().unwrap().parse().unwrap();
    summary["throughput_per_s"].as_f64().unwrap()
}

fn hold(peer: &Peer, count: u64) {
    (10..110).for_each(|host| _ = run(&format!("ip addr add 10.0.0.{host}/24 dev eth0")));
    let server = netdoc_server(peer);
    let line = format!("netdoc load 10.0.0.2:7000 --json --connections {count} --idle --for 100s");
    let mut client = command(&line).stdout(Stdio::piped()).spawn().unwrap();
    let mut records = BufReader::new(client.stdout.take().unwrap()).lines();
    let held = records
        .by_ref()
        .map(|line| line.unwrap().parse::<Value>().unwrap())
        .find(|record| record["open"] == count || record["type"] == "summary")
        .unwrap();
    assert_eq!(held["open"], count, "{held}");
    // The server may still be accepting the last few.
    std::thread::sleep(Duration::from_secs(1));
    let [at_client, at_server] =
        [&client, &server].map(|child| memory_kib(&child.id().to_string(), "Pss:") * 1024 / count);
    println!(
        "{count} connections in {:.0} s; bytes for each: client {at_client}, server {at_server}",
        held["elapsed_s"].as_f64().unwrap()
    );
    [client, server].into_iter().for_each(stop);
}
