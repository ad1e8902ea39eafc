//! Logs that several pings wrote to, and those that have changes but no probes.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::lab::{Lab, Run, lab};

fn replay(lab: &Lab, text: &str) -> Run {
    fs::write("/run/log", text).unwrap();
    lab.client.netdoc("ping --json --from /run/log")
}

fn counts(run: &Run, fields: &[&str]) -> Value {
    let row =
        |summary: &Value| fields.iter().map(|field| summary[field].clone()).collect::<Value>();
    run.records("summary").iter().map(row).collect()
}

fn reply(host: u32, seq: u32, rtt_ms: u32) -> String {
    format!("64 bytes from 10.0.0.{host}: icmp_seq={seq} ttl=64 time={rtt_ms} ms\n")
}

#[test]
fn two_pings_in_one_log_are_told_apart_by_address_or_refused() {
    lab(|lab| {
        let log = |second_host, head_start| {
            let first_line =
                |host| format!("PING 10.0.0.{host} (10.0.0.{host}) 56(84) bytes of data.\n");
            let lossy =
                |seq: u32| if seq % 2 == 1 { reply(second_host, seq, 1) } else { String::new() };
            let lines = (1..=101).map(|seq| reply(1, head_start + seq, 1) + &lossy(seq));
            first_line(1)
                + &(1..=head_start).map(|seq| reply(1, seq, 1)).collect::<String>()
                + &first_line(second_host)
                + &lines.collect::<String>()
        };
        for head_start in [0, 9000] {
            let expected = json!([["10.0.0.1", head_start + 101, 0], ["10.0.0.2", 101, 50]]);
            assert_eq!(
                counts(&replay(lab, &log(2, head_start)), &["target", "sent", "lost"]),
                expected
            );
            replay(lab, &log(1, head_start)).expect(2).says("several pings to that address");
        }
    });
}

#[test]
fn each_stall_in_a_log_is_a_glitch() {
    lab(|lab| {
        let log: String =
            (1..500).map(|seq| reply(1, seq, if seq % 50 == 0 { 950 } else { 1 })).collect();
        let run = replay(lab, &log);
        assert_eq!(
            counts(&run, &["glitch_count", "outage_count", "shift_count"]),
            json!([[9, 0, 0]])
        );
        assert_eq!(run.records("glitch")[8]["rtt_ms"], 950.0);
    });
}

#[test]
#[ignore = "needs nftables"]
fn a_log_of_changes_reads_back_with_its_glitches() {
    lab(|lab| {
        lab.server.firewall("input", "icmp type echo-request numgen inc mod 10 5 drop");
        for format in ["table", "json"] {
            let mut ping = lab
                .client
                .start(&format!("ping --changes -i 10ms -W 2s -w 300 --format {format} 10.0.2.2"));
            (0..3).for_each(|_| ping.await_line("timeout"));
            let log = ping.stop(Signal::SIGINT).stdout;
            let run = replay(lab, &log).expect(0);
            let losses =
                run.records("glitch").iter().filter(|glitch| glitch["kind"] == "loss").count();
            let summary = &run.records("summary")[0];
            assert!(
                losses >= 3 && summary["lost"] == losses && run.stderr.is_empty(),
                "{log}{run:?}"
            );
        }
    });
}
