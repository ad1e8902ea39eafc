//! That a fix is in the words of the tool that owns the rule, works, and opens nothing else.
//!
//! The lab's router has the firewall, so one host sees incoming, outgoing and routed traffic.

mod containers;
mod fail2ban;
mod firewalld;
mod ufw;

use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::fixes::Advice;
use crate::lab::{Host, Lab, lab};

const CLIENT: &str = "10.0.1.2";
/// A second address of the client.
const STRANGER: &str = "10.0.1.3";
const CLIENT_V6: &str = "fd00:1::2";
const ALLOW: &str = "meant to pass, allow it";

/// The router and the server listen on ports 80 to 89.
fn with_services(test: impl FnOnce(&Lab)) {
    lab(|lab| {
        lab.client.ip(&format!("addr add {STRANGER}/24 dev eth0"));
        let listen = |host: &Host| -> Vec<TcpListener> {
            (80..90).map(|port| host.listen((Ipv6Addr::UNSPECIFIED, port), 128)).collect()
        };
        let _listeners = [&lab.router, &lab.server].map(listen);
        test(lab);
    });
}

/// Runs `check` on the router, for a connection that `from` makes.
fn check(lab: &Lab, from: &Host, target: &str) -> Value {
    let is_router = from.path() == lab.router.path();
    let netns = if is_router { String::new() } else { format!("--netns {}", from.path()) };
    lab.router.netdoc(&format!("--json {netns} check --timeout 500ms {target}")).json()
}

#[track_caller]
fn blocked(lab: &Lab, from: &Host, target: &str) -> Advice {
    let report = check(lab, from, target);
    assert_eq!(report["findings"][0]["id"], "firewall-drop", "{report:#}");
    Advice(report["findings"][0].clone())
}

#[track_caller]
fn assert_healthy(lab: &Lab, from: &Host, target: &str) {
    let report = lab.router.json(&format!("--netns {} check {target}", from.path()));
    assert_eq!(report["findings"], serde_json::json!([]), "{report:#}");
    let report = lab.router.json("doctor --interval 200ms");
    let mut findings = report["findings"].as_array().unwrap().iter();
    assert!(findings.all(|finding| finding["id"] != "firewall-drop"), "{report:#}");
}

impl Advice {
    /// Runs the commands that allow the traffic, and returns them.
    #[track_caller]
    fn allow(&self, host: &Host) -> Vec<String> {
        let lines = self.0["fix"].as_array().unwrap().iter().filter_map(Value::as_str);
        let commands: Vec<String> = lines
            .filter(|line| line.contains(ALLOW) || line.starts_with("Also run"))
            .map(|line| line.split('`').nth(1).unwrap().to_owned())
            .collect();
        assert!(!commands.is_empty(), "{:#}", self.0);
        host.shell(&commands.join("\n"));
        commands
    }

    #[track_caller]
    fn has_no_raw_rule(self) -> Self {
        for words in ["-j ACCEPT", "nft insert"] {
            self.never_says(words);
        }
        self
    }
}

/// Tries each connection at once: its host, its source address, its target, and whether it opens.
#[track_caller]
fn assert_traffic(flows: &[(&Host, &str, &str, bool)]) {
    let opens = |&(host, from, to, should_open): &(&Host, &str, &str, bool)| {
        let (from, to): (IpAddr, SocketAddr) = (from.parse().unwrap(), to.parse().unwrap());
        let socket = host.tcp_socket(from);
        socket.bind(&SocketAddr::new(from, 0).into()).unwrap();
        let wait = Duration::from_millis(if should_open { 60_000 } else { 400 });
        socket.connect_timeout(&to.into(), wait).is_ok()
    };
    let results: Vec<bool> = thread::scope(|scope| {
        let tries: Vec<_> = flows.iter().map(|flow| scope.spawn(|| opens(flow))).collect();
        tries.into_iter().map(|each| each.join().unwrap()).collect()
    });
    for ((_, from, to, should_open), has_opened) in flows.iter().zip(results) {
        assert_eq!(has_opened, *should_open, "from {from} to {to}");
    }
}
