//! The `pub(crate)` scenarios run on either engine; `stock_kernel` runs them on the kernel's.

pub(crate) mod cycles;
pub(crate) mod lockout;
pub(crate) mod promises;
pub(crate) mod scenarios;
pub(crate) mod unreported;

use std::io::Write;
use std::net::{IpAddr, TcpStream};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::conns::row_of;
use crate::lab::traffic::connection;
use crate::lab::{Host, Lab, NETDOC, Run, etc, lab, wait_until};

fn summary(host: &Host, arguments: &str) -> Value {
    host.netdoc(&format!("ping --json -q -i 2ms {arguments}")).records("summary").remove(0)
}

/// The least of many. How far it is above the delay is measured in `benches/netem.rs`.
fn rtt_ms(host: &Host, to: IpAddr) -> f64 {
    // Address resolution is delayed too, and every probe would wait for it.
    summary(host, &format!("-c 1 -W 20 {to}"));
    summary(host, &format!("-c 20 -W 20 {to}"))["rtt_min_ms"].as_f64().unwrap()
}

pub(crate) fn add_change_and_delete(lab: &Lab, engine: &str) {
    let before = lab.client.tool("tc qdisc show");
    let added = lab.client.netdoc(&format!("netem add --delay 40ms --engine {engine}")).expect(0);
    added
        .says("eth0 now get 40ms delay")
        .says(&format!("Engine: {engine}"))
        .says("netdoc netem del nd1");
    for address in lab.server.addresses() {
        assert!(rtt_ms(&lab.client, address) >= 40.0);
    }
    lab.client.netdoc("netem add --delay 1ms").expect(2).says("netdoc netem change");

    // netem drops ARP too, and each lost exchange would lose a second of pings.
    for (host, neighbour) in
        [(&lab.client, "10.0.1.1 dev eth0"), (&lab.router, "10.0.1.2 dev to-client")]
    {
        let entry = host.tool(&format!("ip neigh show {neighbour}"));
        let mac = entry.split_whitespace().skip_while(|word| *word != "lladdr").nth(1).unwrap();
        host.ip(&format!("neigh replace {neighbour} lladdr {mac} nud permanent"));
    }
    let changed = &lab.client.json("netem change --loss 100%")["impairments"][0];
    assert_eq!(
        [&changed["delay_ms"], &changed["loss_pct"], &changed["engine"]],
        [&json!(40.0), &json!(100.0), &json!(engine)]
    );
    assert_eq!(summary(&lab.client, "-c 5 -W 200ms 10.0.2.2")["received"], 0);
    let shown = &lab.client.unprivileged("netem show --json").json()["impairments"][0];
    assert!(shown["dropped_packets"].as_u64() >= Some(5) && shown["managed"] == true, "{shown}");

    lab.client.json("netem change --delay 0 --loss 30%");
    let loss = summary(&lab.client, "-c 500 10.0.2.2")["loss_pct"].as_f64().unwrap();
    assert!((19.0..41.0).contains(&loss), "{loss}% is five standard deviations from 30%");

    assert_eq!(lab.client.json("netem del")["impairments"], json!([]));
    assert_eq!(lab.client.tool("tc qdisc show"), before);
    assert_eq!(summary(&lab.client, "-c 50 -W 20 10.0.2.2")["received"], 50);
    lab.client.netdoc("netem del").expect(0).says("no impairment on eth0");
    lab.client.netdoc("netem change --delay 1ms").expect(2).says("netdoc netem add");
}

pub(crate) fn iputils_sees_a_delay_of_2ms(lab: &Lab, engine: &str) {
    let least_ms = |address: IpAddr| -> f64 {
        let output = lab.client.tool(&format!("ping -q -c 50 -i 0.01 {address}"));
        output.split_once(" = ").unwrap().1.split('/').next().unwrap().parse().unwrap()
    };
    lab.client.netdoc("netem add --delay 2ms").expect(0).says(&format!("Engine: {engine}"));
    let during = lab.server.addresses().map(least_ms);
    lab.client.netdoc("netem del").expect(0);
    assert!(during.iter().all(|rtt| *rtt >= 2.0), "{during:?}");
}

/// A stalled sender keeps a few segments in flight, however large its window is.
pub(crate) fn delay_does_not_stall_tcp(lab: &Lab, engine: &str) {
    lab.client.json(&format!("netem add --delay 100ms --engine {engine}"));
    for address in lab.server.addresses() {
        let (client, server, _listener) = connection(lab, (address, 5201));
        let port = client.local_addr().unwrap().port();
        let _loads = (lab.server.keep_reading(server, 1 << 20, 0), lab.client.keep_writing(client));
        wait_until("200 segments in flight", || {
            let details = lab.client.tool(&format!("ss -Hti sport = {port}"));
            details
                .split_whitespace()
                .find_map(|word| word.strip_prefix("unacked:")?.parse::<u32>().ok())
                > Some(200)
        });
    }
}

