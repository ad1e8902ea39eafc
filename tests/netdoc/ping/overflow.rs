//! Replies that come while netdoc is stopped, and find its socket full.

use nix::sys::signal::Signal;

use crate::lab::{Lab, Run, lab, wait_until};

/// Holds the replies back until all probes have left, and then delivers them to a stopped process.
fn with_replies_at_once(lab: &Lab, command: &str, [sent, arrived]: [&str; 2], count: u64) -> Run {
    lab.router.json("netem add --dev to-client --delay 4s");
    let run = lab.client.start(command);
    wait_until("the probes", || lab.client.counter(sent) >= count);
    run.signal(Signal::SIGSTOP);
    wait_until("the replies", || lab.client.counter(arrived) >= count);
    run.signal(Signal::SIGCONT);
    run.finish()
}

#[test]
fn replies_that_overflow_our_own_socket_are_not_lost() {
    lab(|lab| {
        lab.client.netdoc("ping -c 1 10.0.2.2").expect(0);
        let command = "ping --json -q -c 8000 -i 100us -s 1400 -W 8s 10.0.2.2";
        let run = with_replies_at_once(lab, command, ["IcmpOutEchos", "IcmpInEchoReps"], 8001);
        let summary = &run.records("summary")[0];
        assert!(summary["unread"].as_u64() > Some(0) && summary["lost"] == 0, "{run:?}");
    });
}
