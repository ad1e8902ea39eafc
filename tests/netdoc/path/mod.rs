//! `netdoc path` on a row of real routers.

mod pastes;
mod row;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::check::alarms;
use crate::fixes::Advice;
use crate::lab::{Run, etc};
use row::{Row, SERVER, SERVER6, row};

const HOPS: [&str; 4] = ["10.1.1.2", "10.1.2.2", "10.1.3.2", SERVER];
const QUICK: &str = "-n -c 40 -i 20ms";
/// Every third packet to the server, from the second router's far side on.
const EVERY_THIRD: &str = "ip daddr 10.1.4.2 numgen inc mod 3 0 drop";

fn of_hops(report: &Value, field: &str) -> Value {
    report["hops"].as_array().unwrap().iter().map(|hop| hop[field].clone()).collect()
}

fn one_at_each(addresses: &[&str]) -> Value {
    addresses.iter().map(|address| json!([address])).collect()
}

#[track_caller]
fn only_alarm(report: &Value, id: &str, subjects: &[&str]) -> Advice {
    let alarms = alarms(report);
    assert!(alarms.len() == 1 && alarms[0]["id"] == id, "no single {id} in {report:#}");
    let peers = alarms[0]["subjects"]
        .as_array()
        .unwrap()
        .iter()
        .map(|subject| subject["peer"].as_str().unwrap());
    assert_eq!(
        peers.map(|peer| peer.trim_end_matches(":0")).collect::<Vec<_>>(),
        subjects,
        "{report:#}"
    );
    Advice(alarms[0].clone())
}

fn unreached(row: &Row, arguments: &str) -> Value {
    let report = row.client.netdoc(&format!("--json path {arguments}")).expect(1).json();
    assert_eq!(report["reached"], false);
    report
}

#[test]
fn every_kind_of_probe_finds_the_hops_in_both_families_as_a_normal_user() {
    row(|row| {
        row.without_icmp_limits();
        let run = |arguments: &str| {
            row.client
                .unprivileged(&format!("--json path -n -c 3 -i 50ms {arguments}"))
                .expect(0)
                .json()
        };
        let without_right = run(SERVER);
        assert!(
            without_right["protocol"] == "udp"
                && without_right["notes"][0].as_str().unwrap().contains("may not send ICMP")
        );
        assert_eq!(
            of_hops(&row.client.json(&format!("path -n -c 1 {SERVER}")), "addresses"),
            one_at_each(&HOPS)
        );
        row.client.sysctl("net.ipv4.ping_group_range", "0 0");
        let _open = (
            row.server.listen((std::net::Ipv6Addr::UNSPECIFIED, 80), 128),
            row.server.udp_echo((std::net::Ipv6Addr::UNSPECIFIED, 7)),
        );
        for (server, hops) in
            [(SERVER, HOPS), (SERVER6, ["fd01:1::2", "fd01:2::2", "fd01:3::2", SERVER6])]
        {
            for probe in ["", "--udp 9", "--udp 7", "--tcp 80", "--tcp 81"] {
                let report = run(&format!("{probe} {server}"));
                assert_eq!(of_hops(&report, "addresses"), one_at_each(&hops), "{probe}");
                assert!(
                    of_hops(&report, "loss_pct") == json!([0.0, 0.0, 0.0, 0.0])
                        && alarms(&report).is_empty(),
                    "{report:#}"
                );
            }
        }
    });
}

#[test]
fn twenty_runs_on_a_healthy_path_with_icmp_limits_raise_no_alarm() {
    row(|row| {
        let variants = [
            "",
            "-c 20 -i 50ms",
            "--tcp 80 -c 20 -i 50ms",
            "--udp 9 -c 30 -i 50ms",
            "--udp 9 -c 20 -i 100ms",
        ];
        for (run, arguments) in variants.into_iter().cycle().take(19).chain(["--udp 9"]).enumerate()
        {
            let server = if run % 3 == 2 { SERVER6 } else { SERVER };
            let report = row.client.json(&format!("path -n {arguments} {server}"));
            assert!(alarms(&report).is_empty(), "{arguments}: {report:#}");
            if run == 1 {
                assert_eq!(
                    of_hops(&report, "rate_limited"),
                    json!([true, true, true, false]),
                    "{report:#}"
                );
            }
        }
    });
}

