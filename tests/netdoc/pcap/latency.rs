//! Where a request's time goes, and what must not be taken for a response.

use serde_json::json;

use super::script::{ACK, CLIENT, DATA, FIN, Packet, RST, SERVER, SYN, Script};
use super::stories::{nearby, only_warning, service};
use super::{report_on, run_on, warnings};

#[test]
fn an_idle_pool_limits_throughput_while_the_server_has_the_latency() {
    let mut script = nearby();
    script.exchanges(30, 500.0, 200.0);
    let service = service(&script);
    assert_eq!([&service["bottleneck"], &service["latency_source"]], ["client", "server"]);
    run_on(&script.pcap(), &[])
        .says("Throughput is limited by the client")
        .says("The server accounts for");
}

#[test]
fn a_stall_on_every_fiftieth_request_is_a_tail() {
    let mut script = nearby();
    for _ in 0..3 {
        script.exchanges(49, 1.0, 2.0);
        script.exchanges(1, 1.0, 1000.0);
    }
    let report = report_on(&script.pcap());
    assert_eq!(warnings(&report), ["response-tail"]);
    assert!(
        report["findings"][0]["title"].as_str().unwrap().contains("for 3 of 150 requests"),
        "{report}"
    );
}

#[test]
fn a_syn_that_meets_an_old_time_wait_is_no_missing_data() {
    let mut script = Script::default();
    script.next = [1000, 5000];
    let syn = *script.send(1.0, CLIENT, SYN, 0);
    script.again(0.1, Packet { from: SERVER, flags: ACK, seq: 77, ack: 1_800_000_000, ..syn });
    script.again(0.1, Packet { flags: RST, seq: 1_800_000_000, ack: 0, ..syn });
    script.again(1000.0, syn);
    script.send(0.1, SERVER, SYN | ACK, 0);
    script.send(0.1, CLIENT, ACK, 0);
    script.exchanges(5, 1.0, 1.0);
    let report = report_on(&script.pcap());
    assert_eq!(
        json!([warnings(&report), report["connections"], report["services"][0]["requests"]]),
        json!([["handshake-retries"], 1, 5])
    );
    assert!(
        report.to_string().contains("TIME_WAIT") && !report.to_string().contains("GiB"),
        "{report}"
    );
}

#[test]
fn a_peer_that_answers_no_keepalive_probe_is_named() {
    let mut script = nearby();
    script.exchanges(5, 1.0, 1.0);
    let ack = *script.send(0.1, CLIENT, ACK, 0);
    for _ in 0..3 {
        script.again(5000.0, Packet { seq: ack.seq - 1, ..ack });
    }
    assert!(only_warning(&script, "peer-not-acking", &[15, 16, 17]).contains("sent nothing more"));
    run_on(&script.pcap(), &[]).says("The server stopped acknowledging");
}

#[test]
fn session_tickets_do_not_hide_a_server_that_hangs() {
    let mut script = nearby();
    let mut record = |from, kind, bytes: u16| {
        let [high, low] = (bytes - 5).to_be_bytes();
        script.send(1.0, from, DATA, bytes).payload_start = [kind, 3, 3, high, low];
        script.send(0.1, 1 - from, ACK, 0);
    };
    let (handshake, data) = (22, 23);
    record(CLIENT, handshake, 300);
    record(SERVER, handshake, 1400);
    record(CLIENT, data, 74);
    record(CLIENT, data, 120);
    record(SERVER, data, 255);
    record(SERVER, data, 255);
    script.send(5000.0, CLIENT, FIN, 0);
    let report = report_on(&script.pcap());
    assert_eq!(warnings(&report), ["request-unanswered"], "{report}");
}

#[test]
fn the_drop_counts_of_pcapng_are_totals_so_far() {
    let mut script = nearby();
    script.exchanges(5, 1.0, 1.0);
    let mut file =
        super::script::Layout { pcapng: true, ..Default::default() }.write(&script.packets);
    for dropped in [10, 10, 25] {
        let statistics: [u32; 10] = [5, 40, 0, 0, 0, 8 << 16 | 5, dropped, 0, 0, 40];
        file.extend(statistics.map(u32::to_le_bytes).as_flattened());
    }
    run_on(&file, &[]).says(" 25 packets");
}

#[test]
fn equal_waits_on_one_connection_look_like_long_polls_and_hide_no_stall() {
    for (waits_ms, stall_ms, is_warning) in [
        ([2010.0, 2005.0, 2090.0], 1.0, false),
        ([2010.0, 1200.0, 3500.0], 1.0, true),
        ([2010.0, 2005.0, 2090.0], 800.0, true),
    ] {
        let mut script = nearby();
        script.exchanges(60, 1.0, 1.0);
        script.exchanges(1, 1.0, stall_ms);
        script.port = 1;
        script.open(0.1, 0.1);
        for wait_ms in waits_ms {
            script.exchanges(1, 1.0, wait_ms);
        }
        let report = report_on(&script.pcap());
        assert_eq!(warnings(&report) == ["response-tail"], is_warning, "{report}");
        assert_eq!(report.to_string().contains("look like long polls"), !is_warning, "{report}");
    }
}

#[test]
fn a_client_with_one_request_has_no_pause_between_requests() {
    let mut script = nearby();
    script.exchanges(1, 20.0, 2.0);
    run_on(&script.pcap(), &[]).says("between connecting and sending its request");
}
