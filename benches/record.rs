//! What the recorder costs, and how fast a day and a week of its samples are read.
//!
//! Needs root, iproute2, iputils-ping and Python 3. It takes about ten minutes.
#![allow(clippy::unwrap_used)]

mod support;

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use netdoc_core::store::recording::{Decoder, Encoder, Sample, Span};
use support::{NETDOC, Peer, command, race, run, time_and_peak_kib};

const SAMPLES_IN_A_FILE: i64 = 360;
const INTERVAL_US: i64 = 10_000_000;

fn main() {
    if let [first] = &support::arguments()[..] {
        return cost(first);
    }
    let _peer = Peer::in_private_network();
    support::own_run_folder();
    let mut traffic =
        command("ping -q -i 0.01 -w 60 10.0.0.2").stdout(Stdio::null()).spawn().unwrap();
    run("netdoc record --dir /run/real --interval 100ms --for 45s");
    traffic.kill().and_then(|()| traffic.wait()).unwrap();
    let day_bytes = days_of_samples("/run/day", 1);
    days_of_samples("/run/week", 7);
    println!(
        "| What | Result |\n|---|---|\n| A day on the disk | {:.1} MB |",
        day_bytes as f64 / 1e6
    );
    let reads = [
        vec![NETDOC, "doctor", "--from", "/run/day"],
        vec![NETDOC, "doctor", "--from", "/run/week", "--at", "1970-01-04T03:59:00Z"],
    ];
    for (what, (time, kib)) in
        ["Listing a day's episodes", "`--at` in a week"].iter().zip(race(&reads, 3))
    {
        println!("| {what} | {time:.2?}, {} MB |", kib / 1000);
    }
    for seconds in [3, 300] {
        let (folder, duration) = (format!("/run/long-{seconds}"), format!("{seconds}s"));
        let (_, kib) = time_and_peak_kib(&[
            NETDOC,
            "record",
            "--dir",
            &folder,
            "--interval",
            "1ms",
            "--for",
            &duration,
        ]);
        let history: serde_json::Value =
            run(&format!("netdoc --json doctor --from {folder}")).parse().unwrap();
        println!(
            "| Peak memory after {} samples | {:.1} MB |",
            history["samples"],
            kib as f64 / 1000.0
        );
    }
    cost("a quiet host");
    let mut among =
        std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/many-sockets"));
    assert!(
        among
            .arg("100000")
            .arg(std::env::current_exe().unwrap())
            .arg("100,000 sockets")
            .status()
            .unwrap()
            .success()
    );
}

/// Over two minutes at the usual interval, after the first sample.
fn cost(host: &str) {
    let line = format!("netdoc record --for 135s --dir /run/cost-{}", std::process::id());
    let mut recorder = command(&line).stdout(Stdio::null()).spawn().unwrap();
    let cpu_after = |seconds| {
        std::thread::sleep(Duration::from_secs(seconds));
        let clock =
            nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(recorder.id().cast_signed()))
                .unwrap();
        Duration::from(clock.now().unwrap())
    };
    let (start, end) = (cpu_after(15), cpu_after(120));
    recorder.kill().and_then(|()| recorder.wait()).unwrap();
    println!(
        "| CPU with {host} | {:.3}% of a core |",
        end.saturating_sub(start).as_secs_f64() / 1.2
    );
}

/// An hour's worth of real samples, again and again with new times. Gives the size.
fn days_of_samples(folder: &str, days: i64) -> usize {
    let bytes =
        fs::read(fs::read_dir("/run/real").unwrap().next().unwrap().unwrap().path()).unwrap();
    let mut real: Vec<Sample> = Vec::new();
    Decoder::new(&bytes).unwrap().read(|_| true, |sample| real.push(sample.clone()));
    fs::create_dir(folder).unwrap();
    let write_file = |hour: i64| {
        let (mut encoder, first_us) = (Encoder::default(), hour * SAMPLES_IN_A_FILE * INTERVAL_US);
        let encode = |(number, sample): (i64, &mut Sample)| {
            let start_us = first_us + number * INTERVAL_US;
            sample.span = Span { start_us, end_us: start_us + INTERVAL_US };
            encoder.encode(sample).unwrap()
        };
        let bytes: Vec<u8> = (0..SAMPLES_IN_A_FILE).zip(&mut real).flat_map(encode).collect();
        let start = Timestamp::from_microsecond(first_us).unwrap().strftime("%Y%m%dT%H%M%SZ");
        fs::write(format!("{folder}/netdoc-{hour:06}-{start}.rec"), &bytes).unwrap();
        bytes.len()
    };
    (0..24 * days).map(write_file).sum()
}