#[test]
fn the_userspace_engine_adds_changes_and_deletes() {
    lab(|lab| add_change_and_delete(lab, "userspace"));
}

#[test]
fn the_userspace_engine_does_not_stall_tcp() {
    lab(|lab| delay_does_not_stall_tcp(lab, "userspace"));
}

#[test]
#[ignore = "needs iputils ping"]
fn iputils_sees_the_userspace_engine() {
    lab(|lab| {
        // A configured qdisc makes `auto` choose this engine on kernels that have netem, too.
        lab.client.tool("tc qdisc add dev eth0 root pfifo");
        iputils_sees_a_delay_of_2ms(lab, "userspace");
        assert!(lab.client.tool("tc qdisc show dev eth0").contains("pfifo"));
    });
}

#[test]
fn forwarded_and_fragmented_packets_are_delayed_too() {
    lab(|lab| {
        lab.router.json("netem add --dev to-server --delay 30ms --engine userspace");
        lab.client.json("netem add --delay 30ms --engine userspace");
        for address in lab.server.addresses() {
            let rtt =
                summary(&lab.client, &format!("-c 100 -W 20 -s 4000 {address}"))["rtt_min_ms"]
                    .as_f64()
                    .unwrap();
            assert!(rtt >= 60.0, "{rtt}");
        }
    });
}

#[test]
#[ignore = "needs nftables"]
fn translated_flows_survive_and_the_ruleset_is_left_as_it_was() {
    lab(|lab| {
        lab.client.tool("nft add table ip nat ; add chain ip nat out { type nat hook output priority -100 ; } ; add rule ip nat out ip daddr 10.96.0.1 dnat to 10.0.2.2");
        let before = lab.client.tool("nft list ruleset");
        lab.client.json("netem add --delay 30ms --engine userspace");
        let _listener = lab.server.listen((lab.server.v4, 80), 5);
        let mut stream = lab
            .client
            .enter(|| {
                TcpStream::connect_timeout(&([10, 96, 0, 1], 80).into(), Duration::from_secs(10))
            })
            .unwrap();
        stream.write_all(b"hello").unwrap();
        assert!(row_of(&lab.client, "conns", &stream)["rtt_ms"].as_f64() >= Some(30.0));
        lab.client.json("netem del");
        assert_eq!(lab.client.tool("nft list ruleset"), before);
    });
}

#[test]
fn traffic_flows_when_the_helper_is_killed() {
    lab(|lab| {
        let helper = lab.client.json("netem add --loss 100% --engine userspace")["impairments"][0]
            ["helper_pid"]
            .as_i64()
            .unwrap();
        kill(Pid::from_raw(helper.try_into().unwrap()), Signal::SIGKILL).unwrap();
        wait_until("the helper to go", || {
            lab.client.netdoc("netem show").stdout.contains("No impairment")
        });
        wait_until("traffic", || summary(&lab.client, "-c 1 10.0.2.2")["received"] == 1);
        lab.client.json("netem add --delay 1ms --engine userspace");
    });
}

#[test]
fn the_helper_ends_with_its_interface() {
    lab(|lab| {
        lab.client.json("netem add --delay 1ms --engine userspace");
        lab.client.ip("link del eth0");
        wait_until("the helper to go", || {
            lab.client.netdoc("netem show").stdout.contains("No impairment")
        });
    });
}

#[test]
fn what_cannot_be_done_is_explained() {
    lab(|lab| {
        lab.client.unprivileged("netem add --delay 2ms").expect(2).says("CAP_NET_ADMIN");
        lab.client
            .netdoc("netem add --delay 2ms --dev eht0")
            .expect(2)
            .says("no interface 'eht0'")
            .says("lo, eth0");
        lab.router.netdoc("netem add --delay 2ms").expect(2).says("no default route").says("--dev");
        lab.client.tool("tc qdisc add dev eth0 root tbf rate 1gbit burst 100k limit 1m");
        lab.client
            .netdoc("netem add --delay 2ms --engine kernel")
            .expect(2)
            .says("tbf qdisc that someone configured");
        for (arguments, words) in [
            ("add --reorder 5%", "needs a --delay"),
            ("add --burst 5", "needs --loss"),
            ("add --loss 90% --burst 2", "bursts of at least"),
            ("add --delay 1ms --jitter 3s", "--jitter can be at most 2s"),
            ("add --delay 1ms --proto icmp --port 1", "ICMP has no ports"),
            ("add --rate 10mbps", "10mbit or 10MB/s"),
            ("add --delay 1ms --for 0s", "more than 0"),
            (
                "add --dev lo --duplicate 1% --direction both --engine userspace",
                "cannot do --duplicate on inbound",
            ),
            ("del nd7", "no impairment 'nd7'"),
            ("change", "name what to change"),
        ] {
            lab.client.netdoc(&format!("netem {arguments}")).expect(2).says(words);
        }
        assert_eq!(lab.client.json("netem show")["impairments"], json!([]));
    });
}

