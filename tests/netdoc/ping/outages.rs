use nix::sys::signal::Signal;
use serde_json::Value;

use crate::lab::{Lab, Running, lab, wait_until};

/// Pings through a fault, and returns the one outage.
fn outage(lab: &Lab, target: &str, cause: &str, (start, end): (impl Fn(), impl Fn())) -> Value {
    let mut ping = lab.client.start(&format!("ping --json -i 20ms -W 300ms -w 300 {target}"));
    ping.await_line(r#""status":"reply""#);
    start();
    // A router sends only a few errors, and the rest of the outage is timeouts.
    ping.await_line(&format!(r#""error":"{cause}""#));
    (0..2).for_each(|_| ping.await_line(r#""rtt_ms":null"#));
    end();
    ping.await_line(r#""type":"outage""#);
    let run = ping.stop(Signal::SIGINT).expect(0);
    let (mut outage, summary) = (run.records("outage").remove(0), run.records("summary").remove(0));
    assert_eq!(outage["cause"], cause);
    assert_eq!(summary["sent"], run.records("probe").len());
    outage.as_object_mut().unwrap().remove("schema");
    assert_eq!(summary["outages"][0], outage);

    let time = |field: &str| outage[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(
        time("end") > time("start") && outage["duration_s"].as_f64().unwrap() > 0.0,
        "{outage}"
    );
    outage
}

#[test]
fn an_outage_has_its_start_end_and_cause() {
    lab(|lab| {
        let (client, router) = (&lab.client, &lab.router);
        let ignore = |value| move || lab.server.sysctl("net.ipv4.icmp_echo_ignore_all", value);
        assert!(
            outage(lab, "10.0.2.2", "timeout", (ignore("1"), ignore("0")))["lost"].as_u64()
                >= Some(3)
        );
        let route =
            (|| client.ip("-6 route del default"), || client.ip("route add default via fd00:1::1"));
        outage(lab, "fd00:2::2", "no-route", route);
        let filter = (
            || router.ip("route add prohibit 10.0.2.2"),
            || router.ip("route del prohibit 10.0.2.2"),
        );
        outage(lab, "10.0.2.2", "prohibited", filter);
    });
}

#[test]
fn a_link_that_is_off_or_has_no_carrier_is_link_down() {
    lab(|lab| {
        let (client, router) = (&lab.client, &lab.router);
        let cable =
            (|| router.ip("link set to-client down"), || router.ip("link set to-client up"));
        outage(lab, "10.0.2.2", "link-down", cable);
        let off = (
            || client.ip("link set eth0 down"),
            || client.ip("link set eth0 up\nroute add default via 10.0.1.1"),
        );
        outage(lab, "10.0.2.2", "link-down", off);

        client.ip("link set eth0 down");
        client
            .netdoc("ping -c 2 -i 10ms 10.0.2.2")
            .expect(1)
            .says("eth0 is down")
            .says("to the end, 2 lost: link-down");
    });
}

/// Probes then wait for ARP for as long as the link is down.
fn queue_probes_while_link_is_down(lab: &Lab) {
    lab.client.sysctl("net.ipv4.neigh.eth0.mcast_solicit", "10000");
    lab.client.sysctl("net.ipv4.neigh.eth0.retrans_time_ms", "50");
    lab.client.sysctl("net.ipv4.neigh.eth0.unres_qlen", "10000");
}

fn lose_carrier_for_five_probes(lab: &Lab, ping: &Running) {
    // The pause keeps a probe from being dropped before the kernel has seen the change.
    ping.signal(Signal::SIGSTOP);
    lab.router.ip("link set to-client down");
    wait_until("the carrier to go", || lab.client.tool("ip link show eth0").contains("NO-CARRIER"));
    let sent = lab.client.counter("IcmpOutEchos");
    ping.signal(Signal::SIGCONT);
    wait_until("probes", || lab.client.counter("IcmpOutEchos") > sent + 4);
    lab.router.ip("link set to-client up");
}

#[test]
fn the_metrics_count_a_link_that_was_down_as_an_outage() {
    lab(|lab| {
        queue_probes_while_link_is_down(lab);
        let ping = lab.client.start("ping -i 100ms -w 300 -W 60 --format prometheus 10.0.1.1");
        let replies = || lab.client.counter("IcmpInEchoReps");
        wait_until("a reply", || replies() > 0);
        lose_carrier_for_five_probes(lab, &ping);
        let before = replies();
        wait_until("the queued replies, and later ones", || replies() > before + 10);
        let metrics = ping.stop(Signal::SIGINT).expect(0).stdout;
        let outages = metrics.lines().find(|line| line.starts_with("netdoc_ping_outages"));
        assert!(outages.is_some_and(|line| line.ends_with(" 1")), "{metrics}");
    });
}

#[test]
fn a_link_that_was_down_is_an_outage_though_every_probe_is_answered() {
    lab(|lab| {
        queue_probes_while_link_is_down(lab);
        // With the long timeout, no probe is ever reported as lost.
        for flags in ["-W 100ms --json", "-W 60 --json", "-W 100ms", "-W 60"] {
            let mut ping = lab.client.start(&format!("ping -i 100ms -w 300 {flags} 10.0.1.1"));
            for _ in 0..3 {
                ping.await_line("seq");
                lose_carrier_for_five_probes(lab, &ping);
                ping.await_line("outage");
            }
            let live = ping.stop(Signal::SIGINT).expect(0);
            assert!(!live.stdout.contains("answered every probe"), "{live:?}");
            std::fs::write("/run/log", &live.stdout).unwrap();
            let read = lab.client.netdoc("ping --json --from /run/log").expect(0);
            assert_eq!(read.stderr, "", "{live:?}");
            let of_live = flags.ends_with("json").then(|| live.records("summary").remove(0));
            for summary in read.records("summary").iter().chain(&of_live) {
                let outages = summary["outages"].as_array().unwrap();
                let is_link =
                    |it: &Value| it["cause"] == "link-down" && it["delayed"].as_u64() >= Some(4);
                assert_eq!(outages.iter().map(is_link).collect::<Vec<_>>(), [true; 3], "{live:?}");
            }
            lab.client
                .netdoc("doctor --fail-on warning --from /run/log")
                .expect(1)
                .says("link toward 10.0.1.1 was down 3 times");
        }
    });
}

#[test]
fn a_queueing_link_makes_replies_late_and_loses_none() {
    lab(|lab| {
        lab.client.netdoc("ping -c 1 -W 20 10.0.2.2").expect(0);
        lab.router.tool("tc qdisc add dev to-server root tbf rate 64kbit burst 1600 limit 100000");
        let run =
            lab.client.netdoc("ping --json -c 12 -i 10ms -W 300ms -s 1000 10.0.2.2").expect(0);
        let summary = &run.records("summary")[0];
        assert_eq!([&summary["lost"], &summary["outage_count"]], [0, 0], "{}", run.stdout);
        assert!(summary["late"].as_u64() > Some(5) && summary["late"] == run.records("late").len());
    });
}

#[test]
fn changes_prints_a_shift_and_no_probe() {
    lab(|lab| {
        let echoes = || lab.server.counter("IcmpInEchos");
        let mut ping = lab.client.start("ping --json --changes -i 20ms -w 300 10.0.2.2");
        crate::lab::wait_until("a level", || echoes() > 20);
        lab.router.netdoc("netem add --dev to-server --delay 100ms").expect(0);
        ping.await_line(r#""type":"shift""#);
        let run = ping.stop(Signal::SIGINT).expect(0);
        let shift = &run.records("shift")[0];
        let [from, to] = ["from_ms", "to_ms"].map(|field| shift[field].as_f64().unwrap());
        assert!(from < to && to >= 100.0, "{shift}");
        assert_eq!(run.records("probe").len(), 0);
    });
}

#[test]
fn a_stored_log_of_the_first_format_gives_the_summaries_that_it_holds() {
    lab(|lab| {
        let path = crate::fixtures::path("ping-v1-outages.jsonl").display().to_string();
        let figures = |summary: &Value| {
            let counts = ["target", "sent", "received", "late", "duplicates"]
                .map(|field| summary[field].clone());
            // The log has its times in microseconds.
            let outage = |outage: &Value| {
                let duration = format!("{:.4}", outage["duration_s"].as_f64().unwrap());
                (["start", "end", "lost", "cause"].map(|field| outage[field].clone()), duration)
            };
            let outages: Vec<_> =
                summary["outages"].as_array().unwrap().iter().map(outage).collect();
            (counts, outages, summary["shifts"].as_array().unwrap().len())
        };
        let log = std::fs::read_to_string(&path).unwrap();
        let stored = log.lines().map(|line| line.parse::<Value>().unwrap());
        let stored: Vec<_> = stored
            .filter(|record| record["type"] == "summary")
            .map(|summary| figures(&summary))
            .collect();
        assert_eq!(stored.len(), 4);
        let read = lab.client.netdoc(&format!("ping --json --from {path}")).records("summary");
        assert_eq!(read.iter().map(figures).collect::<Vec<_>>(), stored);
    });
}
