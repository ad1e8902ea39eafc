//! That netem does what it reports, and ends when it says. `stock_kernel` runs the `pub(crate)` ones on the kernel engine.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::summary;
use crate::lab::{Host, Lab, NETDOC, Run, Running, lab, wait_until};

fn in_force(host: &Host) -> Value {
    host.json("netem show")["impairments"].take()
}

fn least_rtt_ms(host: &Host, to: &str) -> f64 {
    summary(host, &format!("-c 1 -W 20 {to}"));
    let seen = summary(host, &format!("-c 10 -W 20 {to}"));
    assert_eq!(seen["received"], 10, "{to}: {seen}");
    seen["rtt_min_ms"].as_f64().unwrap()
}

pub(super) fn helper_of(added: &Value) -> Pid {
    Pid::from_raw(added["applied"]["helper_pid"].as_i64().unwrap().try_into().unwrap())
}

pub(crate) fn exit_2_means_that_nothing_changed(lab: &Lab, engine: &str) {
    let to_full_disk = |arguments: &str| {
        let mut command = lab.client.command(NETDOC, arguments);
        command.stdout(File::create("/dev/full").unwrap());
        Run::of(command).expect(2).says("undid the change");
    };
    let add = format!("netem add --engine {engine} --loss 5% --direction both --for 1h");
    to_full_disk(&add);
    assert_eq!(in_force(&lab.client), json!([]));
    lab.client.json(&add);
    for change in ["--loss 90% --for 0", "--port 22"] {
        to_full_disk(&format!("netem change {change}"));
        let kept = &in_force(&lab.client)[0];
        let loss_pct = kept["loss_pct"].as_f64().unwrap().round();
        assert_eq!(
            json!([loss_pct, kept["ports"], kept["expires_at"].is_string()]),
            json!([5.0, null, true])
        );
    }
    lab.client.json("netem del");

    let codes = (4..24).map(|files| {
        let run =
            Run::of(lab.client.command("prlimit", &format!("--nofile={files} {NETDOC} {add}")));
        let removed = lab.client.json("netem del")["removed"].as_array().unwrap().len();
        let names_the_limit = run.code == Some(2)
            && run.stderr.contains("ulimit -n")
            && !run.stderr.contains("modprobe");
        assert!(
            run.code == Some(0) && removed == 1 || names_the_limit && removed == 0,
            "{files}: {removed} {run:?}"
        );
        run.code
    });
    let codes: Vec<_> = codes.collect();
    assert_eq!([codes[0], codes[19]], [Some(2), Some(0)]);
}

pub(crate) fn a_stopped_process_does_not_outlast_the_end(lab: &Lab, engine: &str) {
    let add = |flags| {
        helper_of(&lab.client.json(&format!("netem add --engine {engine} --delay 1ms {flags}")))
    };
    kill(add("--for 1h"), Signal::SIGSTOP).unwrap();
    least_rtt_ms(&lab.client, "10.0.2.2");
    lab.client.netdoc("doctor --interval 0").says("eth0 adds 1ms delay");
    lab.client.json("netem change --for 1s");
    wait_until("its end", || in_force(&lab.client) == json!([]));

    // No signal but SIGKILL reaches a process that a debugger holds.
    let hold = |pid| nix::sys::ptrace::attach(pid).unwrap();
    hold(add("--for 1h"));
    lab.client.netdoc("doctor --interval 0 --show-skipped").expect(0).says("nd1");
    lab.client.netdoc("netem del nd1").expect(0).says("Removed");
    assert_eq!(in_force(&lab.client), json!([]));
    if engine == "userspace" {
        hold(add("--for 3s"));
        wait_until("traffic to flow", || {
            summary(&lab.client, "-c 1 -W 200ms 10.0.2.2")["received"] == 1
        });
    }
}

pub(crate) fn run_keeps_its_word_under_signals(lab: &Lab, engine: &str) {
    let start = |before: &str, script: &str| {
        let mut shell = lab.client.command("sh", "-c");
        shell.arg(format!(
            "{before} exec {NETDOC} netem run --engine {engine} --delay 1ms -- sh -c '{script}'"
        ));
        let mut run = Running::of(shell);
        run.await_line("ready");
        run
    };
    let under_nohup = start(
        "trap '' HUP;",
        &format!("echo ready; until [ -e /run/go ]; do sleep 0.1; done; {NETDOC} netem show"),
    );
    under_nohup.signal(Signal::SIGHUP);
    File::create("/run/go").unwrap();
    under_nohup.finish().expect(0).says("nd1 eth0 out 1ms delay");

    let stubborn = start("", "trap \"\" TERM; echo ready; exec sleep 600");
    stubborn.signal(Signal::SIGTERM);
    wait_until("the impairment to go", || in_force(&lab.client) == json!([]));
    stubborn.stop(Signal::SIGTERM).expect(137).says("Removed");
}

