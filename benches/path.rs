//! A default `path` beside `mtr -rn`, on a healthy path of four hops with Linux's usual ICMP limits.
//!
//! Needs root, iproute2 and mtr.
#![allow(clippy::unwrap_used)]

mod support;

use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use support::{NETDOC, run, time_and_peak_kib};

fn main() {
    support::arguments();
    support::own_run_folder();
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    let inside = |hop: u8| if hop == 0 { String::new() } else { format!("ip netns exec hop{hop}") };
    for hop in 1..=4 {
        let (near, far) = (inside(hop - 1), inside(hop));
        run(&format!("ip netns add hop{hop}"));
        run(&format!("{near} ip link add out type veth peer name in netns hop{hop}"));
        for (enter, link, end) in [(&near, "out", 1), (&far, "in", 2)] {
            run(&format!("{enter} ip addr add 10.1.{hop}.{end}/24 dev {link}"));
            run(&format!("{enter} ip link set dev {link} up"));
        }
        run(&format!("{near} ip route add default via 10.1.{hop}.2"));
        run(&format!("{far} ip route replace 10.1.1.1 via 10.1.{hop}.1"));
        run(&format!("{far} sysctl -qw net.ipv4.ip_forward=1"));
    }
    let time = |command: &[&str]| {
        // The routers have their whole burst of answers again.
        std::thread::sleep(Duration::from_secs(7));
        time_and_peak_kib(&[command, &["10.1.4.2"]].concat()).0
    };
    let mtr = time(&["mtr", "-rn"]);
    println!("| Command | Time | Share of mtr's |\n|---|---|---|\n| `mtr -rn` | {mtr:.1?} | |");
    for flags in [&[][..], &["--udp", "33434"], &["--tcp", "80"]] {
        let took = time(&[&[NETDOC, "path", "-n"], flags].concat());
        println!(
            "| `netdoc path -n {}` | {took:.1?} | {:.2} |",
            flags.join(" "),
            took.div_duration_f64(mtr)
        );
    }
}
