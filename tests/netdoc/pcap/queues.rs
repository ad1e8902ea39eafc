//! A round trip that changes over time, and the delays that only look like it.

use serde_json::{Value, json};

use super::recorded::recorded;
use super::script::{ACK, CLIENT, DATA, SERVER, SYN, Script};
use super::stories::nearby;
use super::{assert_near, report_on, run_on, warnings};
use crate::fixtures;

/// Gives the packets of the last `count` the timestamps of a clock that is `behind_ms` the capture.
fn stamp(script: &mut Script, count: usize, behind_ms: [u32; 2]) {
    for packet in script.packets.iter_mut().rev().take(count) {
        let now = u32::try_from(packet.ns / 1_000_000).unwrap();
        packet.timestamp = Some(1000 + now - behind_ms[packet.from]);
    }
}

/// A connection with quick answers so far. The window in the SYNs tells the system of the ends.
fn opened(windows: [u16; 2]) -> Script {
    let mut script = nearby();
    for packet in script.packets.iter_mut().filter(|packet| packet.flags & SYN != 0) {
        (packet.mss, packet.window) = (Some(1460), windows[packet.from]);
    }
    script.exchanges(20, 10.1, 2.1);
    stamp(&mut script, usize::MAX, [0, 0]);
    script
}

const LINUX: [u16; 2] = [64_240, 65_160];
const BSD: [u16; 2] = [65_535, 65_535];

fn verdict(script: &Script) -> Value {
    let report = report_on(&script.pcap());
    json!([warnings(&report), report["services"][0]["latency_source"]])
}

#[test]
fn timestamps_tell_a_queue_on_the_way_back_from_a_slow_server() {
    for (queue_ms, expected) in
        [(30, json!([["queue-delay"], "network"])), (0, json!([[], "server"]))]
    {
        let mut script = opened(BSD);
        script.exchanges(40, 10.1, 32.1);
        stamp(&mut script, 80, [0, queue_ms]);
        assert_eq!(verdict(&script), expected);
    }
}

#[test]
fn a_clock_that_is_slow_or_drifts_is_no_queue() {
    for ticks_per_s in [100, 250, 976, 999] {
        let mut script = opened(BSD);
        script.exchanges(100, 10.1, 32.1);
        for packet in &mut script.packets {
            packet.timestamp = u32::try_from(packet.ns * ticks_per_s / 1_000_000_000).ok();
        }
        assert_eq!(verdict(&script), json!([[], "server"]), "{ticks_per_s}");
    }
}

#[test]
fn linux_acknowledges_a_request_that_it_is_slow_to_answer() {
    let mut queued = opened(LINUX);
    queued.exchanges(40, 10.1, 92.1);
    stamp(&mut queued, 80, [0, 0]);
    assert_eq!(verdict(&queued), json!([["queue-delay"], "network"]));
    let report = report_on(&queued.pcap());
    assert_near(&report["services"][0]["queue_delay_ms"], 90.0, 0.02);
    assert_near(&report["services"][0]["response_p99_ms"], 2.0, 0.02);

    let mut slow = opened(LINUX);
    for _ in 0..40 {
        slow.send(10.1, CLIENT, DATA, 80);
        slow.send(44.0, SERVER, ACK, 0);
        slow.send(48.1, SERVER, DATA, 300);
    }
    stamp(&mut slow, 120, [0, 0]);
    assert_eq!(verdict(&slow), json!([[], "server"]));

    // Another system may delay its ACK for that long.
    let mut other = opened(BSD);
    other.exchanges(40, 10.1, 92.1);
    stamp(&mut other, 80, [0, 0]);
    assert_eq!(verdict(&other), json!([[], "server"]));
    run_on(&other.pcap(), &[]).says("a queue on the way to the server would look the same");
}

#[test]
fn the_delayed_acks_of_windows_are_no_queue() {
    let mut script = nearby();
    for _ in 0..30 {
        script.exchanges(1, 300.0, 2.1);
        script.send(210.0, CLIENT, ACK, 0);
    }
    assert_eq!(verdict(&script), json!([[], "server"]));
}

#[test]
fn handshakes_show_a_queue_that_stands_and_not_a_short_burst() {
    for (delayed, expected) in [(20, vec!["queue-delay"]), (2, vec![])] {
        let mut script = Script::default();
        for port in 0..30 {
            let to_server = if (5..5 + delayed).contains(&port) { 80.0 } else { 1.0 };
            script.port = port;
            script.open(0.1, to_server);
            script.exchanges(1, 0.1, to_server + 0.5);
        }
        assert_eq!(verdict(&script), json!([expected, "network"]));
    }
}

#[test]
fn a_real_queue_is_the_network_s_time_wherever_it_is() {
    for name in ["queue-behind-a-backup", "queue-toward-the-server", "queue-in-own-qdisc"] {
        let report = recorded(name);
        let services = report["services"].as_array().unwrap();
        let queries = services.iter().find(|it| it["server"] == "10.0.2.2:5432").unwrap();
        assert_eq!(queries["latency_source"], "network", "{name}");
        // The server slept for 2 ms, the client for 20 ms, and the queue held about 90 ms.
        assert_near(&queries["response_p50_ms"], 2.2, 0.2);
        assert_near(&queries["think_p50_ms"], 20.2, 0.1);
        assert_near(&queries["queue_delay_ms"], 85.0, 0.2);
    }
    assert_eq!(recorded("server-slows-down")["services"][0]["latency_source"], "server");
}

#[test]
fn a_queue_that_was_there_before_the_capture_gives_no_verdict() {
    let service = &recorded("queue-from-the-start")["services"][0];
    assert!(service["latency_source"].is_null() && service["bottleneck"].is_null(), "{service}");
    assert!(service["verdict"].to_string().contains("cannot tell"), "{service}");
}

#[test]
fn a_window_limits_a_transfer_unless_the_reader_or_the_link_does() {
    for (name, limit) in [
        ("small-window-midway", json!("client")),
        ("slow-reader-on-a-long-path", json!("client")),
        ("lone-transfer", json!("network")),
        ("full-link-midway", Value::Null),
    ] {
        assert_eq!(recorded(name)["services"][0]["bottleneck"], limit, "{name}");
    }
    run_on(&fixtures::bytes("captures/small-window-midway.pcap"), &[])
        .says("64 KiB in each round trip of 100ms is 5.2");
}

#[test]
fn a_fixed_amount_in_flight_is_the_window_s_fault_only_if_it_fills_the_window() {
    for (window, last_flags, expected) in [
        (29_000, ACK, json!(["warning", "client"])),
        (50_000, ACK, json!(["info", "server"])),
        // The program has written no more.
        (50_000, DATA, json!([null, "server"])),
    ] {
        let mut script = Script::opened([1000, 5000], 50.0, 0.1);
        for _ in 0..60 {
            script.send(0.1, SERVER, ACK, 14_480);
            script.send(0.01, SERVER, last_flags, 14_000);
            script.send(50.0, CLIENT, ACK, 0).window = window;
        }
        let report = report_on(&script.pcap());
        let found = json!([report["findings"][0]["severity"], report["services"][0]["bottleneck"]]);
        assert_eq!(found, expected, "{report}");
    }
}
