//! Where `sock_diag` is refused, as in a sandbox, the sockets come from /proc/net.

use std::io::Write;

use nix::libc;
use serde_json::{Value, json};

use crate::conns::{keep_alive, sockets};
use crate::lab::traffic::connection;
use crate::lab::{Host, NETDOC, Run, lab, refuse_call, wait_for};

fn without_sock_diag(host: &Host, arguments: &str) -> Run {
    let mut command = host.command(NETDOC, &format!("--json {arguments}"));
    let kind = [(0, libc::AF_NETLINK), (2, libc::NETLINK_SOCK_DIAG)];
    refuse_call(&mut command, libc::SYS_socket, &kind, libc::EPROTONOSUPPORT);
    Run::of(command).expect(0)
}

#[test]
fn the_listing_is_the_same_but_for_the_details() {
    lab(|lab| {
        let mut held = Vec::new();
        for address in lab.server.addresses() {
            let (mut client, server, listener) = connection(lab, (address, 80));
            client.write_all(&[0; 777]).unwrap();
            keep_alive(&server, 600);
            held.push((client, server, listener, lab.server.udp((address, 53))));
        }
        let common = |rows: &[Value]| {
            let fields = ["proto", "state", "local", "peer", "recv_q_bytes", "keepalive", "pid"];
            let mut rows: Vec<_> =
                rows.iter().map(|row| json!(fields.map(|name| &row[name])).to_string()).collect();
            rows.sort();
            rows
        };
        for (command, count) in
            [("conns -p", 4), ("conns -p -u", 2), ("conns -6 --state listen", 1)]
        {
            let report = without_sock_diag(&lab.server, command).json();
            let rows = report["sockets"].as_array().unwrap();
            assert_eq!((rows.len(), common(rows)), (count, common(&sockets(&lab.server, command))));
            assert!(rows.iter().all(|row| row["rtt_ms"].is_null() && row["backlog"].is_null()));
        }
    });
}

#[test]
fn doctor_finds_what_it_can_and_skips_the_rest() {
    lab(|lab| {
        let host = &lab.server;
        // Without the backlog, a waiting connection must not look like a full queue.
        let (_listener, _waiting) =
            (host.listen((host.v4, 80), 100), lab.client.connect((host.v4, 80)));
        without_sock_diag(host, "snapshot -o /run/saved.json");
        for report in
            [without_sock_diag(host, "doctor").json(), host.json("doctor --from /run/saved.json")]
        {
            let is_of_sockets = |finding: &Value| finding["subjects"][0]["local"].is_string();
            assert!(
                !report["findings"].as_array().unwrap().iter().any(is_of_sockets),
                "{report:#}"
            );
            let mut skipped = report["skipped"].as_array().unwrap().iter();
            let blackhole = skipped.find(|skipped| skipped["id"] == "pmtu-blackhole").unwrap();
            assert!(blackhole["reason"].as_str().unwrap().contains("sock_diag"));
        }
        let leaked = (9000..9012).map(|port| connection(lab, (host.v4, port)).1).collect();
        let leaky = host.holder("leaky", leaked, None);
        wait_for("the leak", || {
            let report = without_sock_diag(host, "doctor").json();
            let first = &report["findings"][0];
            (first["id"] == "close-wait-leak" && first["subjects"][0]["pid"] == leaky.id())
                .then_some(())
                .ok_or(format!("{report:#}"))
        });
    });
}
