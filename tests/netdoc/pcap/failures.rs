//! Connections and requests that fail, and who is named for it.

use serde_json::{Value, json};

use super::recorded::recorded;
use super::script::{ACK, CLIENT, DATA, FIN, Layout, Packet, RST, SERVER, SYN, Script};
use super::stories::{nearby, only_warning, service};
use super::{report_on, run_on, warnings};
use crate::fixtures;

pub(super) fn findings(script: &Script) -> Vec<String> {
    let report = report_on(&script.pcap());
    let words = |it: &Value| format!("{} {}", it["severity"], it["id"]).replace('"', "");
    report["findings"].as_array().unwrap().iter().map(words).collect()
}

#[test]
fn one_syn_without_an_answer_counts_unless_the_capture_ends_first() {
    for (ends_after_ms, expected) in [(600.0, vec!["warning connect-timeouts"]), (5.0, vec![])] {
        let mut script = nearby();
        let first = script.next;
        script.port = 1;
        script.send(1.0, CLIENT, SYN, 0);
        (script.port, script.next) = (0, first);
        script.exchanges(1, ends_after_ms, 1.0);
        assert_eq!(findings(&script), expected);
    }
}

#[test]
fn a_capture_of_one_direction_has_no_unanswered_syns() {
    let mut script = Script::default();
    for port in 0..5 {
        script.port = port;
        script.open(0.1, 0.1);
        script.exchanges(1, 1000.0, 1.0);
    }
    script.packets.retain(|packet| packet.from == CLIENT);
    assert!(findings(&script).is_empty());
}

#[test]
fn a_syn_ack_that_comes_after_the_client_gave_up_is_no_harmless_reset() {
    for (after_ms, expected) in
        [(1000.0, "warning connect-timeouts"), (0.1, "info connection-reset")]
    {
        let mut script = Script::default();
        script.send(0.0, CLIENT, SYN, 0);
        script.send(after_ms, SERVER, SYN | ACK, 0);
        script.send(0.1, CLIENT, RST, 0);
        assert_eq!(findings(&script), [expected]);
    }
}

#[test]
fn a_lost_request_of_one_byte_is_no_keepalive() {
    let mut script = nearby();
    for _ in 0..10 {
        let lost = *script.send(1.0, CLIENT, DATA, 1);
        script.again(204.0, lost);
        script.send(1.0, SERVER, DATA, 1);
    }
    let lossy = service(&script);
    assert_eq!(json!([lossy["retransmits"], lossy["latency_source"]]), json!([10, "network"]));

    let mut script = nearby();
    let request = *script.send(1.0, CLIENT, DATA, 1);
    script.send(1.0, SERVER, DATA, 1);
    script.send(0.1, CLIENT, ACK, 0);
    for _ in 0..10 {
        script.again(1000.0, Packet { flags: ACK, ack: request.ack + 1, ..request });
        script.send(0.1, SERVER, ACK, 0);
    }
    assert_eq!(service(&script)["retransmits"], 0);
}

#[test]
fn a_repeated_fin_is_loss_only_if_it_has_data() {
    for (length, expected) in [(0, "info fin-resent"), (300, "warning peer-not-acking")] {
        let mut script = nearby();
        script.exchanges(5, 1.0, 1.0);
        script.send(0.1, CLIENT, ACK, 0);
        let fin = *script.send(1.0, SERVER, FIN, length);
        for wait in [200.0, 400.0, 800.0, 1600.0, 3200.0, 6400.0] {
            script.again(wait, fin);
        }
        assert_eq!(findings(&script), [expected]);
    }
}

#[test]
fn resends_after_packet_too_big_are_no_loss_even_without_the_icmp() {
    let file = fixtures::bytes("captures/packet-too-big.pcap");
    run_on(&file, &[]).says("the router 10.0.2.1 reports an MTU of 1300");
    let (mut only_tcp, mut rest) = (file[..24].to_vec(), &file[24..]);
    while let Some(length) = rest.get(8..12) {
        let length = u32::from_le_bytes(length.try_into().unwrap()) as usize;
        let (record, after) = rest.split_at(16 + length);
        only_tcp.extend(if record[16 + 23] == 6 { record } else { &[] });
        rest = after;
    }
    let report = report_on(&only_tcp);
    assert!(warnings(&report).is_empty() && report["retransmits"].as_u64() > Some(5), "{report}");
    assert_eq!(report["findings"][0]["id"], "mtu-mismatch");
}

/// The server closes after two idle seconds, and the client sends this as it does.
fn crossing(length: u16, flags: u8, has_heard_fin: bool) -> Script {
    let mut script = nearby();
    script.exchanges(3, 1.0, 1.0);
    script.send(0.1, CLIENT, ACK, 0);
    let fin = *script.send(2000.0, SERVER, FIN, 0);
    script.send(0.5, CLIENT, flags, length).ack = fin.seq + u32::from(has_heard_fin);
    script.send(0.1, SERVER, RST, 0);
    script
}

