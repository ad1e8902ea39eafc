//! `netdoc ping` beside fping and iputils, in private namespaces.
//!
//! Needs root, iproute2, iputils-ping and fping.
#![allow(clippy::unwrap_used)]

mod support;

use serde_json::Value;
use support::{NETDOC, Peer, iputils_rtts_ms, median, race, run};

const ROUNDS: usize = 5;

fn main() {
    support::arguments();
    let _peer = Peer::in_private_network();
    println!("| Task | Peer | netdoc | Ratio |\n|---|---|---|---|");

    let sweep = "ping -q -c 1 -i 0 127.1.0.0/16";
    assert!(run(&format!("netdoc {sweep}")).contains("65,534 of 65,534 targets answered"));
    compare("Sweep of a /16", "fping -q -r 0 -i 0 -g 127.1.0.0/16", sweep);
    let flood = "ping -q -f -c 300000 10.0.0.2";
    compare("Flood of 300,000", flood, flood);
    let steady = "ping -q -c 500 -i 0.01 10.0.0.2";
    compare("500 probes at 10 ms", steady, steady);

    let (mut theirs, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        theirs.extend(iputils_rtts_ms(&run("ping -c 100 -i 0.02 10.0.0.2")));
        let records = run("netdoc ping --json -c 100 -i 0.02 10.0.0.2");
        ours.extend(
            records.lines().filter_map(|line| line.parse::<Value>().unwrap()["rtt_ms"].as_f64()),
        );
    }
    let [theirs, ours] = [theirs, ours].map(|rtts| median(rtts) * 1000.0);
    println!("| Median round trip | {theirs:.0} us | {ours:.0} us | {:+.0} us |", ours - theirs);
}

fn compare(task: &str, peer: &str, arguments: &str) {
    let commands =
        [peer.split(' ').collect(), [NETDOC].into_iter().chain(arguments.split(' ')).collect()];
    let [theirs, ours] = race(&commands, ROUNDS)[..] else { unreachable!() };
    let shown = |(time, kib): (std::time::Duration, u64)| {
        format!("{:.2} s, {} MB", time.as_secs_f64(), kib / 1024)
    };
    println!(
        "| {task} | {} | {} | {:.2} |",
        shown(theirs),
        shown(ours),
        ours.0.div_duration_f64(theirs.0)
    );
}
