//! Peers that send a byte now and then, for longer than a test may run.

use std::io::{Read, Write};
use std::time::Duration;

use super::*;

/// Begins each answer with `start`, and never finishes it.
fn trickle(host: &Host, port: u16, start: &'static [u8]) {
    let listener = host.listen((host.v4, port), 64);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                let mut sent = stream.read(&mut [0; 4096]).and_then(|_| stream.write_all(start));
                while sent.is_ok() {
                    std::thread::sleep(Duration::from_millis(100));
                    sent = stream.write_all(b"x");
                }
            });
        }
    });
}

#[test]
fn a_dns_answer_over_tcp_has_one_deadline() {
    const RESPONSE_AND_TRUNCATED: u8 = 0x82;
    // Without this flag, glibc takes an empty answer for a referral and does not try TCP.
    const RECURSION_AVAILABLE: u8 = 0x80;
    const LONGEST_MESSAGE: &[u8] = &[0xff, 0xff];
    lab(|lab| {
        own_resolver_files();
        trickle(&lab.server, 53, LONGEST_MESSAGE);
        let socket = lab.server.udp((lab.server.v4, 53));
        std::thread::spawn(move || {
            let mut message = [0; 512];
            while let Ok((length, from)) = socket.recv_from(&mut message) {
                message[2] |= RESPONSE_AND_TRUNCATED;
                message[3] |= RECURSION_AVAILABLE;
                socket.send_to(&message[..length], from).unwrap();
            }
        });
        let [dns, check] = ["dns db.test", "check db.test:80"]
            .map(|arguments| lab.client.start(&format!("--json {arguments}")));
        let probes = [
            "ping -c 1 db.test",
            "udp db.test 53",
            "path db.test",
            "mtu db.test",
            "load db.test:80",
            "craft db.test:80 syn",
        ];
        for probe in probes.map(|arguments| lab.client.start(arguments)) {
            probe.finish().expect(2).says("still no answer");
        }
        let report = dns.finish().expect(1).json();
        assert_eq!(report["servers"][0]["error"], "over TCP, no answer", "{report:#}");
        assert_eq!(check.finish().expect(1).json()["steps"][0]["status"], "failed");
    });
}

#[test]
fn a_handshake_a_tunnel_and_a_response_each_have_one_deadline() {
    const LONGEST_TLS_RECORD: &[u8] = &[22, 3, 3, 0x40, 0];
    lab(|lab| {
        trickle(&lab.server, 443, LONGEST_TLS_RECORD);
        trickle(&lab.server, 80, b"HTTP/1.1 200 OK\r\nX: ");
        trickle(&lab.server, 81, b"HTTP/1.1 200 OK\r\nContent-Length: 60000\r\n\r\n");
        for (url, proxy, failed_step) in [
            ("https://10.0.2.2/", "", Some("tls")),
            ("http://10.0.2.2/", "", Some("request")),
            ("https://10.0.2.9/", "10.0.2.2:80", Some("proxy")),
            // A body that keeps arriving is only slow.
            ("http://10.0.2.2:81/", "", None),
        ] {
            let run =
                lab.client.asks(url).with("https_proxy", proxy).run(NETDOC, "--json check -W 2s");
            let report = run.expect(failed_step.is_some().into()).json();
            let steps = report["steps"].as_array().unwrap();
            let failed = steps.iter().find(|step| step["status"] == "failed");
            assert_eq!(failed.and_then(|step| step["name"].as_str()), failed_step, "{report:#}");
        }
    });
}
