use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::lab::{Host, lab};
use crate::netem::{self, promises, scenarios};

/// Each qdisc and filter as tc prints it, less the numbers that the kernel hands out.
fn as_tc_reads_it(host: &Host) -> Vec<String> {
    let qdiscs: Value = host.tool("tc -j qdisc show").parse().unwrap();
    let qdiscs = qdiscs.as_array().unwrap().iter().map(|qdisc| {
        json!(["dev", "kind", "handle", "parent", "options"].map(|field| &qdisc[field])).to_string()
    });
    let filters =
        host.tool("tc filter show dev eth0") + &host.tool("tc filter show dev eth0 ingress");
    let filters = filters.lines().filter(|line| !line.contains("index ")).map(str::to_owned);
    // tc's JSON leaves out the model of loss, which netdoc reads back.
    let loss = host.json("netem show")["impairments"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| format!("{} {}", one["loss_pct"], one["burst_packets"]))
        .collect::<Vec<_>>();
    qdiscs.chain(filters).chain(loss).collect()
}

#[test]
#[ignore = "needs the stock kernel"]
fn the_commands_of_a_dry_run_do_what_netdoc_does() {
    lab(|lab| {
        let (ours, by_hand) = (&lab.client, &lab.server);
        let perform = |commands: &Value| {
            commands
                .as_array()
                .unwrap()
                .iter()
                .for_each(|command| drop(by_hand.tool(command.as_str().unwrap())))
        };
        for arguments in [
            "add --delay 2ms --loss 0,5%",
            "change --delay 1.2s --jitter 250us --distribution normal --duplicate 1% --corrupt 0.1% --reorder 25% --rate 40gbit --burst 3",
            "change --duplicate 0 --corrupt 0 --reorder 0 --rate 0 --burst 0",
            "change --distribution uniform",
            "del",
            "add --rate 1mbit --direction both --peer 10.0.0.0/8,fd00:2::/61 --port 53,8000-8010",
            "add --loss 1% --proto icmp --direction both",
            "del nd1",
            "del",
        ] {
            perform(&ours.json(&format!("netem {arguments} --dry-run"))["commands"]);
            ours.json(&format!("netem {arguments}"));
            assert_eq!(as_tc_reads_it(ours), as_tc_reads_it(by_hand), "{arguments}");
        }
        let (before, plan) = (
            scenarios::footprint(by_hand),
            by_hand.json("netem add --delay 1ms --port 1 --direction both --dry-run"),
        );
        perform(&plan["commands"]);
        perform(&plan["undo_commands"]);
        assert_eq!(scenarios::footprint(by_hand), before);
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn the_kernel_engine_has_every_effect() {
    lab(|lab| scenarios::run(lab, "kernel", scenarios::EFFECTS));
}

#[test]
#[ignore = "needs the stock kernel"]
fn the_kernel_engine_aims() {
    lab(|lab| scenarios::run(lab, "kernel", scenarios::AIMS));
}

#[test]
#[ignore = "needs the stock kernel"]
fn the_kernel_engine_always_goes_away() {
    lab(|lab| scenarios::run(lab, "kernel", scenarios::ENDINGS));
}

#[test]
#[ignore = "needs the stock kernel"]
fn state_is_private_and_harmless_when_stale_or_lost() {
    lab(|lab| {
        let before = scenarios::footprint(&lab.client);
        lab.client.json("netem add --delay 1ms --port 80 --direction both");
        let file = std::fs::read_dir("/run/netdoc").unwrap().next().unwrap().unwrap().path();
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o644);
        assert_eq!(lab.server.json("netem show")["impairments"], json!([]));

        let record = std::fs::read_to_string(&file).unwrap();
        std::fs::write(&file, "{").unwrap();
        assert!(lab.client.json("netem show")["impairments"][0]["peers"].is_null());
        lab.client.json("netem del");
        assert_eq!(scenarios::footprint(&lab.client), before);

        // As if netdoc had been killed half-way.
        lab.client.json("netem add --delay 1ms --port 80 --direction both");
        std::fs::write(&file, record.replace(r#""complete":true"#, r#""complete":false"#)).unwrap();
        lab.client.json("netem del --dev lo");
        assert_eq!(scenarios::footprint(&lab.client), before);

        std::fs::write(&file, record).unwrap();
        lab.client.tool("tc qdisc add dev eth0 ingress");
        assert_eq!(
            lab.client.json("netem add --delay 1ms --direction ingress")["applied"]["engine"],
            "userspace"
        );
        lab.client.json("netem del");
        assert!(lab.client.tool("tc qdisc show dev eth0").contains("ingress"));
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
        let id = theirs["id"].as_str().unwrap();
        lab.client.netdoc(&format!("netem del {id}")).expect(2).says("--force");
        assert_eq!(lab.client.json(&format!("netem del {id} --force"))["impairments"], json!([]));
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
    lab(|lab| netem::iputils_sees_a_delay_of_2ms(lab, "kernel"));
}

#[test]
#[ignore = "needs the stock kernel"]
fn the_kernel_engine_does_not_stall_tcp() {
    lab(|lab| netem::delay_does_not_stall_tcp(lab, "kernel"));
}

#[test]
#[ignore = "needs the stock kernel"]
fn a_failure_half_way_rolls_back() {
    lab(|lab| {
        // The plan's last step meets a filter of another kind at its priority.
        lab.client.json("netem add --delay 1ms --port 1");
        lab.client.tool(
            "tc filter add dev eth0 parent 6e64: protocol ipv6 prio 28265 basic flowid 6e64:1",
        );
        let before = scenarios::footprint(&lab.client);
        lab.client
            .netdoc("netem add --delay 1ms --port 2 --direction both --for 1h")
            .expect(2)
            .says("tc filter add");
        assert_eq!(scenarios::footprint(&lab.client), before);
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn exit_2_means_that_nothing_changed() {
    lab(|lab| promises::exit_2_means_that_nothing_changed(lab, "kernel"));
}

#[test]
#[ignore = "needs the stock kernel"]
fn a_stopped_process_does_not_outlast_the_end() {
    lab(|lab| promises::a_stopped_process_does_not_outlast_the_end(lab, "kernel"));
}

#[test]
#[ignore = "needs the stock kernel"]
fn run_keeps_its_word_under_signals() {
    lab(|lab| promises::run_keeps_its_word_under_signals(lab, "kernel"));
}

#[test]
#[ignore = "needs the stock kernel"]
fn a_bridge_port_is_impaired() {
    lab(|lab| promises::a_bridge_port_is_impaired(lab, "kernel"));
}

#[test]
#[ignore = "needs the stock kernel"]
fn a_firewall_that_knows_its_users_lets_them_pass() {
    lab(|lab| promises::a_firewall_that_knows_its_users_lets_them_pass(lab, "kernel"));
}

#[test]
#[ignore = "needs the stock kernel"]
fn the_ssh_connection_is_followed_through_a_vlan_and_a_bond() {
    lab(|lab| {
        lab.client.ip("link add bond0 type bond\nlink set eth0 down\nlink set eth0 master bond0\nlink set bond0 up\nlink add v7 link bond0 up type vlan id 7\naddr add 10.7.0.1/24 dev v7");
        let mut add = lab.client.command(crate::lab::NETDOC, "netem add --dev eth0 --loss 100%");
        add.env("SSH_CONNECTION", "10.7.0.2 50000 10.7.0.1 22");
        crate::lab::Run::of(add).expect(2).says("through v7");
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn the_kernel_engine_spares_neighbour_discovery() {
    lab(|lab| netem::lockout::neighbour_discovery_is_spared(lab, "kernel"));
}

#[test]
#[ignore = "needs the stock kernel"]
fn an_impairment_comes_and_goes() {
    lab(|lab| netem::cycles::an_impairment_comes_and_goes(lab, "kernel"));
}

#[test]
#[ignore = "needs the stock kernel"]
fn a_killed_command_changes_nothing() {
    lab(|lab| netem::unreported::a_killed_command_changes_nothing(lab, "kernel"));
}

#[test]
#[ignore = "needs the stock kernel"]
fn a_netem_qdisc_of_an_earlier_release_is_changed_and_removed() {
    lab(|lab| {
        let (qdiscs, before) =
            (|| lab.client.tool("tc qdisc show"), lab.client.tool("tc qdisc show"));
        lab.client.tool("tc qdisc add dev eth0 root handle 6e65: netem delay 1ms");
        assert_eq!(lab.client.json("netem change --delay 2ms")["applied"]["delay_ms"], 2.0);
        assert_eq!(lab.client.json("netem change --loss 1%")["applied"]["delay_ms"], 2.0);
        assert!(qdiscs().contains("tbf 6ea5:"));
        lab.client.json("netem del");
        assert_eq!(qdiscs(), before);
    });
}
