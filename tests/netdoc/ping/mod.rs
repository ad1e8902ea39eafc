mod logs;
mod outages;
mod overflow;
mod targets;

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
                let is_reply = |probe: &Value| {
                    probe["status"] == "reply" && probe["rtt_ms"].as_f64() > Some(0.0)
                };
                assert_eq!(
                    run.records("probe").iter().map(is_reply).collect::<Vec<_>>(),
                    [true; 3]
                );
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
            .says("'net.ipv4.ping_group_range=0 0'");
        assert_eq!(run.json()["error"]["kind"], "permission");
    });
}

#[test]
fn a_lost_probe_gets_a_line_with_its_time() {
    lab(|lab| {
        lab.server.sysctl("net.ipv4.icmp_echo_ignore_all", "1");
        let run =
            lab.client.netdoc("ping -c 2 -i 10ms -W 50ms 10.0.2.2").expect(1).says("100% lost");
        let lost: Vec<&str> =
            run.stdout.lines().filter(|line| line.contains("timeout: no reply")).collect();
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
            let mut ping = lab.client.start("ping --json -i 20ms -w 300 10.0.2.2");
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
        let run = lab.client.netdoc("ping --json -c 2 -i 10ms -W 20 10.0.2.2").expect(0);
        for stored in include_str!("../../fixtures/ping-v1.jsonl").lines() {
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

fn first_probe(lab: &crate::lab::Lab, arguments: &str) -> Value {
    lab.client.netdoc(&format!("ping --json -c 1 {arguments}")).records("probe").remove(0)
}

#[test]
fn the_flags_of_iputils_do_what_they_do_there() {
    lab(|lab| {
        lab.router.ip("link set to-server mtu 1400");
        for address in lab.server.addresses() {
            let too_big = first_probe(lab, &format!("-W 20 -M do -s 1400 {address}"));
            assert_eq!(too_big["error"], "too-big");
            assert!(too_big["reported_by"].is_string());
            let known = first_probe(lab, &format!("-M do -s 1400 {address}"));
            assert_eq!(known["reason"], "too big for the path's MTU of 1400");
            assert_eq!(
                first_probe(lab, &format!("-W 20 -n -O -s 0 -I eth0 {address}"))["status"],
                "reply"
            );
        }
        lab.client.ip("addr add 10.0.9.9/32 dev eth0");
        assert_eq!(first_probe(lab, "-W 200ms -I 10.0.9.9 10.0.2.2")["status"], "timeout");
        lab.client
            .netdoc("ping -c 1 -I 10.0.9.8 10.0.2.2")
            .expect(2)
            .says("cannot send from 10.0.9.8");
        lab.client.netdoc("ping -c 1 -I eth9 10.0.2.2").expect(2).says("lo, eth0");
        lab.client.netdoc("ping -c 1 -6 10.0.2.2").expect(2).says("no IPv6 address");

        let time = |flag| {
            let run = lab.client.netdoc(&format!("ping -c 1 -W 20 {flag} 10.0.2.2"));
            run.stdout.split(' ').next().unwrap().to_owned()
        };
        assert!(time("-D").parse::<f64>().unwrap() > 1e9);
        assert!(time("--timestamp utc").parse::<jiff::Timestamp>().is_ok());
    });
}

#[test]
fn a_flood_goes_past_the_wrap_of_the_sequence_number() {
    lab(|lab| {
        let run = lab.client.netdoc("ping --json -q -f -c 70000 -W 20 10.0.2.2").expect(0);
        let summary = &run.records("summary")[0];
        assert_eq!([&summary["received"], &summary["duplicates"]], [70_000, 0]);
    });
}

#[test]
fn an_absent_neighbour_is_named_within_the_timeout() {
    lab(|lab| {
        assert_eq!(
            first_probe(lab, "-W 200ms 10.0.1.99")["reason"],
            "the target does not answer ARP"
        );
        lab.client.ip("route replace default via fd00:1::99");
        let probe = first_probe(lab, "-W 200ms fd00:2::2");
        assert_eq!(probe["error"], "unreachable");
        assert_eq!(probe["reason"], "the gateway fd00:1::99 does not answer neighbour discovery");
    });
}

#[test]
fn tcp_works_where_icmp_is_not_allowed_and_leaves_no_time_wait() {
    lab(|lab| {
        lab.router.ip("route add prohibit 10.0.7.0/24\nroute add prohibit fd00:7::/64");
        for (address, prohibited) in
            lab.server.addresses().into_iter().zip(["10.0.7.1", "fd00:7::1"])
        {
            let _listener = lab.server.listen((address, 443), 64);
            let run = lab
                .client
                .unprivileged(&format!("ping --json -c 5 -i 10ms -W 20 --tcp 443 {address}"));
            assert_eq!(run.expect(0).records("summary")[0]["received"], 5);
            assert_eq!(first_probe(lab, &format!("-W 20 --tcp 444 {address}"))["error"], "refused");
            let probe = first_probe(lab, &format!("-W 20 --tcp 443 {prohibited}"));
            assert_eq!(probe["error"], "prohibited");
            assert!(probe["reported_by"].is_string());
        }
        assert_eq!(lab.client.tool("ss -Htan"), "");
    });
}

#[test]
#[ignore = "needs nftables"]
fn a_lost_syn_is_loss_and_not_a_slow_reply() {
    lab(|lab| {
        let _listener = lab.server.listen((lab.server.v4, 443), 64);
        lab.router.firewall("forward", "tcp dport 443 numgen inc mod 1000 0 drop");
        assert_eq!(first_probe(lab, "-W 2 --tcp 443 10.0.2.2")["status"], "timeout");
    });
}

#[test]
#[ignore = "needs nftables"]
fn each_probe_that_the_local_firewall_drops_is_reported() {
    lab(|lab| {
        lab.client.firewall("output", "icmp type echo-request numgen inc mod 2 0 drop");
        let probes = lab.client.netdoc("ping --json -c 4 -i 20ms -W 20 10.0.2.2").records("probe");
        let dropped = probes.iter().filter(|probe| probe["error"] == "local-firewall");
        assert_eq!(dropped.map(|probe| &probe["seq"]).collect::<Vec<_>>(), [1, 3]);
    });
}

#[test]
#[ignore = "needs nftables and iputils"]
fn the_summary_matches_iputils_on_the_same_loss() {
    lab(|lab| {
        lab.router.firewall("forward", "icmp type echo-request numgen inc mod 5 0 drop");
        let theirs = lab.client.tool("ping -q -c 40 -i 0.01 -W 1 10.0.2.2");
        let run =
            lab.client.netdoc("ping --json -q -c 40 -i 0.01 --max-loss 20% 10.0.2.2").expect(0);
        let ours = &run.records("summary")[0];
        let line = format!(
            "{} packets transmitted, {} received, {}% packet loss",
            ours["sent"],
            ours["received"],
            ours["loss_pct"].as_f64().unwrap()
        );
        assert!(theirs.contains(&line) && ours["lost"] == 8, "{line}\n{theirs}");
        lab.client.netdoc("ping -q -c 40 -i 0.01 --max-loss 19% 10.0.2.2").expect(1);
    });
}

#[test]
fn it_sleeps_between_replies_that_take_a_while_and_so_hears_a_signal() {
    lab(|lab| {
        lab.router.netdoc("netem add --dev to-server --delay 30ms").expect(0);
        lab.router.ip("route add prohibit 10.0.7.1");
        let mut ping = lab.client.start("ping --json -i 100ms -c 3000 10.0.2.2 10.0.7.1");
        ping.await_line(r#""seq":5"#);
        let sent = ping.stop(Signal::SIGINT).records("summary")[0]["sent"].as_u64().unwrap();
        assert!(sent < 3000, "it ran to its end");
    });
}
