//! Peak memory after a short run and after a long one. Needs root, iproute2 and iputils-ping.
#![allow(clippy::unwrap_used)]

mod support;

use support::{NETDOC, Peer, time_and_peak_kib};

fn main() {
    support::arguments();
    let _peer = Peer::in_private_network();
    println!("| Command | Short run | Long run |\n|---|---|---|");
    for (arguments, counts) in [
        ("ping --json --flood 10.0.0.2", ["10000", "1000000"]),
        ("drops --json --watch --interval 1ms", ["100", "10000"]),
        ("doctor --json --watch --interval 1ms", ["100", "10000"]),
    ] {
        let [short, long] = counts.map(|count| {
            let words = [NETDOC].into_iter().chain(arguments.split(' ')).chain(["--count", count]);
            let (_, kib) = time_and_peak_kib(&words.collect::<Vec<_>>());
            format!("{:.1} MB for {count}", kib as f64 / 1024.0)
        });
        println!("| `{arguments}` | {short} | {long} |");
    }
}
