//! `doctor` on a host with many namespaces, with many rules, and with a full connection tracking table.
//!
//! Needs root, iproute2, iptables and conntrack, and a `nf_conntrack_max` of 262,144.
#![allow(clippy::unwrap_used)]

mod support;

use std::fmt::Write;
use std::net::UdpSocket;

use nix::mount::{MsFlags, mount};
use support::{NETDOC, Peer, race, run};

fn main() {
    if support::arguments().is_empty() {
        // In a PID namespace of its own, it finds only the namespaces that it makes.
        let mut inside = support::command("unshare --pid --fork --kill-child --mount-proc");
        return assert!(
            inside.arg(std::env::current_exe().unwrap()).arg("inside").status().unwrap().success()
        );
    }
    let _peer = Peer::in_private_network();
    mount(Some("tmpfs"), "/run", Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
    let row = |what: &str, commands: &[Vec<&str>]| {
        for (command, (time, kib)) in commands.iter().zip(race(commands, 3)) {
            println!(
                "| {what} | `{}` | {time:.2?} | {} MB |",
                command.join(" ").replace(NETDOC, "netdoc"),
                kib / 1000
            );
        }
    };
    println!("| Host | Command | Time | Peak memory |\n|---|---|---|---|");

    run("iptables-nft -t nat -A POSTROUTING -o eth0 -j SNAT --to 10.0.0.1");
    run("sysctl -qw net.netfilter.nf_conntrack_udp_timeout=600");
    for _ in 0..5 {
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        (1..=50_000).for_each(|port| _ = socket.send_to(b"", ("10.0.0.2", port)));
    }
    let entries = run("conntrack -C");
    row(
        &format!("{} tracked flows", entries.trim()),
        &[vec!["conntrack", "-L"], vec![NETDOC, "doctor", "--interval", "0"]],
    );
    run("conntrack -F");

    let mut rules = "*filter\n:FORWARD DROP\n:SERVICES -\n-A FORWARD -j SERVICES\n".to_owned();
    for service in 0..25_000 {
        let [.., high, low] = u32::to_be_bytes(service);
        writeln!(
            rules,
            ":S{service} -\n-A S{service} -m comment --comment shop/web-{service} -j ACCEPT"
        )
        .unwrap();
        writeln!(rules, "-A SERVICES -d 10.96.{high}.{low} -p tcp --dport 80 -j S{service}")
            .unwrap();
    }
    std::fs::write("/run/rules", rules + "COMMIT\n").unwrap();
    run("iptables-nft-restore /run/rules");
    row("50,000 rules", &[vec!["iptables-nft-save", "-c"], vec![NETDOC, "doctor"]]);
    run("iptables-nft -F");
    run("iptables-nft -X");

    for (first, count) in [(0, 100), (100, 1000)] {
        let add = |number| {
            format!(
                "netns add c{number}\nlink add v{number} up type veth peer name eth0 netns c{number}\n"
            )
        };
        std::fs::write("/run/batch", (first..count).map(add).collect::<String>()).unwrap();
        run("ip -batch /run/batch");
        row(
            &format!("{count} namespaces"),
            &[vec![NETDOC, "doctor"], vec![NETDOC, "doctor", "--all-netns"]],
        );
    }
}