/// The router becomes a container host. The client reaches it, a routed server and a bridged one through a port.
pub(crate) fn a_bridge_port_is_impaired(lab: &Lab, engine: &str) {
    lab.router.ip("link add br0 type bridge\nlink set to-client master br0\naddr flush dev to-client\naddr add 10.0.1.1/24 dev br0\naddr add fd00:1::1/64 dev br0 nodad\nlink set br0 up");
    lab.router.ip(&format!(
        "link add second type veth peer name eth1 netns {}\nlink set second master br0 up",
        lab.server.path()
    ));
    lab.server.ip("addr add 10.0.3.3/24 dev eth1\nlink set eth1 up");
    lab.client.ip("addr add 10.0.3.2/24 dev eth0");
    let add = |flags: &str| {
        lab.router.json(&format!("netem add --engine {engine} --dev to-client {flags}"))
    };
    for (direction, least_ms) in [("egress", 30.0), ("ingress", 30.0), ("both", 60.0)] {
        add(&format!("--delay 30ms --direction {direction}"));
        for (from, to) in [
            (&lab.client, "10.0.1.1"),
            (&lab.client, "fd00:2::2"),
            (&lab.client, "10.0.3.3"),
            (&lab.router, "10.0.1.2"),
        ] {
            assert!(least_rtt_ms(from, to) >= least_ms, "{direction} {to}");
        }
        let (mut client, server, _listener) =
            crate::lab::traffic::connection(lab, ([10, 0, 3, 3], 80));
        let _reading = lab.server.keep_reading(server, 1 << 16, 0);
        client.set_write_timeout(Some(Duration::from_mins(1))).unwrap();
        client.write_all(&vec![0; 1 << 19]).unwrap();
        lab.router.json("netem del nd1");
    }
    let aimed = add("--loss 100% --direction ingress --proto icmp --peer 10.0.3.2");
    assert_eq!(summary(&lab.client, "-c 3 -W 200ms 10.0.3.3")["received"], 0, "{aimed}");
    least_rtt_ms(&lab.client, "10.0.2.2");
}

pub(crate) fn a_firewall_that_knows_its_users_lets_them_pass(lab: &Lab, engine: &str) {
    lab.client.sysctl("net.ipv4.ping_group_range", "0 65534");
    lab.client.firewall("output", "meta skuid 65534 accept");
    lab.client.firewall("output", "meta l4proto icmp drop");
    std::fs::copy(NETDOC, "/run/netdoc-copy").unwrap();
    let run = format!("netem run --engine {engine} --delay 20ms --user nobody --");
    let seen = lab
        .client
        .netdoc(&format!("{run} /run/netdoc-copy ping --json -c 5 -i 10ms -W 20 10.0.2.2"))
        .expect(0);
    let seen = &seen.records("summary")[0];
    assert!(seen["received"] == 5 && seen["rtt_min_ms"].as_f64() >= Some(20.0), "{seen}");
    assert_eq!(lab.client.netdoc(&format!("{run} id -un")).stdout, "nobody\n");
    lab.client.netdoc(&format!("{run} id -G")).expect(0).says("65534");
    lab.client
        .netdoc("netem run --delay 1ms --user no-such-one -- true")
        .expect(2)
        .says("no such user");
}

#[test]
fn exit_2() {
    lab(|lab| exit_2_means_that_nothing_changed(lab, "userspace"));
}

#[test]
fn a_stopped_helper() {
    lab(|lab| a_stopped_process_does_not_outlast_the_end(lab, "userspace"));
}

#[test]
fn run_under_signals() {
    lab(|lab| run_keeps_its_word_under_signals(lab, "userspace"));
}

#[test]
#[ignore = "needs nft_fwd_netdev"]
fn a_bridge_port() {
    lab(|lab| a_bridge_port_is_impaired(lab, "userspace"));
}

#[test]
#[ignore = "needs nftables and root"]
fn a_firewall_by_user() {
    lab(|lab| a_firewall_that_knows_its_users_lets_them_pass(lab, "userspace"));
}