#[test]
fn a_request_that_meets_a_closed_connection_is_lost_and_a_goodbye_is_not() {
    for script in [crossing(80, DATA, false), crossing(14, DATA, false), crossing(80, DATA, true)] {
        assert!(only_warning(&script, "idle-close-race", &[11, 12, 13]).contains("after 2s"));
        assert_eq!(findings(&script).len(), 1);
    }
    let mut alert = crossing(24, DATA, false);
    alert.packets[11].payload_start = [23, 3, 3, 0, 19];
    for script in [crossing(6, FIN, false), crossing(6, DATA, true), alert] {
        assert_eq!(findings(&script), ["info connection-reset"]);
    }
}

#[test]
fn a_reset_at_the_server_s_idle_timeout_is_a_race_and_at_another_time_a_crash() {
    for (idle_ms, id) in [(2000.0, "idle-close-race"), (700.0, "connection-reset")] {
        let mut script = nearby();
        script.exchanges(1, 1.0, 1.0);
        for (wait, from, flags) in [(2000.0, SERVER, FIN), (0.1, CLIENT, FIN), (0.1, SERVER, ACK)] {
            script.send(wait, from, flags, 0);
        }
        script.port = 1;
        script.open(0.1, 0.1);
        script.exchanges(1, 1.0, 1.0);
        script.send(idle_ms, CLIENT, DATA, 80);
        script.send(0.1, SERVER, RST | ACK, 0);
        assert_eq!(findings(&script), [format!("warning {id}")]);
    }
}

#[test]
fn the_sender_of_a_reset_is_named_only_if_the_capture_shows_it() {
    let title = |after_ms: f64, change: &dyn Fn(&mut Script, &mut Packet)| {
        let mut script = Script::opened([1000, 5000], 30.0, 0.1);
        script.exchanges(3, 31.0, 1.0);
        let mut reset = *script.send(after_ms, CLIENT, RST | ACK, 0);
        let place = script.packets.len() - 1;
        reset.ack -= 300;
        change(&mut script, &mut reset);
        script.packets[place] = reset;
        let report = report_on(&script.pcap());
        assert_eq!(warnings(&report), ["connection-reset"], "{report}");
        report["findings"][0]["title"].as_str().unwrap().to_owned()
    };
    assert!(title(31.0, &|_, _| ()).starts_with("a client of"));
    assert!(title(31.0, &|_, it| (it.id, it.flags) = (0, RST)).contains("cannot tell"));
    for by_device in [
        title(31.0, &|_, it| (it.id, it.ttl) = (0, 61)),
        title(1.0, &|_, it| (it.id, it.flags) = (0, RST)),
        title(31.0, &|script, _| _ = script.send(500.0, CLIENT, DATA, 80)),
    ] {
        assert!(by_device.starts_with("a device between"), "{by_device}");
    }
}

#[test]
fn a_segment_outside_the_window_is_no_missing_data() {
    let mut script = nearby();
    script.exchanges(5, 1.0, 1.0);
    let last = *script.packets.last().unwrap();
    script.again(1.0, Packet { seq: last.seq + 50_000_000, ..last });
    script.exchanges(20, 100.0, 1.0);
    let report = report_on(&script.pcap());
    assert_eq!(json!([report["findings"], report["retransmits"]]), json!([[], 0]));
}

#[test]
fn a_single_tls_record_is_a_ticket_or_a_response_by_what_follows() {
    let alone = recorded("hang-behind-one-ticket");
    assert!(alone["services"][0]["verdict"].to_string().contains("cannot tell"), "{alone}");
    assert!(alone["services"][0]["response_p50_ms"].is_null());

    for (second_request, waits_ms, requests) in [(true, 5000.0, 2), (false, 1.0, 1)] {
        let mut script = nearby();
        let records = [(CLIENT, 22, 300), (SERVER, 22, 1400), (CLIENT, 23, 74)];
        let exchanges =
            [(CLIENT, 23, 120), (SERVER, 23, 255)].repeat(1 + usize::from(second_request));
        for (from, kind, bytes) in records.into_iter().chain(exchanges) {
            let [high, low] = u16::to_be_bytes(bytes - 5);
            script.send(1.0, from, DATA, bytes).payload_start = [kind, 3, 3, high, low];
        }
        script.send(waits_ms, CLIENT, FIN, 0);
        assert!(findings(&script).is_empty());
        assert_eq!(service(&script)["requests"], requests);
    }
}

#[test]
fn a_connection_on_both_sides_of_nat_counts_once_and_its_twin_twice() {
    let mut script = nearby();
    script.exchanges(10, 5.0, 5.0);
    // Whether the second connection is one hop further on, and the packets that are skipped.
    for (is_translated, skipped, connections) in
        [(true, 0, 1), (true, 3, 1), (true, 4, 1), (false, 0, 2)]
    {
        let both = script.packets[skipped..].iter().flat_map(|&packet| {
            let other = Packet { port: 61_000, ..packet };
            let (first, second) =
                if packet.from == CLIENT { (packet, other) } else { (other, packet) };
            [
                first,
                Packet {
                    ns: second.ns + 20_000,
                    ttl: second.ttl - u8::from(is_translated),
                    ..second
                },
            ]
        });
        let report = report_on(&Layout::default().write(&both.collect::<Vec<_>>()));
        assert_eq!([&report["connections"], &report["retransmits"]], [connections, 0], "{report}");
        assert_eq!(report["notes"].to_string().contains("NAT"), is_translated);
    }
    let real = recorded("both-sides-of-nat");
    assert_eq!([&real["connections"], &real["services"][0]["requests"]], [1, 9]);
}
