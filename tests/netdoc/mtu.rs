use serde_json::{Value, json};

use crate::lab::{Lab, lab};

fn measured(lab: &Lab, address: std::net::IpAddr) -> [Value; 3] {
    let report = lab.client.json(&format!("mtu -W 20 {address}"));
    ["path_mtu_bytes", "blackhole", "reported_by"].map(|field| report[field].clone())
}

#[test]
fn a_reported_limit_comes_with_its_router_and_is_measured_anew_each_time() {
    lab(|lab| {
        for (address, router) in lab.server.addresses().into_iter().zip(lab.router.addresses()) {
            for mtu in [1337, 1421] {
                lab.router.ip(&format!("link set to-server mtu {mtu}"));
                assert_eq!(measured(lab, address), [json!(mtu), json!(false), json!(router)]);
            }
            lab.router.ip("link set to-server mtu 1500");
            assert_eq!(measured(lab, address), [json!(1500), json!(false), Value::Null]);
        }
        assert_eq!(lab.client.json("mtu 127.0.0.1")["path_mtu_bytes"], 65_535);
    });
}

#[test]
#[ignore = "needs nftables"]
fn a_black_hole_is_found_to_the_byte_through_stray_loss() {
    lab(|lab| {
        lab.router.ip("link set to-server mtu 1383");
        lab.router.firewall("output", "icmp type destination-unreachable drop");
        lab.router.firewall("output", "icmpv6 type packet-too-big drop");
        lab.router.firewall("forward", "numgen inc mod 5 0 drop");
        for address in lab.server.addresses() {
            assert_eq!(measured(lab, address), [json!(1383), json!(true), Value::Null]);
        }
        lab.client
            .netdoc("mtu --fail-on critical 10.0.2.2")
            .expect(1)
            .says("pmtu-blackhole")
            .says("MSS to 1339. An MSS of 1343 fits");
    });
}

#[test]
fn a_host_that_does_not_answer_has_an_unknown_mtu() {
    lab(|lab| {
        lab.server.sysctl("net.ipv4.icmp_echo_ignore_all", "1");
        lab.client.ip("-6 route del default");
        for (address, error) in lab.server.addresses().into_iter().zip(["timeout", "no-route"]) {
            let report =
                lab.client.netdoc(&format!("mtu --json -W 300ms {address}")).expect(1).json();
            assert_eq!(
                [&report["path_mtu_bytes"], &report["blackhole"], &report["error"]],
                [&Value::Null, &Value::Null, &json!(error)]
            );
        }
    });
}

#[test]
#[ignore = "needs nftables"]
fn neither_a_rate_limit_nor_a_filter_that_speaks_up_is_a_black_hole() {
    lab(|lab| {
        lab.router
            .firewall("forward", "icmp type echo-request limit rate over 2 kbytes/second drop");
        lab.client.netdoc("ping -c 3 -i 0 -W 100ms -s 800 10.0.2.2");
        assert_eq!(measured(lab, lab.server.v4), [json!(1500), json!(false), Value::Null]);
        lab.router.firewall(
            "forward",
            "meta nfproto ipv6 meta length gt 1300 reject with icmpx admin-prohibited",
        );
        lab.client
            .netdoc("mtu -W 20 fd00:2::2")
            .says("is 1300 bytes")
            .says("a filter on fd00:1::1");
        lab.client.firewall("output", "meta length gt 1290 drop");
        lab.client.netdoc("mtu -W 20 fd00:2::2").says("is 1290 bytes").says("this host's firewall");
    });
}
