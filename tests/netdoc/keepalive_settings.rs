//! The TCP keepalive settings of each socket, as BPF reads them.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use netdoc_core::evidence::socket::KeepaliveSettings;
use serde_json::{Value, json};
use socket2::{SockFilter, SockRef, TcpKeepalive};

use crate::conns::row_of;
use crate::fixes::Advice;
use crate::lab::traffic::connection;
use crate::lab::{Lab, lab};

const SETTINGS: [&str; 5] = [
    "keepalive",
    "keepalive_after_s",
    "keepalive_interval_s",
    "keepalive_probes",
    "user_timeout_s",
];

fn set(stream: &TcpStream, [idle_s, interval_s, probes]: [u32; 3], user_timeout_ms: Option<u64>) {
    let seconds = |seconds: u32| Duration::from_secs(seconds.into());
    let timing = TcpKeepalive::new().with_time(seconds(idle_s)).with_interval(seconds(interval_s));
    let socket = SockRef::from(stream);
    socket.set_tcp_keepalive(&timing.with_retries(probes)).unwrap();
    socket.set_tcp_user_timeout(user_timeout_ms.map(Duration::from_millis)).unwrap();
}

fn settings(row: &Value) -> Value {
    json!(SETTINGS.map(|field| &row[field]))
}

fn group(report: &Value, port: u16) -> &Value {
    let is_it = |group: &&Value| group["service"].as_str().unwrap().ends_with(&format!(":{port}"));
    report["groups"].as_array().unwrap().iter().find(is_it).unwrap()
}

#[test]
#[ignore = "needs root on the host"]
fn a_sockets_own_settings_are_read_also_while_it_is_busy() {
    lab(own_settings_are_read);
}

pub(crate) fn own_settings_are_read(lab: &Lab) {
    lab.client.sysctl("net.ipv4.tcp_keepalive_time", "900");
    let own = connection(lab, (lab.server.v6, 80));
    let (of_host, off) =
        (connection(lab, (lab.server.v4, 81)), connection(lab, (lab.server.v4, 82)));
    set(&own.0, [150, 100, 3], Some(400_500));
    SockRef::from(&of_host.0).set_keepalive(true).unwrap();
    // Data in flight hides the keepalive timer.
    lab.router.ip("link set to-server down");
    for mut stream in [&own.0, &of_host.0, &off.0] {
        stream.write_all(b"anyone there?").unwrap();
    }
    let row = row_of(&lab.client, "keepalive --interval 0", &own.0);
    assert_eq!(settings(&row), json!(["on", 150, 100, 3, 400.5]));

    lab.client.netdoc("snapshot --interval 0 -o /run/saved").expect(0);
    for command in ["keepalive --interval 0", "keepalive --from /run/saved"] {
        let report = lab.client.json(command);
        let found = [80, 81, 82].map(|port| group(&report, port));
        assert_eq!(
            json!(found.map(|group| [settings(group), group["dead_peer_unnoticed_s"].clone()])),
            json!([
                [["on", 150.0, 100.0, 3, 400.5], 450.0],
                [["on", 900.0, 75.0, 9, null], 1575.0],
                [["off", null, null, null, null], null],
            ]),
            "{report:#}"
        );
        assert!(found.iter().all(|group| group["settings_are_exact"] == true));
        assert_eq!(report["caveats"], json!([]));
    }
}

#[test]
fn the_kernel_gives_up_a_dead_peer_after_the_time_that_is_calculated() {
    const IDLE_S: u32 = 2;
    const RETURN: u16 = 6;
    lab(|lab| {
        let cases = [(80, 2, None), (81, 9, Some(3_600)), (82, 1, Some(4_600)), (83, 9, Some(500))];
        let waits = cases.map(|(port, probes, user_timeout_ms)| {
            let began = Instant::now();
            let (mut client, server, _listener) = connection(lab, (lab.server.v4, port));
            set(&client, [IDLE_S, 1, probes.into()], user_timeout_ms.map(u64::from));
            SockRef::from(&server).attach_filter(&[SockFilter::new(RETURN, 0, 0, 0)]).unwrap();
            let settings = KeepaliveSettings {
                is_on: true,
                idle_s: IDLE_S,
                interval_s: 1,
                probes,
                user_timeout_ms,
                has_own_idle: true,
                has_own_interval: true,
            };
            std::thread::spawn(move || {
                assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::TimedOut);
                assert!(began.elapsed() > settings.dead_peer_time().mul_f64(0.99), "{port}");
                drop(server);
                settings.dead_peer_time().as_secs() - u64::from(IDLE_S)
            })
        });
        // One probe a second, so this shows that no connection lasted longer.
        let probes: u64 = waits.into_iter().map(|wait| wait.join().unwrap()).sum();
        assert_eq!(lab.client.counter("TcpExtTCPKeepAlive"), probes);
    });
}

#[test]
#[ignore = "needs root on the host"]
fn a_program_with_its_own_timing_is_not_told_to_change_a_sysctl() {
    lab(|lab| {
        let (client, _server, _listener) = connection(lab, (lab.server.v4, 80));
        // No probe has been sent, so the timer does not show the long interval.
        set(&client, [15, 600, 9], None);
        let check = "keepalive --interval 0 --idle-timeout 60s";
        let advice = Advice::from(&lab.client, check, "no-keepalive");
        advice.first_says("It sets its own timing").never_says("sysctl -w");
        let wanted_s = advice.number_after("TCP_KEEPINTVL to about ").try_into().unwrap();
        set(&client, [wanted_s, wanted_s, 9], None);
        assert_eq!(group(&lab.client.json(check), 80)["beats_idle_timeout"], true);
    });
}

#[test]
fn without_bpf_the_times_are_called_estimates() {
    lab(|lab| {
        let (client, _server, _listener) = connection(lab, (lab.server.v4, 80));
        set(&client, [600, 15, 3], Some(30_000));
        let run = lab.client.unprivileged("keepalive --interval 0 --json");
        let report = run.says("assume the host's probe count").says("with sudo").json();
        assert_eq!(settings(&report["sockets"][0]), json!(["on", null, null, null, null]));
        assert_eq!(group(&report, 80)["settings_are_exact"], false);
        lab.client.netdoc("keepalive --interval 0 --no-events").says("(estimate)");
    });
}

#[test]
fn the_sockets_are_listed_only_on_request() {
    lab(|lab| {
        let (client, _server, _listener) = connection(lab, (lab.server.v4, 80));
        let local = client.local_addr().unwrap().to_string();
        let summary = lab.client.netdoc("keepalive --interval 0").says("--all").stdout;
        assert!(summary.starts_with("netdoc found 1 open") && !summary.contains(&local));
        lab.client.netdoc("keepalive --interval 0 --all").says(&local);
    });
}
