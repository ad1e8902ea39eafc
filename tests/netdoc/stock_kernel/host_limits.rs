use std::fs;
use std::io::Write;
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use serde_json::json;

use crate::fixes::{Advice, App, is_echoed};
use crate::lab::{Host, Lab, wait_until};

/// A lab whose client is the emulated machine itself, with one host-wide limit lowered.
fn with_limit(key: &str, value: &str, test: impl FnOnce(&Lab)) {
    super::require_emulated_machine();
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
        let (at, mut held) = (SocketAddr::from((lab.server.v4, 80)), Vec::new());
        let listener = lab.server.listen(at, 128);
        let app = App::start(&lab.client, 5, move |_| {
            let client = TcpStream::connect_timeout(&at, Duration::from_secs(1));
            client.map(|client| held.push((client, listener.accept()))).is_ok()
        });
        let advice = app.fails_with(&lab.client, "conntrack-full");
        assert!(
            advice.0["evidence"].to_string().contains("the kernel logged 'table full"),
            "{}",
            advice.0
        );
        assert!(
            advice.0["evidence"]
                .to_string()
                .contains("destinations with the most entries are 10.0.2.2:80 with"),
            "{}",
            advice.0
        );
        let from_file = netdoc_core::parse::proc_files::conntrack_stat(
            &fs::read_to_string("/proc/net/stat/nf_conntrack").unwrap(),
        )
        .unwrap();
        let over_netlink = netdoc_linux::conntrack::counters().unwrap();
        assert!(
            over_netlink.keys().all(|name| from_file.contains_key(name)),
            "{over_netlink:?} {from_file:?}"
        );
        assert!(
            from_file["ConntrackDrop"] > 0
                && over_netlink["ConntrackDrop"] >= from_file["ConntrackDrop"]
        );
        advice.first_says("nf_conntrack_max").run(&lab.client, "nf_conntrack_max");
        app.succeeds(60);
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
            socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
            while stream.write(&[0; 16_000]).is_ok() {}
            held.push((stream, listener.accept().unwrap()));
        }

        Advice::from(&lab.client, "doctor", "tcp-memory").run(&lab.client, "If the workload needs");
        let marks = lab.client.tool("sysctl -n net.ipv4.tcp_mem");
        assert!(marks.ends_with("\t100000\n"), "the hard limit was lowered: {marks}");
        let report = lab.client.json("drops --interval 100ms");
        let findings = report["findings"].as_array().unwrap();
        assert!(
            findings.iter().all(|found| found["id"] != "tcp-memory" || found["severity"] == "info"),
            "{report}"
        );
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn too_many_orphans() {
    with_limit("net.ipv4.tcp_max_orphans", "10", |lab| {
        let at = SocketAddr::from((lab.server.v4, 80));
        let (listener, mut unread) = (lab.server.listen(at, 128), Vec::new());
        socket2::SockRef::from(&listener).set_recv_buffer_size(1).unwrap();
        // The error is at the reader, whose connection is reset before it has all the data.
        let app = App::start(&lab.client, 100, move |_| {
            TcpStream::connect(at).unwrap().write_all(&[0; 8000]).unwrap();
            std::thread::sleep(Duration::from_millis(50));
            unread.push(listener.accept().unwrap().0);
            unread.iter().all(|stream| stream.take_error().unwrap().is_none())
        });
        let advice = app.fails_with(&lab.client, "too-many-orphans");
        assert_eq!(advice.0["subjects"][0]["peer"], json!(at));
        advice.run(&lab.client, "If the workload needs");
        app.succeeds(20);
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn neighbour_table_full() {
    with_limit("net.ipv4.neigh.default.gc_thresh3", "20", |lab| {
        let socket = lab.client.udp((lab.client.v4, 0));
        for host in 100..130 {
            lab.client.ip(&format!(
                "neigh add 10.0.1.{host} dev eth0 nud permanent lladdr 02:00:00:00:00:01"
            ));
        }
        let findings = lab.client.json("drops --interval 0")["findings"].to_string();
        assert!(
            !findings.contains("neighbour-table-full"),
            "permanent entries were counted: {findings}"
        );
        setsockopt(&socket, sockopt::Ipv4RecvErr, &true).unwrap();
        let app = App::start(&lab.client, 100, move |_| {
            let errors = (10..90)
                .filter_map(|host| socket.send_to(b"x", (IpAddr::from([10, 0, 1, host]), 9)).err());
            errors.filter(|error| error.raw_os_error() == Some(nix::libc::ENOBUFS)).count() == 0
        });
        app.fails_with(&lab.client, "neighbour-table-full")
            .first_says("gc_thresh3")
            .run(&lab.client, "gc_thresh3");
        app.succeeds(5);
        lab.client.sysctl("net.ipv4.neigh.default.gc_thresh2", "512");
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn softnet_backlog() {
    with_limit("net.core.netdev_max_backlog", "0", |lab| {
        // The router cuts each datagram up, and queues all the pieces before any is taken.
        lab.router.ip("route add 10.0.1.2/32 dev to-client mtu lock 600");
        lab.server.ip("route add 10.0.1.2/32 via 10.0.2.1 mtu lock 1500");
        let (from, to) = ((lab.server.v4, 0), (lab.client.v4, 7));
        let _echo = lab.client.udp_echo(to);
        let app = App::start(&lab.server, 20, move |_| is_echoed(from, to, 1400));
        let advice = app.fails_with(&lab.client, "softnet-backlog");
        assert!(advice.0["subjects"].to_string().contains("eth0"), "{}", advice.0);
        advice.first_says("netdev_max_backlog").run(&lab.client, "netdev_max_backlog");
        app.succeeds(10);
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn tiny_rmem_max() {
    with_limit("net.core.rmem_max", "8192", |lab| {
        let any_port = (lab.client.v4, 0);
        let app = App::start(&lab.client, 10, move |_| {
            let socket = UdpSocket::bind(any_port).unwrap();
            let at = socket.local_addr().unwrap();
            socket2::SockRef::from(&socket).set_recv_buffer_size(1 << 20).unwrap();
            socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
            (0..50).for_each(|_| drop(socket.send_to(&[0; 1000], at)));
            (0..50).all(|_| socket.recv(&mut [0]).is_ok())
        });
        wait_until("an error", || app.errors() > 0);
        Advice::from(&lab.client, "limits", "tiny-rmem-max").run(&lab.client, "rmem_max");
        app.succeeds(5);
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
