//! The settings of well-known programs, written into their real configuration as they were printed.

use std::fs;
use std::net::SocketAddr;
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::Advice;
use crate::faults::begin_connects;
use crate::lab::{Lab, lab, wait_until};

/// Runs the program with a backlog of 3 and no keepalive, and then with netdoc's two settings in place of those.
fn takes_its_advice(
    lab: &Lab,
    name: &str,
    command: &str,
    [backlog, keepalive]: [&str; 2],
    config: fn(&str, &str) -> String,
) {
    let at = SocketAddr::from((lab.server.v4, 8080));
    let listing = || lab.server.json("conns --state listen")["sockets"][0].clone();
    let start = |backlog: &str, keepalive: &str| -> Child {
        fs::write("/run/config", config(backlog, keepalive)).unwrap();
        let (program, arguments) = command.split_once(' ').unwrap();
        let child = lab.server.command(program, arguments).stdout(Stdio::null()).spawn().unwrap();
        wait_until("it to listen", || !listing().is_null());
        child
    };
    let connect = || {
        let client = lab.client.connect(at);
        wait_until("it to accept", || {
            lab.server.json("conns -p --state established")["sockets"][0]["pid"].is_u64()
        });
        client
    };
    let keepalive_check = "keepalive --interval 0 --idle-timeout 60s";

    let (mut program, client) = (start(backlog, keepalive), connect());
    let for_keepalive = Advice::from(&lab.server, keepalive_check, "no-keepalive");
    kill(Pid::from_raw(program.id().cast_signed()), Signal::SIGSTOP).unwrap();
    let waiting = begin_connects(&lab.client, at, 10);
    let for_backlog = Advice::from(&lab.server, "conns", "accept-queue-overflow");
    drop((client, waiting, program.kill(), program.wait()));
    wait_until("its end", || {
        lab.server.json("conns --state listen,established")["sockets"] == json!([])
    });

    let _program =
        start(&for_backlog.quoted(name).join("\n"), &for_keepalive.quoted(name).join("\n"));
    assert_eq!(listing()["backlog"], for_backlog.number_after("listen()) to "));
    let _client = connect();
    wait_until("keepalive", || {
        lab.server.json(keepalive_check)["groups"][0]["keepalive_after_s"] == 20.0
    });
}

#[test]
#[ignore = "needs nginx"]
fn nginx() {
    lab(|lab| {
        takes_its_advice(
            lab,
            "In nginx",
            "nginx -e /run/log -c /run/config",
            ["backlog=3", ""],
            |backlog, keepalive| {
                format!(
                    "daemon off; master_process off; user root; pid /run/pid; events {{}}
                 http {{ access_log off; server {{ listen 8080 {backlog} {keepalive}; }} }}"
                )
            },
        );
    });
}

#[test]
#[ignore = "needs haproxy"]
fn haproxy() {
    lab(|lab| {
        takes_its_advice(
            lab,
            "In HAProxy",
            "haproxy -q -f /run/config",
            ["backlog 3", ""],
            |backlog, keepalive| {
                format!(
                    "global\nmaxconn 100\nfrontend web\nmode http\ntimeout client 10m\nbind :8080\n{backlog}\n{keepalive}\n"
                )
            },
        );
    });
}

#[test]
#[ignore = "needs redis-server"]
fn redis() {
    lab(|lab| {
        takes_its_advice(
            lab,
            "In Redis",
            "redis-server /run/config",
            ["tcp-backlog 3", "tcp-keepalive 0"],
            |backlog, keepalive| {
                format!(
                    "bind 0.0.0.0\nport 8080\nprotected-mode no\ndir /run\n{backlog}\n{keepalive}\n"
                )
            },
        );
    });
}
