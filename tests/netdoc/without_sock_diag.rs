//! Where `sock_diag` is refused, as in a sandbox, the sockets come from /proc/net.
#![allow(unsafe_code)]

use std::io::Write;
use std::os::unix::process::CommandExt;

use nix::libc::{self, sock_filter};
use serde_json::{Value, json};

use crate::conns::{keep_alive, sockets};
use crate::lab::traffic::connection;
use crate::lab::{Host, NETDOC, Run, lab, wait_for};

/// Runs netdoc under a seccomp filter that refuses sockets of the protocol `NETLINK_SOCK_DIAG`.
#[expect(clippy::cast_possible_truncation, reason = "the constants are small")]
fn without_sock_diag(host: &Host, arguments: &str) -> Run {
    let step = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0);
    let unless = |value, skipped| step(libc::BPF_JMP | libc::BPF_JEQ, value, skipped);
    let mut filter = [
        load(0),
        unless(libc::SYS_socket as u32, 5),
        load(16),
        unless(libc::AF_NETLINK as u32, 3),
        load(32),
        unless(libc::NETLINK_SOCK_DIAG as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPROTONOSUPPORT as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let install = move || {
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: the program outlives the call, and the kernel copies it.
        let result =
            unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
        Ok(nix::errno::Errno::result(result).map(drop)?)
    };
    let mut command = host.command(NETDOC, &format!("--json {arguments}"));
    // SAFETY: it makes one system call.
    unsafe { command.pre_exec(install) };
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
