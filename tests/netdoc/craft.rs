//! `craft` against the kernel's own TCP.

use std::io::Read;
use std::net::SocketAddr;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::lab::{Host, lab, wait_until};
use crate::load_tests::summary;

const WRAP: &str = "--isn 4294967292 syn ack send=abc send=def";

fn has_no_connection(host: &Host) -> bool {
    host.tool("ss -Htn state connected exclude time-wait").is_empty()
}

#[test]
fn sequence_numbers_wrap_in_both_families_and_nothing_stays_open() {
    lab(|lab| {
        for (number, address) in lab.server.addresses().into_iter().enumerate() {
            let to = SocketAddr::new(address, 80);
            let _listener = lab.server.listen(to, 5);
            let run = lab
                .client
                .netdoc(&format!("--json craft {to} {WRAP} --save /run/{number}.pcap"))
                .expect(0);
            assert_eq!(summary(&run)["acked_bytes"], 6);
            let segments = run.records("segment");
            let sent = segments.iter().filter(|segment| segment["direction"] == "sent");
            let sent: Vec<_> =
                sent.map(|segment| json!([segment["flags"], segment["seq"]])).collect();
            let first = 4_294_967_293_u32;
            assert_eq!(
                json!(sent),
                json!([["S", first - 1], [".", first], ["P.", first], ["P.", 0], ["R", 3]])
            );
            wait_until("the reset", || has_no_connection(&lab.server));
            let capture = lab.client.netdoc(&format!("--json pcap /run/{number}.pcap")).json();
            assert_eq!(capture["services"][0]["packets"], segments.len());
        }
        assert_eq!(lab.client.counter("TcpOutRsts"), 0);
    });
}

#[test]
#[ignore = "needs nft"]
fn a_router_that_drops_sequence_number_0_is_shown() {
    lab(|lab| {
        let _listener = lab.server.listen((lab.server.addresses()[0], 80), 5);
        lab.router.firewall("forward", "tcp sequence 0 drop");
        let result =
            summary(&lab.client.netdoc(&format!("--json craft 10.0.2.2:80 {WRAP}")).expect(1));
        assert_eq!(
            (&result["acked_bytes"], &result["unacknowledged"][0]["seq"]),
            (&json!(3), &json!(0))
        );
    });
}

#[test]
fn a_held_segment_leaves_late_and_a_finished_close_needs_no_reset() {
    lab(|lab| {
        let listener = lab.server.listen((lab.server.addresses()[0], 80), 5);
        let server = std::thread::spawn(move || {
            let mut text = String::new();
            listener.accept().unwrap().0.read_to_string(&mut text).unwrap();
            text
        });
        let steps = r"syn ack send=a\x62\n hold send=def release fin wait=1s ack";
        let run = lab.client.netdoc(&format!("--json craft 10.0.2.2:80 --isn 0 {steps}")).expect(0);
        assert_eq!(server.join().unwrap(), "ab\ndef");
        let segments = run.records("segment");
        let data = segments.iter().filter(|segment| segment["payload_bytes"] == 3);
        assert_eq!(data.map(|segment| segment["seq"].clone()).collect::<Vec<_>>(), [4, 1]);
        assert!(segments.iter().all(|segment| segment["clean_up"] == false));
        assert!(has_no_connection(&lab.server));
    });
}

#[test]
fn a_fin_that_an_ack_has_overtaken_is_acknowledged_by_linux() {
    lab(|lab| {
        let listener = lab.server.listen((lab.server.addresses()[0], 80), 5);
        std::thread::spawn(move || drop(listener.accept()));
        let steps = "syn ack wait=1s fin ack=-1 hold ack release";
        let run = lab.client.netdoc(&format!("--json craft 10.0.2.2:80 --isn 0 {steps}")).expect(0);
        let segments = run.records("segment");
        let sent: Vec<_> =
            segments.iter().filter(|segment| segment["direction"] == "sent").collect();
        let order: Vec<_> = sent[2..].iter().map(|it| json!([it["flags"], it["seq"]])).collect();
        assert_eq!(json!(order), json!([[".", 2], ["F.", 1]]));
        assert_eq!(
            sent[3]["ack"].as_u64().map(|ack| (ack + 1) % (1 << 32)),
            sent[2]["ack"].as_u64()
        );
        assert_eq!(segments.last().unwrap()["ack"], 2);
        assert_eq!(summary(&run)["unacknowledged"], json!([]));
    });
}

#[test]
fn a_signal_and_a_reset_that_the_peer_ignores_leave_nothing_open() {
    lab(|lab| {
        let _listener = lab.server.listen((lab.server.addresses()[0], 80), 5);
        let mut craft = lab.client.start("craft 10.0.2.2:80 syn wait=1m ack");
        craft.await_line("Flags [S.]");
        craft.stop(Signal::SIGINT).says("to close the connection");
        lab.client
            .netdoc("craft 10.0.2.2:80 syn ack rst seq=+9")
            .expect(0)
            .says("to close the connection");
        lab.client
            .netdoc("craft 10.0.2.2:80 syn ack ack=+5")
            .expect(1)
            .says("to close the connection");
        wait_until("the resets", || has_no_connection(&lab.server));
    });
}

#[test]
fn every_signal_that_asks_it_to_end_closes_the_connection() {
    use Signal::{SIGALRM, SIGHUP, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
    lab(|lab| {
        let _listener = lab.server.listen((lab.server.v4, 80), 16);
        for signal in [SIGHUP, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU] {
            let mut craft = lab.client.start("craft 10.0.2.2:80 syn ack send=abc wait=5m ack");
            craft.await_line("length 3");
            craft.stop(signal).expect(1).says("to close the connection");
            wait_until("the reset", || has_no_connection(&lab.server));
        }
    });
}

#[test]
fn a_signal_closes_a_connection_whose_acknowledgement_has_not_arrived() {
    lab(|lab| {
        let _listener = lab.server.listen((lab.server.v4, 80), 16);
        lab.server.json("netem add --delay 1s --port 80");
        let mut craft = lab.client.start("craft -W 1m 10.0.2.2:80 syn ack send=abc wait=5m ack");
        craft.await_line("length 3");
        // Otherwise the client's kernel would answer the late acknowledgement with a reset.
        lab.router.ip("route add blackhole 10.0.1.2");
        craft.stop(Signal::SIGHUP).expect(1);
        wait_until("the reset", || has_no_connection(&lab.server));
    });
}

#[test]
fn a_closed_port_bad_steps_and_a_missing_right_are_explained() {
    lab(|lab| {
        lab.client
            .netdoc("craft 10.0.2.2:81 syn ack fin")
            .expect(1)
            .says("refused the connection")
            .says("skipped 2 steps");
        for (steps, words) in [
            ("syn sned=x", "The steps are"),
            ("hold syn", "must follow"),
            ("syn send=x hold", "never sent"),
            ("syn release", "no segment is held"),
            ("syn seq=4294967296", "up to 4294967295"),
            ("syn wait=5", "with its unit"),
            ("syn flags=X", "the letters"),
            (r"send=\x4", "two hex digits"),
            ("wait=1s", "no step sends"),
            (&"syn ".repeat(101), "at most 100"),
        ] {
            lab.client.netdoc(&format!("craft 10.0.2.2:80 {steps}")).expect(2).says(words);
        }
        lab.client.unprivileged("craft 10.0.2.2:80 syn").expect(2).says("CAP_NET_RAW");
    });
}
