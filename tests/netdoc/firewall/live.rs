//! That this kernel sends the same, and treats packets as predicted.
//!
//! With `NETDOC_RECORD=DIR`, these tests save what it sent.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use netdoc_linux::firewall::{self, nftables};
use netdoc_linux::netlink::{Attributes, Connection, NETLINK_NETFILTER, Request};

use super::*;
use crate::lab::{Host, Run, lab};

fn message(kind: u16, payload: &[u8]) -> Vec<u8> {
    Request::new(kind, Attributes::after(payload)).into_bytes()
}

fn save(name: &str, recording: &[u8]) {
    if let Ok(folder) = std::env::var("NETDOC_RECORD") {
        fs::write(format!("{folder}/{name}"), recording).unwrap();
    }
}

/// Adds the replies to the recording, and passes them on.
fn dump(
    request: Request,
    recording: &mut Vec<u8>,
    visit: &mut dyn FnMut(&[u8]),
) -> netdoc_linux::Result<()> {
    Connection::open(NETLINK_NETFILTER)?.dump(request, |payload| {
        recording.extend(message(0, payload));
        visit(payload);
    })?;
    recording.extend(message(replay::DONE, &[]));
    Ok(())
}

fn record_ruleset() -> Vec<u8> {
    let mut recording = Vec::new();
    for (version, family, list) in [(4, Family::Ip, "ip"), (6, Family::Ip6, "ip6")] {
        let names = fs::read_to_string(format!("/proc/thread-self/net/{list}_tables_names"));
        for name in names.unwrap_or_default().lines() {
            recording.extend(message(version, &legacy::fetch(family, name).unwrap()));
        }
    }
    if recording.is_empty() {
        nftables::read_with(&mut |request, visit| dump(request, &mut recording, visit)).unwrap();
    }
    recording
}

fn load(host: &Host, rules: &str, program: &str) -> Ruleset {
    let run = |program: &str, arguments, ending| {
        let mut command = host.command(program, arguments);
        command.stdin(File::open(fixtures::path(&format!("rulesets/{rules}.{ending}"))).unwrap());
        Run::of(command).expect(0);
    };
    if program == "nft" {
        run(program, "-f -", "nft");
    } else {
        run(&format!("{program}-restore"), "", "iptables");
        if rules == "host" {
            run(&format!("{program}-restore").replace("ipt", "ip6t"), "", "iptables");
        }
    }
    save(&format!("{rules}-{program}"), &host.enter(record_ruleset));
    host.enter(firewall::read)
}

/// Like the lab's client, but what it sends goes nowhere.
fn client() -> Host {
    let host = Host::new(1, 2);
    host.ip("link add eth0 type veth peer name end
        link set end up
        link set eth0 arp off up
        addr add 10.0.1.2/24 dev eth0
        addr add fd00:1::2/64 dev eth0 nodad
        route add default dev eth0
        -6 route add default dev eth0");
    host
}

#[test]
#[ignore = "needs nft and iptables"]
fn the_kernel_refuses_to_send_exactly_the_datagrams_that_netdoc_says_are_blocked() {
    lab(|_| {
        for (frontend, program) in FRONTENDS {
            let host = client();
            assert_host_rules(&load(&host, "host", program), (frontend, program));
            for (_, to, expected) in HOST_FLOWS.into_iter().filter(|flow| flow.0 == UDP) {
                let to: SocketAddr = to.parse().unwrap();
                let any: IpAddr = if to.is_ipv4() {
                    Ipv4Addr::UNSPECIFIED.into()
                } else {
                    Ipv6Addr::UNSPECIFIED.into()
                };
                let sent = host.udp((any, 0)).send_to(b"x", to);
                let should_leave = expected == "passes" || expected.starts_with("the reply");
                assert_eq!(sent.is_ok(), should_leave, "{program}, to {to}: {sent:?}");
            }
        }
    });
}

#[test]
#[ignore = "needs nft and iptables"]
fn the_rules_of_kube_proxy_are_read() {
    lab(|_| {
        for (_, program) in FRONTENDS {
            assert_kube_rules(&load(&client(), "kube-proxy", program), program);
        }
    });
}

#[test]
#[ignore = "needs nft"]
fn tracked_flows_are_read() {
    const GET_ENTRIES: u16 = 1 << 8 | 1;
    lab(|lab| {
        lab.client.tool("nft add table ip t ; add chain ip t c { type nat hook postrouting priority 100 ; } ; add rule ip t c udp dport 53 masquerade to :5000");
        lab.client.firewall("output", "ct state new accept");
        let _connections = lab.server.addresses().map(|address| {
            (lab.server.listen((address, 80), 1), lab.client.connect((address, 80)))
        });
        lab.client.udp((lab.client.v4, 0)).send_to(b"x", "10.0.2.2:53").unwrap();
        let (request, mut recording) =
            (Request::new(GET_ENTRIES, Attributes::after(&[0; 4])), vec![]);
        lab.client.enter(|| dump(request, &mut recording, &mut |_| ())).unwrap();
        save("conntrack", &recording);
        assert_tracked_flows(&recording);
    });
}
