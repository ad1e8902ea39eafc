use serde_json::{Value, json};

use crate::lab::{Host, lab};
use crate::netem;

fn options_by_tc(host: &Host) -> Value {
    let qdisc =
        serde_json::from_str::<Value>(&host.tool("tc -j qdisc show dev eth0")).unwrap()[0].clone();
    assert_eq!(qdisc["kind"], "netem");
    qdisc["options"].clone()
}

#[test]
#[ignore = "needs the stock kernel"]
fn tc_reads_back_what_it_would_have_set() {
    lab(|lab| {
        lab.client.json("netem add --delay 2ms --loss 0,5%");
        lab.server.tool("tc qdisc add dev eth0 root netem delay 2ms loss 0.5% limit 10000");
        assert_eq!(options_by_tc(&lab.client), options_by_tc(&lab.server));
        lab.client.json("netem change --delay 1.2s");
        lab.server.tool("tc qdisc change dev eth0 root netem delay 1200ms loss 0.5% limit 200000");
        assert_eq!(options_by_tc(&lab.client), options_by_tc(&lab.server));
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn another_tools_netem_is_shown_and_spared() {
    lab(|lab| {
        lab.client.tool("tc qdisc add dev eth0 root netem delay 10ms 2ms duplicate 1% rate 8mbit");
        let theirs = &lab.client.json("netem del")["impairments"][0];
        let fields = ["managed", "delay_ms", "jitter_ms", "duplicate_pct", "rate_bytes_per_s"]
            .map(|field| &theirs[field]);
        assert_eq!(json!(fields), json!([false, 10.0, 2.0, 1.0, 1_000_000]));
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn both_engines_add_change_and_delete() {
    lab(|lab| {
        for engine in ["kernel", "userspace"] {
            netem::add_change_and_delete(lab, engine);
        }
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn iputils_sees_the_kernel_engine() {
    lab(|lab| netem::iputils_sees_2ms_arrive_and_leave(lab, "kernel"));
}

#[test]
#[ignore = "needs the stock kernel"]
fn the_kernel_engine_does_not_stall_tcp() {
    lab(|lab| netem::delay_does_not_stall_tcp(lab, "kernel"));
}
