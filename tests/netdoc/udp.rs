use serde_json::{Value, json};

use crate::lab::{Lab, lab};

fn probe(lab: &Lab, arguments: &str) -> Value {
    let run = lab.client.unprivileged(&format!("udp --json {arguments}"));
    let result = run.json()["results"][0].clone();
    run.expect(i32::from(result["state"] != "open"));
    result
}

#[test]
fn open_closed_and_silent_ports_without_root() {
    lab(|lab| {
        for address in lab.server.addresses() {
            let (_echo, _mute) = (lab.server.udp_echo((address, 7)), lab.server.udp((address, 8)));
            assert_eq!(probe(lab, &format!("{address} 7"))["state"], "open");
            let closed = probe(lab, &format!("{address} 9"));
            assert_eq!(
                [&closed["state"], &closed["reported_by"]],
                [&json!("closed"), &json!(address)]
            );
            let silent = probe(lab, &format!("-W 200ms {address} 8"));
            assert_eq!([&silent["state"], &silent["rtt_ms"]], [&json!("no-answer"), &Value::Null]);
        }
    });
}

#[test]
fn routers_make_a_port_filtered_or_unreachable() {
    lab(|lab| {
        lab.router.ip("route add prohibit 10.0.7.0/24\nroute add prohibit fd00:7::/64");
        for (target, state) in [
            ("10.0.7.1", "filtered"),
            ("fd00:7::1", "filtered"),
            ("10.0.8.1", "unreachable"),
            ("fd00:8::1", "unreachable"),
        ] {
            let result = probe(lab, &format!("{target} 4789"));
            assert_eq!(result["state"], state, "{result}");
            assert!(
                lab.router.addresses().iter().any(|router| result["reported_by"] == json!(router))
            );
        }
    });
}

#[test]
fn an_absent_host_is_unreachable_with_the_default_timeout() {
    lab(|lab| assert_eq!(probe(lab, "10.0.1.99 4789")["state"], "unreachable"));
}

#[test]
#[ignore = "needs nftables"]
fn a_firewall_that_poses_as_a_closed_port_is_filtered() {
    lab(|lab| {
        lab.router.firewall("forward", "udp dport 5000 reject");
        lab.client.firewall("output", "udp dport 5001 drop");
        for address in lab.server.addresses() {
            assert_eq!(probe(lab, &format!("{address} 5000"))["state"], "filtered");
            let local = probe(lab, &format!("{address} 5001"));
            assert_eq!(
                [&local["state"], &local["reported_by"]],
                [&json!("filtered"), &Value::Null]
            );
        }
    });
}
