//! `load` beside wrk, against nginx over a veth pair.
//!
//! Needs root, iproute2, iputils-ping, nginx and wrk.
#![allow(clippy::unwrap_used)]

mod support;

use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use support::{Peer, command, median, memory_kib};

const ROUNDS: usize = 7;

fn main() {
    support::own_run_folder();
    let peer = Peer::in_private_network();
    let _nginx = peer.nginx("listen 80; return 200 ok;");
    let of_wrk = |output: &str| {
        output.split_once("Requests/sec:")?.1.split_whitespace().next()?.parse().ok()
    };
    let of_netdoc =
        |output: &str| output.lines().last()?.parse::<Value>().ok()?["throughput_per_s"].as_f64();
    let round = |_| {
        (
            measure("wrk -t 1 -c 100 -d 3s http://10.0.0.2/", of_wrk),
            measure("netdoc load --json --connections 100 --for 3s http://10.0.0.2/", of_netdoc),
        )
    };
    let (theirs, ours): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    for (name, place) in
        [("Requests a second", 0), ("Memory (PSS) in KiB", 1), ("Of that, anonymous", 2)]
    {
        let [theirs, ours] =
            [&theirs, &ours].map(|runs| median(runs.iter().map(|run| run[place]).collect()));
        println!("{name}: wrk {theirs:.0}, netdoc {ours:.0}, ratio {:.2}", ours / theirs);
    }
}

fn measure(line: &str, rate: impl Fn(&str) -> Option<f64>) -> [f64; 3] {
    let child = command(line).stdout(Stdio::piped()).spawn().unwrap();
    std::thread::sleep(Duration::from_secs(2));
    let [all, anonymous] =
        ["Pss:", "Pss_Anon:"].map(|field| memory_kib(&child.id().to_string(), field) as f64);
    let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    [rate(&output).unwrap(), all, anonymous]
}
