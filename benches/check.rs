//! A healthy `check` beside curl, and the time that the slowest failures take to be explained.
//!
//! Needs root, iproute2, iputils-ping, curl, nginx, openssl and nftables.
#![allow(clippy::unwrap_used)]

mod support;

use std::fs;
use std::net::TcpListener;
use std::time::Instant;

use nix::mount::{MsFlags, mount};
use support::{NETDOC, Peer, command, race, run};

fn main() {
    support::arguments();
    let peer = Peer::in_private_network();
    support::own_run_folder();
    run(
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=web -addext subjectAltName=IP:10.0.0.2 -keyout /run/key.pem -out /run/own.pem",
    );
    let system = fs::read_to_string("/etc/ssl/certs/ca-certificates.crt").unwrap();
    fs::write("/run/roots.pem", system + &fs::read_to_string("/run/own.pem").unwrap()).unwrap();
    let _nginx = peer.nginx("listen 80; listen 443 ssl; ssl_certificate /run/own.pem; ssl_certificate_key /run/key.pem; return 200 ok;");

    println!("| Healthy target | curl | netdoc |\n|---|---|---|");
    for url in ["http://10.0.0.2/", "https://10.0.0.2/"] {
        let flags =
            if url.starts_with("https") { vec!["--cacert", "/run/roots.pem"] } else { vec![] };
        let clients = [["curl", "-sf"], [NETDOC, "check"]];
        let times = race(&clients.map(|start| [&start[..], &flags, &[url]].concat()), 21);
        println!("| {url} | {:.1?} | {:.1?} |", times[0].0, times[1].0);
    }

    run(&peer.inside("nft add table ip t ; add chain ip t c { type filter hook input priority 0 ; } ; add rule ip t c th dport { 53, 81 } drop"));
    fs::write("/run/resolv.conf", "nameserver 10.0.0.2\nsearch a.test b.test\n").unwrap();
    mount(
        Some("/run/resolv.conf"),
        "/etc/resolv.conf",
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .unwrap();
    let _silent = TcpListener::bind("10.0.0.1:82").unwrap();
    println!("\n| Failure | Explained in |\n|---|---|");
    for (fault, target) in [
        ("The SYN is dropped on the path", "10.0.0.2:81"),
        ("The DNS server is silent", "web.test:80"),
        ("The server accepts and never answers", "http://10.0.0.1:82"),
        ("It never answers the TLS handshake", "https://10.0.0.1:82"),
    ] {
        let began = Instant::now();
        let output = command(&format!("netdoc check {target}")).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        println!("| {fault} | {:.1?} |", began.elapsed());
    }
}
