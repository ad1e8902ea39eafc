use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::lab::lab;

#[test]
fn replies_come_over_raw_and_ping_sockets_in_both_families() {
    lab(|lab| {
        for address in lab.server.addresses() {
            let arguments = format!("ping --json -c 3 -i 10ms -W 20 {address}");
            lab.client.sysctl("net.ipv4.ping_group_range", "0 0");
            for run in [lab.router.netdoc(&arguments), lab.client.unprivileged(&arguments)] {
                let run = run.expect(0);
                assert!(run.records("probe").iter().all(
                    |probe| probe["status"] == "reply" && probe["rtt_ms"].as_f64() > Some(0.0)
                ));
                let summary = &run.records("summary")[0];
                assert_eq!(
                    [&summary["sent"], &summary["received"], &summary["loss_pct"]],
                    [&json!(3), &json!(3), &json!(0.0)]
                );
            }
        }
    });
}

#[test]
fn without_either_socket_it_says_how_to_allow_one() {
    lab(|lab| {
        let run = lab
            .client
            .unprivileged("ping -c 1 --json 10.0.2.2")
            .expect(2)
            .says("net.ipv4.ping_group_range='0 0'");
        assert_eq!(run.json()["error"]["kind"], "permission");
    });
}

#[test]
fn a_lost_probe_gets_a_line_with_its_time() {
    lab(|lab| {
        lab.server.sysctl("net.ipv4.icmp_echo_ignore_all", "1");
        let run =
            lab.client.netdoc("ping -c 2 -i 10ms -W 50ms 10.0.2.2").expect(1).says("100% lost");
        let lost: Vec<&str> = run.stdout.lines().filter(|line| line.contains("timeout")).collect();
        assert_eq!(lost.len(), 2);
        assert!(
            lost.iter().all(|line| line[..23].parse::<jiff::civil::DateTime>().is_ok()),
            "{lost:?}"
        );
    });
}

#[test]
fn an_error_names_its_cause_and_who_reported_it() {
    lab(|lab| {
        lab.router.ip("route add prohibit 10.0.7.0/24\nroute add unreachable fd00:7::/64");
        for (arguments, error, reporter) in [
            ("10.0.7.1", "prohibited", json!("10.0.1.1")),
            ("fd00:7::1", "unreachable", json!("fd00:1::1")),
            ("-t 1 fd00:2::2", "ttl-exceeded", json!("fd00:1::1")),
        ] {
            let probe = &lab
                .client
                .netdoc(&format!("ping --json -c 1 -W 20 {arguments}"))
                .expect(1)
                .records("probe")[0];
            assert_eq!(
                [&probe["status"], &probe["error"], &probe["reported_by"]],
                [&json!("error"), &json!(error), &reporter]
            );
        }
        lab.client.ip("route del default");
        let probes =
            lab.client.netdoc("ping --json -c 2 -i 10ms 10.0.2.2").expect(1).records("probe");
        assert_eq!(probes.iter().map(|probe| &probe["error"]).collect::<Vec<_>>(), ["no-route"; 2]);
    });
}

#[test]
fn a_signal_ends_it_with_a_summary() {
    lab(|lab| {
        for signal in [Signal::SIGINT, Signal::SIGTERM] {
            let mut ping = lab.client.start("ping --json -i 20ms -w 30 10.0.2.2");
            ping.await_line(r#""seq":3"#);
            let run = ping.stop(signal).expect(0);
            assert!(run.stdout.lines().last().unwrap().contains("summary"));
            assert_eq!(run.records("summary")[0]["sent"], run.records("probe").len());
        }
    });
}

#[test]
fn records_keep_every_field_of_the_first_log_format() {
    lab(|lab| {
        let run = lab.client.netdoc("ping --json -c 2 -i 10ms -W 20 10.0.2.2");
        for stored in include_str!("../fixtures/ping-v1.jsonl").lines() {
            let stored: Value = serde_json::from_str(stored).unwrap();
            let live = &run.records(stored["type"].as_str().unwrap())[0];
            for (field, value) in stored.as_object().unwrap() {
                assert_eq!(
                    live.get(field).map(std::mem::discriminant),
                    Some(std::mem::discriminant(value)),
                    "{field}"
                );
            }
        }
        run.records("probe")[0]["sent_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    });
}
