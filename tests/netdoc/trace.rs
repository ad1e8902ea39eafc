//! `drops --trace`. It sees the whole machine, so other tests' drops may be in its counts.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::lab::{Lab, lab, wait_until};

const DROPPED: u64 = 25;

fn send_into_a_firewall(lab: &Lab) {
    let (socket, before) = (lab.client.udp((lab.client.v4, 0)), lab.server.counter("IpInReceives"));
    (0..DROPPED).for_each(|_| assert!(socket.send_to(b"x", (lab.server.v4, 9)).is_ok()));
    wait_until("the datagrams", || lab.server.counter("IpInReceives") == before + DROPPED);
}

/// Returns how many it saw.
pub(crate) fn a_firewall_drop_is_named(lab: &Lab) -> u64 {
    lab.server.firewall("input", "udp dport 9 drop");
    let mounts = || std::fs::read_to_string("/proc/self/mountinfo").unwrap();
    let (before, mut trace) = (mounts(), lab.server.start("drops --trace --json --for 2m"));
    trace.await_line("tracing");
    send_into_a_firewall(lab);
    assert_eq!(mounts(), before);
    let summary = trace.stop(Signal::SIGTERM).expect(0).records("summary").remove(0);
    let is_ours = |row: &&Value| {
        row["reason"] == "NETFILTER_DROP"
            && row["location"]
                .as_str()
                .is_some_and(|function| ["nft_do_chain", "nf_hook_slow"].contains(&function))
    };
    let row = summary["reasons"]
        .as_array()
        .unwrap()
        .iter()
        .find(is_ours)
        .unwrap_or_else(|| panic!("{summary}"));
    assert!(
        row["routine"] == false
            && row["meaning"].as_str().unwrap().contains("firewall")
            && summary["lost_events"].is_u64()
    );
    row["count"].as_u64().unwrap()
}

#[test]
#[ignore = "needs nftables, and root on the host"]
fn a_firewall_drop_is_traced_by_name() {
    lab(|lab| assert!(a_firewall_drop_is_named(lab) >= DROPPED));
}

#[test]
#[ignore = "needs nftables"]
fn drops_suggests_a_trace_when_packets_vanish_uncounted() {
    lab(|lab| {
        send_into_a_firewall(lab);
        assert!(lab.server.json("drops --interval 0")["trace_hint"].is_null());
        lab.server.firewall("input", "udp dport 9 drop");
        send_into_a_firewall(lab);
        lab.server
            .netdoc("drops --interval 0")
            .says("what happened to 25 packets")
            .says("drops --trace");
    });
}

#[test]
fn the_missing_right_is_named() {
    lab(|lab| {
        let run =
            lab.server.unprivileged("drops --trace --json").expect(2).says("CAP_").says("sudo");
        assert_eq!(run.json()["error"]["kind"], "permission");
    });
}
