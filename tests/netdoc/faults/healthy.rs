use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use nix::sys::signal::Signal;

use super::assert_no_finding;
use crate::lab::traffic::connection;
use crate::lab::{Host, lab};

/// The checks that healthy traffic comes nearest to, and that a namespace has the evidence for.
const CHECKED: [&str; 12] = [
    "accept-queue-overflow",
    "close-wait-leak",
    "ip-reassembly",
    "port-exhaustion",
    "queue-delay",
    "server-stall",
    "short-connections",
    "slow-peer",
    "slow-reader",
    "tcp-retransmits",
    "udp-receive-buffer",
    "window-limit",
];

fn assert_no_finding_in_twenty_runs(hosts: &[&Host]) {
    let twenty_runs =
        |host: &Host| (0..20).for_each(|_| assert_no_finding(&host.json("doctor"), &CHECKED));
    std::thread::scope(|scope| {
        for host in hosts {
            scope.spawn(|| twenty_runs(host));
        }
    });
}

#[test]
fn idle_and_busy_hosts_raise_nothing_in_twenty_runs() {
    lab(|lab| {
        let idle = crate::lab::Lab::build();
        let _idle_connection = connection(&idle, (idle.server.v4, 22));
        let (upload, download) =
            (connection(lab, (lab.server.v4, 5201)), connection(lab, (lab.server.v6, 5202)));
        let _bulk = [
            lab.client.keep_writing(upload.0),
            lab.server.keep_reading(upload.1, 1 << 20, 0),
            lab.server.keep_writing(download.1),
            lab.client.keep_reading(download.0, 1 << 20, 0),
        ];
        let (mut client, mut server, _listener) = connection(lab, (lab.server.v6, 6379));
        let _requests = lab.client.every(1, move || {
            client.write_all(b"ping").and_then(|()| server.read_exact(&mut [0; 4])).unwrap();
            server.write_all(b"pong").and_then(|()| client.read_exact(&mut [0; 4])).unwrap();
        });
        let checked = SocketAddr::from((lab.server.v4, 80));
        let listener = lab.server.listen(checked, 16);
        let _health_checks =
            lab.client.every(1000, move || drop((TcpStream::connect(checked), listener.accept())));
        let _fragmented_udp = (
            lab.server.udp_echo((lab.server.v4, 7)),
            lab.client.keep_sending((lab.server.v4, 7), 3000, 1),
        );
        assert_no_finding_in_twenty_runs(&[&lab.client, &lab.router, &lab.server, &idle.server]);
    });
}

#[test]
fn a_watch_reports_a_fault_coming_and_going_and_sums_up_on_a_signal() {
    lab(|lab| {
        let mut json = lab.client.start("doctor --watch --interval 100ms --json --fail-on warning");
        let mut table = lab.client.start("drops --watch --interval 100ms");
        json.await_line(r#""findings":[]"#);
        table.await_line("netdoc is watching");
        lab.client.json("netem add --delay 1ms");
        json.await_line(r#""id":"netem-active","severity""#);
        table.await_line("[netem-active]");
        lab.client.json("netem del");
        table.await_line("ended: eth0 adds 1ms delay");
        assert_eq!(
            json.stop(Signal::SIGINT).expect(1).records("summary")[0]["findings"][0]["id"],
            "netem-active"
        );
        table.stop(Signal::SIGTERM).expect(0).says("These findings were active");
        assert_eq!(
            lab.client
                .netdoc("drops --watch -c 2 --interval 10ms --json")
                .expect(0)
                .records("sample")
                .len(),
            2
        );
    });
}