#[test]
#[ignore = "needs nft"]
fn loss_is_placed_between_two_hops_and_a_silent_router_is_no_fault() {
    row(|row| {
        row.without_icmp_limits();
        row.routers[0].firewall("output", "icmp type time-exceeded drop");
        let healthy = row.client.json(&format!("path {QUICK} {SERVER}"));
        assert!(
            healthy["hops"][0]["addresses"] == json!([]) && alarms(&healthy).is_empty(),
            "{healthy:#}"
        );
        row.routers[2].firewall("prerouting", EVERY_THIRD);
        for probe in ["", "--tcp 80"] {
            let report = row.client.json(&format!("path {probe} {QUICK} {SERVER}"));
            only_alarm(&report, "path-loss", &HOPS[1..3])
                .mentions("the loss begins")
                .mentions("return path");
        }
    });
}

#[test]
#[ignore = "needs nft"]
fn a_default_run_places_loss_though_the_routers_limit_their_answers() {
    row(|row| {
        row.routers[2].firewall("prerouting", EVERY_THIRD);
        let report = row.client.json(&format!("path -n {SERVER}"));
        only_alarm(&report, "path-loss", &HOPS[1..3]);
        assert_eq!(report["hops"][0]["sent"], 26);
    });
}

#[test]
#[ignore = "needs nft"]
fn equal_cost_paths_are_listed_and_a_bad_one_is_named() {
    row(|row| {
        row.without_icmp_limits();
        row.split();
        let run = |probe| row.client.json(&format!("path {probe} -n -c 150 -i 20ms {SERVER}"));
        for probe in ["--udp 9", "--tcp 80"] {
            let report = run(probe);
            assert!(
                report["hops"][1]["addresses"] == json!(["10.1.2.2", "10.1.5.2"])
                    && alarms(&report).is_empty(),
                "{report:#}"
            );
        }
        row.spare.firewall("forward", "drop");
        for probe in ["--udp 9", "--tcp 80"] {
            only_alarm(&run(probe), "path-loss", &["10.1.5.2"])
                .mentions("one of the equal-cost paths");
        }
        row.spare.firewall("prerouting", "drop");
        only_alarm(&run("--tcp 80"), "path-loss", &HOPS[..1]).mentions("some connections");
    });
}

#[test]
fn a_step_in_latency_counts_only_if_it_carries_on() {
    row(|row| {
        row.without_icmp_limits();
        let delays = |arguments: &str| {
            row.routers[1]
                .netdoc(&format!("netem add --delay 300ms --for 1m {arguments}"))
                .expect(0)
        };
        delays("--dev link3");
        let report = row.client.json(&format!("path -n -c 5 {SERVER}"));
        let found = Advice(report["findings"][0].clone())
            .mentions("between 10.1.2.2 (hop 2) and 10.1.3.2 (hop 3)");
        assert!(found.0["id"] == "path-latency" && alarms(&report).is_empty(), "{report:#}");
    });
}

#[test]
#[ignore = "needs nft"]
fn a_loop_a_rejecting_router_a_dead_end_and_a_local_fault() {
    row(|row| {
        row.routers[2].ip("route add 10.9.0.0/16 via 10.1.3.1");
        only_alarm(&unreached(row, "-n -c 3 10.9.0.1"), "routing-loop", &HOPS[1..3]);
        row.without_icmp_limits();
        row.routers[1].firewall("forward", "tcp dport 80 reject with icmpx admin-prohibited");
        row.routers[1].firewall("forward", "tcp dport 81 drop");
        let rejected = unreached(row, &format!("-n -c 2 --tcp 80 {SERVER}"));
        only_alarm(&rejected, "path-rejected", &HOPS[1..2]).mentions("the router 10.1.2.2");
        only_alarm(&unreached(row, "-n -c 2 10.8.0.1"), "path-rejected", &HOPS[2..3])
            .mentions("has no route");
        let silent = unreached(row, &format!("-n -c 2 --tcp 81 {SERVER}"));
        only_alarm(&silent, "path-loss", &HOPS[1..2]).mentions("does not answer");
        assert_eq!(of_hops(&silent, "ttl"), json!([1, 2, 3]));
        assert!(alarms(&unreached(row, &format!("-n -c 1 -m 2 {SERVER}"))).is_empty());
        row.client.ip("route del default");
        assert_eq!(unreached(row, SERVER)["error"], "no-route");
    });
}