#[test]
#[ignore = "needs nftables"]
fn the_userspace_engine_has_every_effect() {
    lab(|lab| scenarios::run(lab, "userspace", scenarios::EFFECTS));
}

#[test]
#[ignore = "needs nftables"]
fn the_userspace_engine_aims() {
    lab(|lab| scenarios::run(lab, "userspace", scenarios::AIMS));
}

#[test]
#[ignore = "needs nftables and procps"]
fn the_userspace_engine_always_goes_away() {
    lab(|lab| scenarios::run(lab, "userspace", scenarios::ENDINGS));
}

#[test]
fn what_would_cut_off_the_ssh_connection_needs_an_end_or_force() {
    lab(|lab| {
        // As under sudo, only the parent has the variable.
        let over_ssh = |arguments: &str| {
            let mut shell = lab.client.command("sh", "-c");
            shell.arg(format!(
                "env -u SSH_CONNECTION {} netem {arguments}; exit $?",
                env!("CARGO_BIN_EXE_netdoc")
            ));
            shell.env("SSH_CONNECTION", "10.0.2.2 50000 10.0.1.2 22");
            Run::of(shell)
        };
        for severe in [
            "--loss 100%",
            "--delay 600ms --direction both",
            "--rate 8kbit --port 22",
            "--corrupt 50% --peer 10.0.2.0/24",
        ] {
            over_ssh(&format!("add {severe}")).expect(2).says("SSH connection from 10.0.2.2:50000");
        }
        for safe in
            ["--for 10m", "--force", "--port 80", "--proto udp", "--peer 10.0.3.0/24", "--dev lo"]
        {
            over_ssh(&format!("add --loss 100% {safe}")).expect(0);
            over_ssh("del nd1").expect(0);
        }
        over_ssh("add --delay 2ms").expect(0);
        over_ssh("change --loss 50%").expect(2).says("could lock you out");
    });
}

#[test]
fn a_dry_run_needs_no_rights_and_changes_nothing() {
    lab(|lab| {
        let run = lab.client.unprivileged("netem add --delay 2ms --loss 1% --dry-run").expect(0);
        let commands: Vec<&str> =
            run.stdout.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(
            commands,
            [
                "tc qdisc add dev eth0 root handle 6ea5: tbf rate 800tbit burst 1564 limit 1564000",
                "tc qdisc add dev eth0 parent 6ea5:1 handle 6e65: netem limit 10000 delay 2ms loss 1%"
            ]
        );
        assert_eq!(lab.client.json("netem show")["impairments"], json!([]));
    });
}

#[test]
fn an_impairment_that_may_miss_says_so() {
    lab(|lab| {
        let add = |aim: &str| lab.client.netdoc(&format!("netem add --delay 1ms --for 10m {aim}"));
        add("--peer 127.0.0.1").expect(0).says("is through lo");
        add("--peer 10.0.2.2").expect(0);
        add("--peer 10.0.2.2 --proto icmp").expect(0).says("nd2 already covers");
        lab.client.netdoc("netem del").expect(0);
        let mut run = lab.client.command(NETDOC, "netem run --delay 1ms --for 100ms -- sh -c");
        run.arg(format!(
            "until {NETDOC} netem show | grep -q 'No impairment'; do sleep 0.05; done"
        ));
        Run::of(run).says("ended before");
    });
}

#[test]
fn a_name_stands_for_all_its_addresses() {
    lab(|lab| {
        etc("hosts", "fd00:2::2 db\n10.0.2.9 db\n10.0.2.2 db\n10.0.1.1 gateway\n");
        etc("host.conf", "multi on\n");
        etc("resolv.conf", "nameserver 127.0.0.1\n");
        let added = lab.client.json("netem add --delay 30ms --peer db,10.0.2.2,10.0.3.0/24");
        assert_eq!(
            added["resolved_peers"],
            json!([{"name": "db", "addresses": ["10.0.2.2", "10.0.2.9", "fd00:2::2"]}])
        );
        assert_eq!(
            added["applied"]["peers"],
            json!(["10.0.2.2/32", "10.0.2.9/32", "fd00:2::2/128", "10.0.3.0/24"])
        );
        for address in lab.server.addresses() {
            assert!(rtt_ms(&lab.client, address) >= 30.0);
        }
        lab.client
            .netdoc("netem change --peer gateway")
            .expect(0)
            .says("gateway resolves to 10.0.1.1");
        for (peer, words) in [
            ("db,nowhere", "nowhere"),
            ("10.0.5", "not a host name"),
            ("10.0.0.256", "not a host name"),
            ("0x7f000001", "not a host name"),
            ("db:5432", "not a host name"),
        ] {
            lab.client.netdoc(&format!("netem change --peer {peer}")).expect(2).says(words);
        }
        assert_eq!(lab.client.json("netem del")["removed"][0]["peers"], json!(["10.0.1.1/32"]));
        lab.client
            .netdoc("netem run --delay 1ms --peer db -- true")
            .expect(0)
            .says("db resolves to");
    });
}
