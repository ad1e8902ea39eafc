use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use socket2::SockRef;

use super::{diagnosed, findings, wait_for_ss};
use crate::conns::{keep_alive, row_of};
use crate::lab::traffic::connection;
use crate::lab::{Lab, lab, wait_until};

fn leak(lab: &Lab, at: SocketAddr, count: usize) -> std::process::Child {
    let listener = lab.server.listen(at, 64);
    let accept_and_hold = |_| {
        let _closes_at_once = lab.client.connect(at);
        listener.accept().unwrap().0
    };
    let held = (0..count).map(accept_and_hold).collect();
    lab.server.holder("leaky", held, None)
}

#[test]
fn a_close_wait_leak() {
    lab(|lab| {
        let at = SocketAddr::from((lab.server.v6, 9000));
        let leaky = leak(lab, at, 25);
        diagnosed(&lab.server, "close-wait-leak")
            .blames("pid", leaky.id())
            .blames("local", at)
            .has("evidence", "25 in CLOSE_WAIT");
        let [found] = findings(&lab.server, "conns --group-by state", ["close-wait-leak"]);
        found.blames("process", "leaky");
    });
}

#[test]
fn a_reader_that_has_stopped_is_seen_from_both_ends() {
    lab(|lab| {
        let at = SocketAddr::from((lab.server.v6, 5000));
        let (client, server, _listener) = connection(lab, at);
        let _sending = lab.client.pour(client.try_clone().unwrap());
        wait_for_ss(&lab.client, "-o", "persist");
        assert_eq!(row_of(&lab.client, "conns", &client)["bottleneck"], "peer");
        assert_eq!(row_of(&lab.server, "conns", &server)["bottleneck"], "local-app");
        let reader = lab.server.holder("reader", vec![server], None);
        diagnosed(&lab.server, "slow-reader")
            .blames("pid", reader.id())
            .has("title", "stopped reading");
        diagnosed(&lab.client, "slow-peer").blames("peer", at).blames("pid", 1);
    });
}

#[test]
fn a_reader_that_sips_is_slow_and_one_cause_for_both_ends() {
    lab(|lab| {
        let at = SocketAddr::from((lab.server.v4, 5000));
        let listener = lab.server.listen(at, 1);
        let client = lab.server.connect(at);
        let _loads =
            (lab.server.pour(client), lab.server.sip(listener.accept().unwrap().0, 4096, 40));
        wait_for_ss(&lab.server, "-o", "persist");
        diagnosed(&lab.server, "slow-reader")
            .blames("local", at)
            .has("title", "too slow")
            .has("side_effects", "slow-peer");
    });
}

#[test]
fn a_receive_buffer_that_was_cut_down() {
    lab(|lab| {
        let at = SocketAddr::from((lab.server.v4, 5000));
        let listener = lab.server.listen(at, 64);
        let mut held = Vec::new();
        // The window has been offered by the time the buffer shrinks, so what comes no longer fits.
        let _load = lab.client.every(50, move || {
            let (mut client, (server, _)) =
                (TcpStream::connect(at).unwrap(), listener.accept().unwrap());
            SockRef::from(&server).set_recv_buffer_size(1).unwrap();
            client.set_nodelay(true).and_then(|()| client.set_nonblocking(true)).unwrap();
            (0..8).for_each(|_| drop(client.write(&[0; 1400])));
            held.push((client, server));
        });
        wait_until("drops", || {
            ["TcpExtTCPRcvQDrop", "TcpExtTCPZeroWindowDrop"]
                .iter()
                .any(|name| lab.server.counter(name) > 0)
        });
        let [found] = findings(&lab.server, "drops", ["tcp-receive-buffer"]);
        found.blames("local", at).blames("pid", 1).has("fix", "SO_RCVBUF").lacks("fix", "cgroup");
    });
}

#[test]
fn closing_with_data_unread() {
    lab(|lab| {
        let at = SocketAddr::from((lab.server.v4, 8080));
        let listener = lab.server.listen(at, 16);
        let _load = lab.client.every(50, move || {
            let mut client = TcpStream::connect(at).unwrap();
            client.write_all(b"a request").unwrap();
            listener.accept().unwrap().0.peek(&mut [0]).unwrap();
        });
        diagnosed(&lab.server, "abort-on-close").blames("local", at).blames("pid", 1);
    });
}

#[test]
fn keepalive_that_is_off_or_slower_than_the_idle_timeout() {
    lab(|lab| {
        let [(slow, _a, _b), (quick, _c, _d), (_off, _e, _f)] =
            [5432, 6379, 80].map(|port| connection(lab, (lab.server.v4, port)));
        SockRef::from(&slow).set_keepalive(true).unwrap();
        keep_alive(&quick, 60);
        for (key, value) in [("intvl", "10"), ("probes", "3")] {
            lab.client.sysctl(&format!("net.ipv4.tcp_keepalive_{key}"), value);
        }
        let [found] =
            findings(&lab.client, "doctor --interval 0 --idle-timeout 900s", ["no-keepalive"]);
        let found = found
            .has("evidence", "10.0.2.2:5432: keepalive is too slow")
            .has("evidence", "10.0.2.2:80: keepalive is off");
        found.lacks("evidence", "6379").has("fix", "tcp_keepalive_time=300").blames("pid", 1);

        let report = lab.client.json("keepalive --interval 100ms --idle-timeout 15m");
        let group = |port: &str| {
            report["groups"]
                .as_array()
                .unwrap()
                .iter()
                .find(|group| group["service"].as_str().unwrap().ends_with(port))
                .unwrap()
        };
        assert_eq!(
            [":5432", ":6379", ":80"].map(|port| &group(port)["beats_idle_timeout"]),
            [false, true, false]
        );
        assert!((90.0..=92.0).contains(&group(":6379")["dead_peer_unnoticed_s"].as_f64().unwrap()));
        assert_eq!(lab.client.json("keepalive --interval 0")["findings"], serde_json::json!([]));
    });
}

#[test]
fn two_faults_at_once_stay_two_findings() {
    lab(|lab| {
        let leaky = leak(lab, (lab.server.v4, 9000).into(), 12);
        let deaf = lab.server.holder("deaf", vec![lab.server.udp((lab.server.v6, 8125))], None);
        let _load = lab.client.spray((lab.server.v6, 8125), 1400, 20);
        wait_until("drops", || lab.server.counter("Udp6RcvbufErrors") > 0);
        let [leak, overflow] =
            findings(&lab.server, "doctor", ["close-wait-leak", "udp-receive-buffer"]);
        leak.blames("pid", leaky.id());
        overflow.blames("pid", deaf.id());
    });
}
