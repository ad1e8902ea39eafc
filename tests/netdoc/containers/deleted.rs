//! netdoc must not keep a namespace and its veth alive.

use std::fs;
use std::process::{Child, Stdio};

use nix::sys::signal::Signal;

use super::*;
use crate::lab::{Running, wait_until};

/// No sample of these ends during a test.
const LONG_RUNS: [&str; 5] = [
    "record --dir /run/recording --interval 1h",
    "doctor --watch --interval 1h",
    "drops --watch --interval 1h",
    "doctor --interval 1h",
    "snapshot --interval 1h",
];

/// The namespace `web` behind `veth9`. It has had a datagram for a closed port, so that netdoc
/// opens each kind of socket in it.
fn create(lab: &Lab) {
    lab.client.ip("netns add web
         link add veth9 up type veth peer name eth0 netns web
         addr add 10.0.9.1/24 dev veth9
         -n web addr add 10.0.9.2/24 dev eth0
         -n web link set eth0 up");
    let socket = lab.client.udp((lab.client.v4, 0));
    wait_until("the datagram", || {
        socket.send_to(b"x", "10.0.9.2:9").ok();
        let counters = lab.client.tool("ip netns exec web cat /proc/net/snmp");
        netdoc_core::parse::proc_files::snmp(&counters).unwrap()["UdpNoPorts"] > 0
    });
}

/// A process that is then all that keeps `web`.
fn leave_to_a_process(lab: &Lab) -> Child {
    let mut command = lab.client.command("nsenter", "--net=/run/netns/web cat");
    let child = command.stdin(Stdio::piped()).spawn().unwrap();
    wait_until("the process", || {
        fs::read_to_string(format!("/proc/{}/comm", child.id())).unwrap() == "cat\n"
    });
    lab.client.ip("netns del web");
    child
}

fn start_and_await_interval(lab: &Lab, arguments: &str) -> Running {
    let running = lab.client.start(arguments);
    let in_ppoll = format!("{} ", nix::libc::SYS_ppoll);
    wait_until("the interval to begin", || {
        let call = fs::read_to_string(format!("/proc/{}/syscall", running.pid())).unwrap();
        call.starts_with(&in_ppoll)
    });
    running
}

fn await_no_veth(lab: &Lab, arguments: &str) {
    wait_until(&format!("the veth to go during {arguments}"), || {
        !lab.client.tool("ip -br link").contains("veth9")
    });
}

#[test]
fn a_deleted_namespace_and_its_veth_go_during_an_interval() {
    lab(|lab| {
        for arguments in
            LONG_RUNS.iter().flat_map(|run| [format!("{run} --all-netns"), (*run).into()])
        {
            for has_name in [true, false] {
                create(lab);
                let process = (!has_name).then(|| leave_to_a_process(lab));
                let running = start_and_await_interval(lab, &arguments);
                match process {
                    Some(mut process) => drop(process.wait().unwrap()),
                    None => lab.client.ip("netns del web"),
                }
                await_no_veth(lab, &arguments);
                assert_eq!(running.stop(Signal::SIGKILL).code, None, "{arguments} had ended");
            }
        }
    });
}

#[test]
fn a_run_inside_a_namespace_ends_when_that_is_deleted() {
    lab(|lab| {
        for arguments in LONG_RUNS.iter().chain(&["cpu --watch --interval 1h"]) {
            create(lab);
            let running = start_and_await_interval(lab, &format!("--netns web {arguments}"));
            lab.client.ip("netns del web");
            await_no_veth(lab, arguments);
            running.finish().expect(2).says("it was deleted");
        }
    });
}

#[test]
#[ignore = "needs root on the host"]
fn a_trace_keeps_no_namespace_alive() {
    lab(|lab| {
        create(lab);
        let outside = start_and_await_interval(lab, "drops --trace --for 1h --all-netns");
        let inside = start_and_await_interval(lab, "--netns web drops --trace --for 1h");
        lab.client.ip("netns del web");
        await_no_veth(lab, "a trace");
        inside.finish().expect(2).says("the kernel dropped").says("it was deleted");
        outside.stop(Signal::SIGINT).expect(0);
    });
}

#[test]
fn a_namespace_that_loses_its_name_but_has_a_process_is_still_watched() {
    lab(|lab| {
        create(lab);
        let mut watch = lab.client.start("--json --netns web doctor --watch --interval 50ms");
        watch.await_record(|_| true);
        let _process = leave_to_a_process(lab);
        let since = jiff::Timestamp::now();
        for _ in 0..2 {
            watch.await_record(|round| round["at"].as_str().unwrap().parse().ok() > Some(since));
        }
        watch.stop(Signal::SIGINT).expect(0);
    });
}