#[test]
#[ignore = "needs nftables"]
fn a_firewall_that_refuses_copies_gets_the_originals() {
    lab(|lab| {
        lab.client.firewall("output", "meta mark 0x64 drop");
        lab.client.json("netem add --engine userspace --delay 20ms");
        assert!(least_rtt_ms(&lab.client, "10.0.2.2") >= 20.0);
    });
}

#[test]
#[ignore = "needs nft_fwd_netdev"]
fn the_parent_of_a_macvlan_is_impaired_or_refused_with_what_to_name() {
    lab(|lab| {
        let add = || {
            lab.client
                .netdoc("netem add --engine userspace --dev eth0 --delay 20ms --direction both")
        };
        lab.client.ip("link add mac0 link eth0 up type macvlan\naddr flush dev eth0\naddr add 10.0.1.2/24 dev mac0\nroute replace default via 10.0.1.1");
        add().expect(0);
        assert!(least_rtt_ms(&lab.client, "10.0.2.2") >= 40.0);
        lab.client.json("netem change nd1 --delay 0 --duplicate 100% --direction egress");
        assert!(summary(&lab.client, "-c 20 -W 20 10.0.2.2")["duplicates"].as_u64() >= Some(19));
        lab.client.json("netem del nd1");

        nix::mount::mount(
            Some("tmpfs"),
            "/dev/net",
            Some("tmpfs"),
            nix::mount::MsFlags::empty(),
            None::<&str>,
        )
        .unwrap();
        add().expect(2).says("Use `--dev mac0`");
        lab.client.ip(&format!("link set mac0 netns {}", lab.server.path()));
        lab.server.ip("link set mac0 up");
        add().expect(2).says("a macvlan of another namespace");
    });
}

#[test]
fn the_ssh_connection_is_followed_to_the_interfaces_under_it() {
    lab(|lab| {
        lab.client.ip("link add br0 type bridge\nlink set eth0 master br0\naddr flush dev eth0\naddr add 10.0.1.2/24 dev br0\nlink set br0 up\nroute replace default via 10.0.1.1
             link add guest type veth peer name guest-end\nlink set guest master br0
             link add mac0 link br0 up type macvlan\naddr add 10.7.0.1/24 dev mac0
             link add vx0 up type vxlan id 1 remote 10.0.2.2 dstport 4789\naddr add 10.8.0.1/24 dev vx0
             tuntap add vpn0 mode tun\nlink set vpn0 up\naddr add 10.9.0.1/24 dev vpn0");
        least_rtt_ms(&lab.client, "10.0.2.2");
        for (ends, flags, is_hit) in [
            ("10.0.2.2 50000 10.0.1.2", "--dev eth0", true),
            ("10.0.2.2 50000 10.0.1.2", "--dev eth0 --port 80", false),
            ("10.0.2.2 50000 10.0.1.2", "--dev guest", false),
            ("10.7.0.2 50000 10.7.0.1", "--dev br0", true),
            ("10.8.0.2 50000 10.8.0.1", "--dev eth0 --peer 10.0.2.2 --proto udp", true),
            ("10.8.0.2 50000 10.8.0.1", "--dev eth0 --peer 10.0.2.3", false),
            ("10.8.0.2 50000 10.8.0.1", "--dev br0 --port 22", false),
            ("10.9.0.2 50000 10.9.0.1", "--dev br0", true),
            ("10.9.0.2 50000 10.9.0.1", "--dev br0 --port 5432", false),
        ] {
            let mut add =
                lab.client.command(NETDOC, &format!("netem add --dry-run --loss 100% {flags}"));
            add.env("SSH_CONNECTION", format!("{ends} 22"));
            let said = Run::of(add).expect(0).stdout;
            assert_eq!(said.contains("could lock you out"), is_hit, "{ends} {flags}: {said}");
        }
    });
}

#[test]
fn drops_at_the_limit_on_memory_are_reported() {
    lab(|lab| {
        lab.client.json("netem add --engine userspace --dev lo --delay 200s --port 9");
        let _load = lab.client.every(1, {
            let socket = lab.client.udp(([127, 0, 0, 1], 0));
            move || (0..10).for_each(|_| drop(socket.send_to(&vec![0; 60_000], "127.0.0.1:9")))
        });
        wait_until("such drops", || {
            in_force(&lab.client)[0]["memory_dropped_packets"].as_u64() > Some(0)
        });
        for command in ["netem show", "doctor --interval 0", "netem del nd1"] {
            lab.client.netdoc(command).says("its queue holds at most 512 MiB");
        }
    });
}
