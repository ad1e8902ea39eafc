//! `--on` and `--off`.

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use super::promises::helper_of;
use super::summary;
use crate::lab::{Lab, lab, wait_until};

pub(crate) fn an_impairment_comes_and_goes(lab: &Lab, engine: &str) {
    let host = &lab.client;
    let shown = || host.json("netem show")["impairments"].take();
    let cycle = |one: &Value| json!(["loss_pct", "on_s", "off_s", "paused"].map(|it| &one[it]));
    let is_answered = |wait| summary(host, &format!("-c 1 -W {wait} 10.0.2.2"))["received"] == 1;
    let before = host.tool("tc qdisc show");

    let add = format!("netem add --engine {engine} --loss 100% --proto icmp --direction both");
    host.netdoc(&format!("{add} --on 300ms --off 400ms"))
        .expect(0)
        .says("100% loss each way for 300ms at a time, with pauses of 400ms");
    let mut ping = host.start("ping --json -i 20ms -W 200ms 10.0.2.2");
    for is_lost in [true, false, true, false] {
        ping.await_record(|it| it["type"] == "probe" && it["rtt_ms"].is_null() == is_lost);
    }
    ping.stop(Signal::SIGINT);

    host.json("netem change --on 10ms --off 1h");
    wait_until("the pause", || cycle(&shown()[0]) == json!([100.0, 0.01, 3600.0, true]));
    assert!(is_answered("20s"));
    host.netdoc("netem show").says("pauses of 1h; off now");

    // A change begins with the on phase, and keeps the time that it does not name.
    let changed = host.json("netem change --on 2h");
    assert_eq!(cycle(&changed["applied"]), json!([100.0, 7200.0, 3600.0, false]));
    assert!(!is_answered("200ms"));

    kill(helper_of(&changed), Signal::SIGKILL).unwrap();
    if engine == "kernel" {
        wait_until("the warning", || host.netdoc("netem show").stdout.contains("will not switch"));
        host.json("netem change --on 10ms");
    } else {
        wait_until("the helper to go", || shown() == json!([]));
        host.json(&format!("{add} --on 10ms --off 1h"));
    }
    wait_until("the pause", || shown()[0]["paused"] == true);
    let steady = host.json("netem change --off 0");
    assert_eq!(cycle(&steady["applied"]), json!([100.0, null, null, false]));
    assert!(!is_answered("200ms"));

    // It ends on time during a pause too.
    host.json("netem change --on 10ms --off 1h --for 500ms");
    wait_until("its end", || shown() == json!([]));
    assert_eq!(host.tool("tc qdisc show"), before);
}

#[test]
fn in_the_userspace_engine() {
    lab(|lab| an_impairment_comes_and_goes(lab, "userspace"));
}

#[test]
fn run_and_doctor_show_the_cycle() {
    lab(|lab| {
        let netdoc = crate::lab::NETDOC;
        let run = format!("netem run --delay 1ms --on 1h --off 8s -- {netdoc} doctor --interval 0");
        lab.client
            .netdoc(&run)
            .says("eth0 adds 1ms delay on purpose for 1h at a time, with pauses of 8s")
            .says("in its on phase")
            .says("Removed 1ms delay");
    });
}

#[test]
fn wrong_times_are_refused() {
    lab(|lab| {
        let refused = |arguments: &str, words| {
            lab.client.netdoc(&format!("netem {arguments}")).expect(2).says(words);
        };
        refused("add --loss 1% --on 2s", "--on needs --off");
        refused("add --loss 1% --off 2s", "--off needs --on");
        refused("add --loss 1% --off 0", "--off must be more than 0");
        refused("add --loss 1% --on 0 --off 1s", "at least 10ms");
        refused("add --loss 1% --on 1s --off 1ms", "at least 10ms");
        refused("add --loss 1% --on 2 --off 8", "needs a unit");
        refused("add --on 2s --off 8s", "--loss");
        lab.client.json("netem add --delay 1ms");
        refused("change --on 2s", "--on needs --off");
        refused("change --on 2s --off 0", "at least 10ms");
    });
}
