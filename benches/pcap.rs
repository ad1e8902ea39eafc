//! A capture of a million packets, beside tshark listing its conversations.
//!
//! Needs root, iproute2, iputils-ping, tcpdump and tshark.
#![allow(clippy::unwrap_used)]

mod support;

use std::process::Stdio;

use support::{NETDOC, Peer, command, race};

fn main() {
    support::arguments();
    let peer = Peer::in_private_network();
    let mut server = command(&peer.inside(&format!("{NETDOC} load --listen 7000 --for 5m")))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    println!("| A million packets of | tshark | netdoc | Time | Memory |\n|---|---|---|---|---|");
    for (traffic, flags) in [
        ("100 long connections", "--connections 100"),
        ("a connection for each request", "--connections 20 --short"),
    ] {
        support::run("sysctl -qw net.ipv4.tcp_max_tw_buckets=0");
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut dump = command("tcpdump -Z root -i eth0 -s 128 -B 500000 -c 1000000 -w - tcp")
            .stdout(file.reopen().unwrap())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(std::time::Duration::from_secs(1));
        let mut load = command(&format!("netdoc load 10.0.0.2:7000 --for 2m {flags}"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        assert!(dump.wait().unwrap().success());
        load.kill().and_then(|()| load.wait()).unwrap();

        let path = file.path().to_str().unwrap();
        let commands =
            [vec!["tshark", "-n", "-q", "-z", "conv,tcp", "-r", path], vec![NETDOC, "pcap", path]];
        let [theirs, ours] = race(&commands, 1)[..] else { unreachable!() };
        let shown = |(time, kib): (std::time::Duration, u64)| {
            format!("{:.2} s, {} MB", time.as_secs_f64(), kib / 1024)
        };
        let (time, memory) = (theirs.0.div_duration_f64(ours.0), theirs.1 / ours.1);
        println!("| {traffic} | {} | {} | 1/{time:.0} | 1/{memory} |", shown(theirs), shown(ours));
    }
    server.kill().and_then(|()| server.wait()).unwrap();
}
