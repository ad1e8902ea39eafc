//! Faults that pause during the sample, and `doctor --for`.

use std::net::{SocketAddr, UdpSocket};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::lab::{Lab, lab, wait_until};

/// Overflows the socket, which then reads what is left.
fn burst(lab: &Lab, socket: &UdpSocket) {
    let (sender, to) = (lab.server.udp((lab.server.v4, 0)), socket.local_addr().unwrap());
    (0..2000).for_each(|_| _ = sender.send_to(&[0; 1000], to).unwrap());
    socket.set_nonblocking(true).unwrap();
    while socket.recv(&mut [0]).is_ok() {}
}

fn statsd(lab: &Lab) -> UdpSocket {
    let socket = lab.server.udp((lab.server.v4, 8125));
    socket2::SockRef::from(&socket).set_recv_buffer_size(100_000).unwrap();
    burst(lab, &socket);
    socket
}

fn first_finding(report: &Value) -> Value {
    json!(["id", "active", "severity"].map(|field| &report["findings"][0][field]))
}

#[test]
fn a_socket_between_two_bursts_is_a_warning_until_it_is_closed() {
    lab(|lab| {
        let socket = statsd(lab);
        let report = lab.server.json("doctor --interval 200ms");
        assert_eq!(first_finding(&report), json!(["udp-receive-buffer", null, "warning"]));
        let local = SocketAddr::from((lab.server.v4, 8125));
        assert_eq!(report["findings"][0]["subjects"][0]["local"], json!(local));
        let table =
            lab.server.netdoc("doctor --interval 200ms").says("whether this has ended").stdout;
        assert!(!table.contains("in the past") && !table.contains("has stopped"), "{table}");
        lab.server
            .netdoc("doctor --interval 200ms --format prometheus")
            .says(r#"id="udp-receive-buffer"} 2"#);
        drop(socket);
        let report = lab.server.json("doctor --interval 200ms");
        assert_eq!(first_finding(&report), json!(["udp-receive-buffer", false, "info"]));
    });
}

#[test]
fn a_watch_joins_bursts_and_a_long_quiet_time_ends_them() {
    lab(|lab| {
        let socket = statsd(lab);
        let mut table = lab.server.start("doctor --watch --interval 200ms");
        let mut json = lab.server.start("--json doctor --watch --interval 200ms");
        table.await_line("[udp-receive-buffer]");
        json.await_record(|round| round["findings"][0]["severity"] == "warning");
        for _ in 0..3 {
            burst(lab, &socket);
            json.await_record(|round| round["findings"][0]["active"] == true);
            (0..4)
                .for_each(|_| json.await_record(|round| round["findings"][0]["active"].is_null()));
        }
        let long = lab.server.start("--json doctor --for 30s");
        json.await_record(|round| round["findings"][0]["active"] == false);
        json.stop(Signal::SIGINT).expect(0);
        table.await_line("ended: ");
        let table = table.stop(Signal::SIGINT).expect(0).stdout;
        assert_eq!(table.matches("ended: ").count(), 1, "{table}");
        assert!(table.rfind("began:") < table.find("ended: "), "{table}");
        assert_eq!(
            first_finding(&long.finish().json()),
            json!(["udp-receive-buffer", false, "info"])
        );
    });
}

#[test]
fn a_link_that_lost_its_carrier_three_times_is_reported_afterwards() {
    lab(|lab| {
        let lose_carrier = || lab.router.ip("link set to-client down\nlink set to-client up");
        (0..2).for_each(|_| lose_carrier());
        assert_eq!(lab.client.json("doctor --interval 200ms")["findings"], json!([]));
        lose_carrier();
        let report = lab.client.json("doctor --interval 200ms");
        assert_eq!(first_finding(&report), json!(["link-flapping", null, "warning"]));
        assert_eq!(report["findings"][0]["subjects"][0]["interface"], "eth0");
    });
}

#[test]
fn a_veth_is_no_older_than_the_container_at_its_other_end() {
    lab(|lab| {
        lab.client.json("doctor --for 3s");
        let began = std::time::Instant::now();
        let web = lab.client.container(2);
        let _process = web.holder("web", Vec::<UdpSocket>::new(), None);
        (0..3).for_each(|_| web.ip("link set eth0 down\nlink set eth0 up"));
        lab.client.netdoc("snapshot --interval 100ms -o /run/host.json").expect(0);
        let saved = netdoc_core::store::snapshot::Saved::open(
            &std::fs::read_to_string("/run/host.json").unwrap(),
        );
        let links = saved.unwrap().unwrap().window.now.links.unwrap();
        let age = links.iter().find(|link| link.name == "veth2").unwrap().greatest_age.unwrap();
        // The age is rounded up, after a second is added for the difference between two clocks.
        assert!(age.as_secs() <= began.elapsed().as_secs() + 3, "{age:?}");
        lab.client
            .netdoc("doctor --from /run/host.json")
            .says("veth2 has lost its link repeatedly");
    });
}

#[test]
fn for_sets_the_length_of_a_sample_or_a_watch_and_a_short_all_clear_suggests_it() {
    lab(|lab| {
        lab.client.netdoc("doctor --interval 100ms").says("`netdoc doctor --for 30s`");
        let other =
            lab.router.netdoc(&format!("--netns {} doctor --interval 100ms", lab.client.path()));
        other.says("`netdoc --netns /").says("doctor --for 30s`");
        assert!(lab.client.json("doctor --for 1500ms")["interval_s"].as_f64() >= Some(1.5));
        let watch =
            lab.client.netdoc("--json doctor --watch --interval 100ms --for 500ms").expect(0);
        let rounds = watch.records("summary")[0]["rounds"].as_u64().unwrap();
        assert!((1..=5).contains(&rounds), "{rounds}");
        lab.client.netdoc("doctor --for 5s --interval 1s").expect(2).says("add --watch");
        lab.client.netdoc("doctor --for 5s --from /run/none").expect(2).says("--for");
    });
}

#[test]
fn an_interrupt_during_for_reports_what_was_seen_so_far() {
    lab(|lab| {
        let socket = statsd(lab);
        let running = lab.server.start("--json doctor --for 10m --fail-on warning");
        let waits_in = format!("/proc/{}/wchan", running.pid());
        wait_until("the sample to begin", || {
            std::fs::read_to_string(&waits_in).unwrap().contains("poll")
        });
        burst(lab, &socket);
        let report = running.stop(Signal::SIGINT).expect(1).json();
        assert_eq!(first_finding(&report), json!(["udp-receive-buffer", true, "critical"]));
        assert!(report["interval_s"].as_f64().unwrap() < 600.0);
    });
}
