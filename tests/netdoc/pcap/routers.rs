//! What a real router does to connections, in a live capture.

use std::io::{Read, Write};
use std::net::SocketAddr;

use serde_json::Value;

use super::real::live;
use super::warnings;
use crate::lab::traffic::connection;
use crate::lab::{Lab, lab};

fn finding<'a>(report: &'a Value, id: &str) -> &'a str {
    let found = report["findings"].as_array().unwrap().iter().find(|it| it["id"] == id);
    found.unwrap_or_else(|| panic!("no {id}: {report}"))["title"].as_str().unwrap()
}

fn download(lab: &Lab, to: SocketAddr) {
    let (mut client, mut server, _listener) = connection(lab, to);
    server.write_all(&[0; 12_000]).unwrap();
    client.read_exact(&mut [0; 12_000]).unwrap();
}

#[test]
fn a_router_s_smaller_mtu_is_named_in_both_families() {
    lab(|lab| {
        lab.server.ip("link set eth0 gso_max_segs 1");
        lab.router.ip("link set to-client mtu 1300");
        for (server, router) in lab.server.addresses().into_iter().zip(["10.0.2.1", "fd00:2::1"]) {
            let report = live(&lab.server, "--dev eth0", || download(lab, (server, 80).into()));
            let title = finding(&report, "mtu-mismatch");
            assert!(title.contains(&format!("{router} reports an MTU of 1300")), "{title}");
            assert!(!warnings(&report).contains(&"tcp-retransmits"), "{report}");
        }
    });
}

#[test]
#[ignore = "needs nftables"]
fn a_masquerading_router_shows_each_connection_once() {
    lab(|lab| {
        lab.router.tool(
            "nft add table ip nat ; add chain ip nat out { type nat hook postrouting priority 100 ; } \
             ; add rule ip nat out oifname to-server masquerade",
        );
        let report = live(&lab.router, "--dev any", || download(lab, (lab.server.v4, 80).into()));
        assert_eq!([&report["connections"], &report["services"][0]["server_bytes"]], [1, 12_000]);
    });
}

#[test]
#[ignore = "needs nftables"]
fn a_firewall_s_reset_is_not_the_server_s() {
    lab(|lab| {
        for (server, port) in lab.server.addresses().into_iter().zip([80, 81]) {
            let report = live(&lab.client, "--dev eth0", || {
                let (mut client, _server, _listener) = connection(lab, (server, port));
                lab.router.firewall("forward", &format!("tcp dport {port} reject with tcp reset"));
                client.write_all(&[0; 100]).unwrap();
                client.read(&mut [0]).unwrap_err();
            });
            assert!(finding(&report, "connection-reset").starts_with("a device"), "{report}");
        }
    });
}

#[test]
#[ignore = "needs nftables"]
fn a_syn_that_icmp_rejects_is_not_unanswered() {
    lab(|lab| {
        lab.router.firewall("forward", "tcp dport 80 reject with icmpx admin-prohibited");
        let report = live(&lab.client, "--dev eth0", || {
            lab.client.enter(|| std::net::TcpStream::connect((lab.server.v4, 80)).unwrap_err());
        });
        assert_eq!(warnings(&report), ["path-rejected"]);
        assert!(finding(&report, "path-rejected").starts_with("10.0.1.1 answered"), "{report}");
    });
}
