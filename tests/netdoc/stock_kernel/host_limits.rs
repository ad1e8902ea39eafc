use std::fs;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};

use serde_json::json;

use crate::faults::await_finding;
use crate::lab::{Host, Lab, wait_until};

/// A lab whose client is the emulated machine itself, with one host-wide limit lowered.
fn with_limit(key: &str, value: &str, test: impl FnOnce(&Lab)) {
    let emulated = fs::read_to_string("/proc/cmdline")
        .unwrap()
        .split_whitespace()
        .any(|word| word == "stock-kernel");
    assert!(emulated, "this changes the whole host, so it runs only under .ci/stock-kernel");
    let lab = Lab::around(Host::this_one());
    if key.contains("conntrack") {
        lab.client.firewall("output", "ct state new counter");
    }
    let before = fs::read_to_string(format!("/proc/sys/{}", key.replace('.', "/"))).unwrap();
    lab.client.sysctl(key, value);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(&lab)));
    lab.client.sysctl(key, &before);
    // Connections that outlived their peers would be the next test's fault.
    lab.client.tool("ss -Kta");
    lab.client.tool("nft flush ruleset");
    lab.client.ip("link del eth0");
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

#[test]
#[ignore = "needs the stock kernel"]
fn conntrack_full() {
    with_limit("net.netfilter.nf_conntrack_max", "50", |lab| {
        let (socket, server, mut port) = (lab.client.udp((lab.client.v4, 0)), lab.server.v4, 1000);
        let _load = lab.client.every(5, move || {
            port += 1;
            socket.send_to(b"x", (server, port)).ok();
        });
        wait_until("a full table", || {
            fs::read_to_string("/proc/sys/net/netfilter/nf_conntrack_count").unwrap().trim() == "50"
        });
        await_finding(&lab.client, "doctor", "conntrack-full", &json!({}));
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn tcp_memory() {
    with_limit("net.ipv4.tcp_mem", "100 200 100000", |lab| {
        let mut held = Vec::new();

        // Memory is the whole host's, so the router's own connections can use it up.
        let listener = lab.router.listen(([127, 0, 0, 1], 80), 128);
        for _ in 0..30 {
            let mut stream = lab.router.connect(([127, 0, 0, 1], 80));
            stream.set_nonblocking(true).unwrap();
            socket2::SockRef::from(&stream).set_linger(Some(std::time::Duration::ZERO)).unwrap();
            while stream.write(&[0; 16_000]).is_ok() {}
            held.push((stream, listener.accept().unwrap()));
        }

        await_finding(&lab.client, "doctor", "tcp-memory", &json!({}));
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn too_many_orphans() {
    with_limit("net.ipv4.tcp_max_orphans", "10", |lab| {
        let at = SocketAddr::from((lab.server.v4, 80));
        let (listener, mut unread) = (lab.server.listen(at, 128), Vec::new());
        socket2::SockRef::from(&listener).set_recv_buffer_size(1).unwrap();
        let _load = lab.client.every(100, move || {
            std::net::TcpStream::connect(at).unwrap().write_all(&[0; 8000]).unwrap();
            unread.push(listener.accept());
        });
        wait_until("a killed orphan", || lab.client.counter("TcpExtTCPAbortOnMemory") > 0);
        await_finding(&lab.client, "doctor", "too-many-orphans", &json!({"peer": at}));
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn neighbour_table_full() {
    with_limit("net.ipv4.neigh.default.gc_thresh3", "20", |lab| {
        let socket = lab.client.udp((lab.client.v4, 0));
        let _load = lab.client.every(100, move || {
            (10..90)
                .for_each(|host| drop(socket.send_to(b"x", (IpAddr::from([10, 0, 1, host]), 9))))
        });
        await_finding(&lab.client, "doctor", "neighbour-table-full", &json!({}));
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn softnet_backlog() {
    with_limit("net.core.netdev_max_backlog", "0", |lab| {
        // The router cuts each datagram up, and queues all the pieces before any is taken.
        lab.router.ip("route add 10.0.1.2/32 dev to-client mtu lock 600");
        lab.server.ip("route add 10.0.1.2/32 via 10.0.2.1 mtu lock 1500");
        let _load = lab.server.keep_sending((lab.client.v4, 7), 1400, 1);
        wait_until("fragments", || lab.client.counter("IpReasmReqds") > 5);
        await_finding(&lab.client, "doctor", "softnet-backlog", &json!({"interface": "eth0"}));
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn a_sweep_keeps_unresolved_neighbours_below_the_threshold() {
    with_limit("net.ipv4.neigh.default.gc_thresh2", "128", |lab| {
        let mut ping = lab.client.start("ping --json -c 1 -i 0 10.0.1.0/24");
        let mut most = 0;
        wait_until("every address to be tried", || {
            most = most.max(lab.client.tool("ip -4 neigh show nud incomplete").lines().count());
            lab.client.counter("IcmpOutEchos") >= 254
        });
        ping.await_line("summary");
        assert_eq!(
            ping.stop(nix::sys::signal::Signal::SIGINT).says("64 at a time").records("probe").len(),
            254
        );
        assert!((32..=64).contains(&most), "{most}");
        lab.client.ip("neigh flush all");
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn load_stops_where_limits_said_and_its_sysctls_lift_that() {
    with_limit("net.netfilter.nf_conntrack_max", "200", |lab| {
        let _server = crate::load_tests::echo_server(&lab.server);
        let limits = lab.client.json("limits --connections 400 --emit sysctl");
        assert_eq!(limits["first_limit"], "net.netfilter.nf_conntrack_max");
        let mut load =
            lab.client.start("load 10.0.2.2:7000 --json --connections 400 --idle --for 2m");
        // Entries of earlier tests count against the limit until they expire.
        let expected = 0.95 * limits["max_connections"].as_f64().unwrap()..=200.0;
        // A connect counts as failed once it has waited for a second.
        load.await_record(|counts| {
            counts["open"].as_f64() >= Some(*expected.start())
                && counts["elapsed_s"].as_f64() > Some(3.0)
        });
        let done =
            crate::load_tests::summary(&load.stop(nix::sys::signal::Signal::SIGINT).expect(1));
        assert!(expected.contains(&done["connected"].as_f64().unwrap()), "{done} {limits}");
        assert!(done["findings"].to_string().contains("conntrack-full"), "{done}");
        fs::write("/run/raise.conf", limits["sysctl"].as_str().unwrap()).unwrap();
        lab.client.tool("sysctl -p /run/raise.conf");
        assert!(lab.client.json("limits")["max_connections"].as_u64() >= Some(200));
    });
}
