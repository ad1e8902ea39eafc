//! The user-space engine beside what was asked of it, measured by iputils ping and iperf3 in private namespaces.
//!
//! Needs root, iproute2, iputils-ping and iperf3.
#![allow(clippy::unwrap_used)]

mod support;

use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use support::{Peer, command, median, run};

fn main() {
    support::arguments();
    let peer = Peer::in_private_network();
    let mut server =
        command(&peer.inside("timeout 600 iperf3 --server")).stdout(Stdio::null()).spawn().unwrap();
    println!("| Asked | Outbound | Inbound |\n|---|---|---|");

    let bare_ms = rtt_ms();
    for delay in [1, 10, 100, 1000] {
        row(&format!("--delay {delay}ms"), "median", |_, _| {
            format!("{:+.2} ms", rtt_ms() - bare_ms - f64::from(delay))
        });
    }
    for loss in [1, 10] {
        row(&format!("--loss {loss}%"), "10,000 pings", |_, _| {
            let report = run("ping -q -c 10000 -i 0.001 -W 1 10.0.0.2");
            report
                .split(", ")
                .find_map(|part| part.strip_suffix(" packet loss"))
                .unwrap()
                .to_owned()
        });
    }
    for mbit in [1, 10, 100] {
        // iperf3 counts 1,400 bytes of each frame's 1,442.
        let load = format!("--udp --length 1400 --bitrate {}M", mbit * 2);
        row(&format!("--rate {mbit}mbit --limit 50"), "UDP frames", |reverse, _| {
            format!(
                "{:+.1}%",
                (mbit_per_s(&load, reverse) * 1442.0 / 1400.0 / f64::from(mbit) - 1.0) * 100.0
            )
        });
    }
    for delay in [2, 100] {
        for control in ["cubic", "bbr"] {
            row(&format!("--delay {delay}ms"), control, |reverse, _| {
                format!("{:.0} Mbit/s", mbit_per_s(&format!("--congestion {control}"), reverse))
            });
        }
    }
    row("--delay 10ms", "idle for 3 s", |_, helper| {
        let runtime_ns =
            || read(helper, "schedstat").split(' ').next().unwrap().parse::<u64>().unwrap();
        let before = runtime_ns();
        std::thread::sleep(Duration::from_secs(3));
        format!("{} us of CPU", (runtime_ns() - before) / 1000)
    });
    row("--delay 1s --limit 10000", "a flood", |reverse, helper| {
        mbit_per_s("--udp --length 1400 --bitrate 500M", reverse);
        let status = read(helper, "status");
        format!(
            "{} at the peak",
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim()
        )
    });
    run(&format!("kill {}", server.id()));
    server.wait().unwrap();
}

/// `measure` is told whether the load must come from the peer, and the helper's pid.
fn row(flags: &str, what: &str, measure: impl Fn(&str, u64) -> String) {
    let [outbound, inbound] =
        [("egress", ""), ("ingress", "--reverse")].map(|(direction, reverse)| {
            let added = run(&format!(
                "netdoc netem add --json --dev eth0 --engine userspace --for 5m --direction \
                 {direction} {flags}"
            ));
            let figure = measure(
                reverse,
                added.parse::<Value>().unwrap()["applied"]["helper_pid"].as_u64().unwrap(),
            );
            run("netdoc netem del --dev eth0");
            figure
        });
    println!("| `{flags}`, {what} | {outbound} | {inbound} |");
}

fn read(pid: u64, file: &str) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap()
}

fn rtt_ms() -> f64 {
    // Each line has only three digits, and the summary has microseconds: so many runs of one.
    let pings: Vec<_> = (0..41)
        .map(|_| {
            std::thread::sleep(Duration::from_millis(23));
            command("ping -q -c 1 -W 5 10.0.0.2").stdout(Stdio::piped()).spawn().unwrap()
        })
        .collect();
    let rtt = |ping: std::process::Child| {
        let report = String::from_utf8(ping.wait_with_output().unwrap().stdout).unwrap();
        report.split_once(" = ").unwrap().1.split('/').next().unwrap().parse().unwrap()
    };
    median(pings.into_iter().map(rtt).collect())
}

/// What arrived, after two seconds to start up.
fn mbit_per_s(load: &str, reverse: &str) -> f64 {
    let report: Value =
        run(&format!("iperf3 --json --client 10.0.0.2 --time 5 --omit 2 {load} {reverse}"))
            .parse()
            .unwrap();
    report["end"]["sum_received"]["bits_per_second"].as_f64().unwrap() / 1e6
}
