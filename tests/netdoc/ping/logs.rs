//! Logs that several pings wrote to, and those that have changes but no probes.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::lab::{Lab, Run, etc, lab};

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

/// An earlier release knew that the link was down only for the probes that timed out.
#[test]
fn late_replies_in_an_old_log_do_not_undo_a_link_that_was_down() {
    lab(|lab| {
        let line = |kind: &str, seq: u32, rest: &str| {
            format!(
                "{{\"schema\":1,\"type\":\"{kind}\",\"target\":\"db\",\"seq\":{seq},\
                 \"sent_at\":\"2026-01-01T00:00:{seq:02}Z\",{rest}}}\n"
            )
        };
        let reply =
            |seq, ms: u32| line("probe", seq, &format!(r#""status":"reply","rtt_ms":{ms}"#));
        let log: String = (1..=20)
            .map(|seq| reply(seq, 1))
            .chain([
                line("probe", 21, r#""status":"error","error":"link-down","reason":"no carrier""#),
                line("late", 21, r#""rtt_ms":1500"#),
                reply(22, 500),
                reply(23, 1),
            ])
            .collect();
        let run = replay(lab, &log);
        assert_eq!(counts(&run, &["lost", "outage_count", "glitch_count"]), json!([[0, 1, 0]]));
        let outage = &run.records("outage")[0];
        assert_eq!(json!([outage["duration_s"], outage["delayed"]]), json!([2.0, 2]));
        lab.client.netdoc("ping --from /run/log").says("this host's link was down 1 time");
    });
}

const HEADING: &str = "PING db (10.0.0.1) 56(84) bytes of data.\n";

#[test]
fn the_address_comes_from_each_kind_of_log() {
    lab(|lab| {
        etc("hosts", "10.0.2.2 db\n");
        for format in ["table", "json"] {
            let log = lab.client.netdoc(&format!("ping -c 1 -W 20 --format {format} db")).stdout;
            assert_eq!(counts(&replay(lab, &log), &["address"]), json!([["10.0.2.2"]]));
        }
        for (log, address) in [
            (HEADING.to_owned() + &reply(1, 1, 1), "10.0.0.1"),
            (
                "PING db (10.0.0.1): 56 data bytes\n1 packets transmitted, 0 received".into(),
                "10.0.0.1",
            ),
            (
                "PING db(db.test (fe80::1%eth0)) 56 data bytes\nno answer yet for icmp_seq=1"
                    .into(),
                "fe80::1",
            ),
        ] {
            assert_eq!(
                counts(&replay(lab, &log), &["target", "address"]),
                json!([["db", address]])
            );
        }
    });
}

#[test]
fn a_garbled_line_is_named_and_its_probe_is_neither_lost_nor_answered() {
    lab(|lab| {
        let fields = [
            "sent",
            "received",
            "lost",
            "unknown",
            "outage_count",
            "glitch_count",
            "unreadable_lines",
        ];
        for (garbled, hidden) in [
            ("64 bytes from 10.0.0.1: icmp_s#q=5 ttl=64 time=1 ms", 1),
            ("64 bytes from 10.0.#.1: icmp_seq=5 ttl=64 time=1 ms", 1),
            ("64 bytes from 10.0.0.1: icmp_seq=5 ttl=64 time=1", 1),
            ("x7#!", 1),
            ("64 by\0\0\0\0\0\0\0\0=1 ms", 3),
            (
                "64 bytes from 10.0.0.1: icmp_seq=5 tt64 bytes from 10.0.0.1: icmp_seq=7 ttl=64 time=1 ms",
                3,
            ),
        ] {
            let replies =
                |seqs: std::ops::Range<u32>| seqs.map(|seq| reply(1, seq, 1)).collect::<String>();
            // Probes 12 to 14 are really lost.
            let log = [
                HEADING,
                &replies(1..5),
                garbled,
                "\n",
                &replies(5 + hidden..12),
                &replies(15..21),
            ]
            .concat();
            let run = replay(lab, &log).expect(0).says("could not read line 6 of");
            assert_eq!(
                counts(&run, &fields),
                json!([[20, 17 - hidden, 3, hidden, 1, 0, [6]]]),
                "{garbled}"
            );
            lab.client.netdoc("ping --from /run/log --max-loss 15").expect(2).says("depends on");
            lab.client.netdoc("ping --from /run/log --max-loss 30").expect(0);
            let closed = replay(lab, &(log + "20 packets transmitted, 17 received\n")).expect(0);
            assert_eq!(counts(&closed, &fields), json!([[20, 17, 3, 0, 1, 0, [6]]]), "{garbled}");
        }
        replay(lab, &[HEADING, &reply(1, 1, 1), "x7#!\n", &reply(1, 3, 1)].concat());
        lab.client.netdoc("ping --from /run/log").says("For 1 probe, it is unknown");
        let report = lab.client.json("doctor --from /run/log");
        assert_eq!(
            json!([report["findings"], report["not_examined"][0]["part"]]),
            json!([[], "1 probe of a ping log"])
        );
    });
}

#[test]
fn damage_is_no_all_clear_and_no_verdict_of_silence() {
    lab(|lab| {
        replay(lab, &[HEADING, &reply(1, 1, 1), "From 10.0.0.9 icmp_s"].concat()).expect(0);
        lab.client.netdoc("ping --from /run/log").says("every probe whose result the log shows");

        let silent = replay(lab, &[HEADING, "x7#!\nno answer yet for icmp_seq=2\n"].concat());
        let silent = silent.expect(2).says("whether db answered depends on 1 probe");
        assert_eq!(counts(&silent, &["lost", "unknown", "loss_pct"]), json!([[1, 1, 100.0]]));

        let cut = [HEADING, &reply(1, 1, 1), "x7#!\n", &reply(1, 3, 1), "3 packets transmitted,"];
        let fields = ["lost", "unknown", "unreadable_lines"];
        assert_eq!(counts(&replay(lab, &cut.concat()), &fields), json!([[0, 1, [3, 5]]]));

        let own = lab.client.netdoc("ping --json -c 2 -i 10ms -W 20 10.0.2.2").stdout;
        let own = replay(lab, &own.replacen(r#""probe""#, r#""prXbe""#, 1));
        assert_eq!(counts(&own, &["sent", "unreadable_lines"]), json!([[2, [1]]]));

        let bsd = [HEADING, &reply(1, 1, 1), "Request timeout for icmp_seq 2\n", &reply(1, 3, 1)];
        assert_eq!(counts(&replay(lab, &bsd.concat()), &fields), json!([[1, 0, []]]));
    });
}

#[test]
fn no_cut_line_of_netdocs_own_log_becomes_a_loss() {
    lab(|lab| {
        for format in ["table", "json"] {
            let log = lab
                .client
                .netdoc(&format!("ping -c 4 -i 10ms -W 20 --format {format} 10.0.2.2"))
                .stdout;
            let lines: Vec<&str> = log.lines().collect();
            for (index, cut) in (0..4).flat_map(|index| [2, 5, 12, 30].map(|cut| (index, cut))) {
                let mut lines = lines.clone();
                lines[index] = &lines[index][..lines[index].len() - cut];
                let fields = ["sent", "received", "lost", "unknown", "unreadable_lines"];
                let whole = replay(lab, &lines.join("\n"));
                assert_eq!(
                    counts(&whole, &fields),
                    json!([[4, 4, 0, 0, [index + 1]]]),
                    "{lines:?}"
                );
                if index < 3 {
                    let without_summary = replay(lab, &lines[..4].join("\n"));
                    assert_eq!(
                        counts(&without_summary, &fields),
                        json!([[4, 3, 0, 1, [index + 1]]]),
                        "{lines:?}"
                    );
                }
            }
        }
    });
}

fn timed_log(numbers: impl IntoIterator<Item = u32>) -> String {
    let line = |(index, seq): (usize, u32)| {
        let at = 1_700_000_000.0 + index as f64 * 0.2;
        format!("[{at:.6}] {}", reply(1, seq, 1))
    };
    [HEADING.to_owned()].into_iter().chain(numbers.into_iter().enumerate().map(line)).collect()
}

#[test]
fn an_outage_at_the_start_of_a_log_lasts_by_the_logs_own_interval() {
    lab(|lab| {
        let outage = &replay(lab, &timed_log(11..20)).records("outage")[0];
        assert!((outage["duration_s"].as_f64().unwrap() - 2.0).abs() < 0.01, "{outage}");
    });
}

#[test]
fn a_damaged_sequence_number_is_no_outage() {
    lab(|lab| {
        for numbers in [[1, 2, 903, 4, 5], [1, 2, 30_003, 4, 5], [901, 2, 3, 4, 5]] {
            let untimed = numbers.map(|seq| reply(1, seq, 1)).concat();
            for log in [timed_log(numbers), format!("{HEADING}{untimed}")] {
                assert_eq!(counts(&replay(lab, &log), &["sent", "lost"]), json!([[5, 0]]), "{log}");
            }
        }
    });
}