#[test]
fn watch_reports_a_changed_route_and_not_a_second_path() {
    row(|row| {
        row.without_icmp_limits();
        let mut watch = row.client.start(&format!("--json path --watch -n -i 50ms {SERVER}"));
        watch.await_record(|record| record["type"] == "verdict");
        row.routers[0].ip("route replace default via 10.1.5.2");
        watch.await_record(|record| record["type"] == "route-change");
        let run = watch.stop(Signal::SIGINT);
        let change = &run.records("route-change")[0];
        assert_eq!(
            [&change["ttl"], &change["from"], &change["to"]],
            [&json!(2), &json!("10.1.2.2"), &json!("10.1.5.2")]
        );
        assert_eq!(run.records("summary").len(), 1);
        row.split();
        let run =
            row.client.netdoc(&format!("--json path --watch --udp 9 {QUICK} {SERVER}")).expect(0);
        assert!(run.records("route-change").is_empty(), "{run:?}");
    });
}

#[test]
fn names_are_shown_and_a_silent_dns_server_does_not_hold_up_the_result() {
    row(|row| {
        etc("nsswitch.conf", "hosts: files dns\n");
        etc("hosts", "10.1.1.2 gateway.test\n");
        // A lookup that was waited for would outlast the test.
        etc("resolv.conf", "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n");
        let silent = row.client.udp(([127, 0, 0, 1], 53));
        let report = row.client.json(&format!("path -c 3 {SERVER}"));
        assert_eq!(of_hops(&report, "names"), json!([["gateway.test"], [null], [null], [null]]));
        silent.set_nonblocking(true).unwrap();
        assert_eq!(std::iter::from_fn(|| silent.recv(&mut [0; 512]).ok()).count(), 3);
        assert_eq!(
            row.client.json(&format!("path -n -c 2 {SERVER}"))["hops"][0]["names"],
            json!([null])
        );
    });
}

#[test]
#[ignore = "needs nft"]
fn a_destination_that_limits_pings_is_no_fault() {
    row(|row| {
        row.server.firewall("input", "icmp type echo-request limit rate over 2/second drop");
        let report = row.client.json(&format!("path -n {SERVER}"));
        assert!(
            alarms(&report).is_empty() && report["hops"][3]["rate_limited"] == true,
            "{report:#}"
        );
    });
}

#[test]
fn the_late_error_about_a_dead_host_is_heard() {
    row(|row| {
        only_alarm(&unreached(row, "-n -c 5 -i 1s 10.1.4.99"), "path-rejected", &HOPS[2..3])
            .mentions("cannot reach");
    });
}

#[test]
fn watch_reports_both_ends_of_an_outage() {
    row(|row| {
        row.without_icmp_limits();
        let mut watch = row.client.start(&format!("--json path --watch -n -i 50ms {SERVER}"));
        watch.await_record(|record| record["type"] == "verdict");
        row.server.sysctl("net.ipv4.icmp_echo_ignore_all", "1");
        watch.await_record(|record| record["type"] == "outage-start");
        watch.await_record(|record| {
            record["verdict"]
                .as_str()
                .is_some_and(|text| text.contains("last hop that does is 10.1.3.2"))
        });
        row.server.sysctl("net.ipv4.icmp_echo_ignore_all", "0");
        watch.await_record(|record| record["type"] == "outage-end");
        watch.await_record(|record| record["reached"] == true && record["findings"] == json!([]));
        watch.stop(Signal::SIGINT).expect(0);
    });
}
