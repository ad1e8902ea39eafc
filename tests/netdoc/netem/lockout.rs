//! That an impairment does not cut off SSH.

use std::net::{IpAddr, Ipv6Addr, TcpStream};

use super::summary;
use crate::lab::{Lab, NETDOC, Run, lab};

/// A connection from the server to the client, held there by a process with this name.
fn log_in(lab: &Lab, to: (IpAddr, u16), process: &str) -> (TcpStream, std::process::Child) {
    let listener = lab.client.listen(to, 4);
    let far_end = lab.server.connect(to);
    (far_end, lab.client.holder(process, vec![listener.accept().unwrap().0], None))
}

fn add(lab: &Lab, flags: &str, variable: Option<&str>) -> Run {
    let mut command = lab.client.command(NETDOC, &format!("netem add --loss 100% {flags}"));
    command.env_clear().envs(variable.map(|ends| ("SSH_CONNECTION", ends)));
    Run::of(command)
}

#[test]
fn a_login_is_found_by_its_socket_with_no_variable_or_an_old_one() {
    lab(|lab| {
        for (port, process) in
            [(22, "any"), (2222, "sshd"), (2223, "sshd-session"), (2224, "dropbear")]
        {
            for address in lab.client.addresses() {
                let (far_end, _server) = log_in(lab, (address, port), process);
                let from = far_end.local_addr().unwrap();
                for variable in [None, Some("10.0.2.77 50000 10.0.1.2 22")] {
                    add(lab, &format!("--port {port} --peer {}", from.ip()), variable)
                        .expect(2)
                        .says(&format!("SSH connection from {from}"));
                }
                add(lab, "", None).expect(2).says("could lock you out");
            }
        }
        assert_eq!(lab.client.json("netem show")["impairments"], serde_json::json!([]));
    });
}

#[test]
fn a_login_over_ipv4_to_an_ipv6_listener_is_protected_also_from_a_change() {
    lab(|lab| {
        let listener = lab.client.listen((IpAddr::from(Ipv6Addr::UNSPECIFIED), 22), 4);
        let _ends = (lab.server.connect((lab.client.v4, 22)), listener.accept().unwrap());
        let refusal = "SSH connection from 10.0.2.2:";
        add(lab, "--peer 10.0.2.2", None).expect(2).says(refusal);
        lab.client.json("netem add --delay 1ms");
        lab.client.netdoc("netem change --loss 100%").expect(2).says(refusal);
    });
}

#[test]
fn other_connections_and_a_login_that_has_ended_are_no_reason_to_refuse() {
    lab(|lab| {
        let _listeners =
            (lab.client.listen((lab.client.v4, 22), 4), lab.server.listen((lab.server.v4, 22), 4));
        let _web = log_in(lab, (lab.client.v4, 80), "nginx");
        let _forwarded =
            lab.client.holder("sshd", vec![lab.client.connect((lab.server.v4, 22))], None);
        add(lab, "", Some("10.0.2.2 50000 10.0.1.2 22")).expect(0);
    });
}

pub(crate) fn neighbour_discovery_is_spared(lab: &Lab, engine: &str) {
    let _listeners = lab.client.addresses().map(|address| lab.client.listen((address, 22), 16));
    for (aim, loses_pings) in [
        ("--proto icmp --direction egress", true),
        ("--proto icmp --direction ingress", true),
        ("--proto icmp --peer ::/0,0.0.0.0/0 --direction both", true),
        ("--peer fd00:1::1,10.0.1.1,fe80::/10,ff02::/16 --direction both", false),
    ] {
        lab.client.json(&format!("netem add --loss 100% --engine {engine} {aim}"));
        // Each side in turn has to ask for the other's hardware address.
        for host in [&lab.client, &lab.router] {
            host.ip("neigh flush all");
            for address in lab.client.addresses() {
                lab.server.connect((address, 22));
            }
        }
        let pinged = if loses_pings { &lab.server } else { &lab.router };
        for address in pinged.addresses() {
            assert_eq!(
                summary(&lab.client, &format!("-c 2 -w 1 {address}"))["received"],
                0,
                "{aim}"
            );
        }
        lab.client.json("netem del");
    }
}

#[test]
fn the_userspace_engine_spares_neighbour_discovery() {
    lab(|lab| neighbour_discovery_is_spared(lab, "userspace"));
}
