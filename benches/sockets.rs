//! netdoc beside `ss` and a bare dump, over many sockets in a private namespace.
//!
//! Needs root, Python 3, iproute2, and about 5 GiB of memory for a million sockets.
//! `cargo bench --bench sockets` takes every size; `-- 100000` takes one, and `-- listeners` only those.
#![allow(clippy::unwrap_used)]

mod support;

use std::env;
use std::net::UdpSocket;
use std::process::Command;
use std::time::Duration;

use netdoc_linux::netlink::{
    self, Attributes, Connection, DUMP_PART_BYTES, NETLINK_SOCK_DIAG, Request,
};
use support::NETDOC;

const ROUNDS: usize = 5;
/// Beyond this `ss -p` takes minutes.
const MOST_FOR_SS_WITH_PROCESSES: usize = 100_000;

fn main() {
    let arguments = support::arguments();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["bare-dump"] => println!("{}", bare_dump()),
        ["drops-with-culprit"] => drops_with_culprit(),
        ["compare", sockets] => compare(sockets.parse().unwrap()),
        ["time-listeners", count] => time_listeners(count),
        ["listeners"] => among_listeners(),
        [] => {
            among_listeners();
            ["100000", "1000000"].into_iter().for_each(among_connections);
        }
        ref sizes => sizes.iter().copied().for_each(among_connections),
    }
}

fn among(sockets: &[&str], task: [&str; 2]) {
    let mut holder = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/many-sockets"));
    assert!(
        holder
            .args(sockets)
            .arg(env::current_exe().unwrap())
            .args(task)
            .status()
            .unwrap()
            .success()
    );
}

fn among_connections(sockets: &str) {
    among(&[sockets], ["compare", sockets]);
}

fn among_listeners() {
    println!("| Listeners | `ss -tlnp` | `conns -p` | `doctor --interval 0` |\n|---|---|---|---|");
    for count in ["5000", "50000"] {
        among(&["--listeners", count], ["time-listeners", count]);
    }
}

fn time_listeners(count: &str) {
    let commands = [
        vec!["ss", "-tlnp"],
        vec![NETDOC, "conns", "-p"],
        vec![NETDOC, "doctor", "--interval", "0"],
    ];
    let times = support::race(&commands, ROUNDS)
        .into_iter()
        .map(|(time, _)| format!("{:.3} s", time.as_secs_f64()));
    println!("| {count} | {} |", times.collect::<Vec<_>>().join(" | "));
}

/// Runs `drops` while a socket of this process overflows.
fn drops_with_culprit() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    std::thread::spawn(move || {
        loop {
            socket.send_to(&vec![0; 60_000], socket.local_addr().unwrap()).unwrap();
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    assert!(support::run("netdoc drops").contains(&format!("[{}] on UDP", std::process::id())));
}

/// Asks for every TCP socket of both families with `tcp_info`, and only counts the replies.
fn bare_dump() -> usize {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const DUMP: u16 = 0x300;
    let connection = Connection::open(NETLINK_SOCK_DIAG).unwrap();
    let (mut buffer, mut replies) = (vec![0; DUMP_PART_BYTES], 0);
    for family in [2, 10] {
        let mut header = [0; 56];
        header[..3].copy_from_slice(&[family, 6, 1 << 1]);
        header[4..8].copy_from_slice(&0xfff_u32.to_ne_bytes());
        connection
            .send(
                &Request::new(SOCK_DIAG_BY_FAMILY, Attributes::after(&header))
                    .with_flags(DUMP)
                    .into_bytes(),
            )
            .unwrap();
        'parts: loop {
            let length = connection.receive(&mut buffer).unwrap();
            for message in netlink::messages(&buffer[..length]) {
                if message.kind != SOCK_DIAG_BY_FAMILY {
                    break 'parts;
                }
                replies += 1;
            }
        }
    }
    replies
}

fn compare(sockets: usize) {
    let this = env::current_exe().unwrap();
    assert!(bare_dump() >= sockets);
    let mut commands = vec![
        ("bare dump", vec![this.to_str().unwrap(), "bare-dump"]),
        ("ss -tanoi", vec!["ss", "-tanoi"]),
        ("conns --json", vec![NETDOC, "conns", "--json"]),
        ("conns", vec![NETDOC, "conns"]),
        ("conns -p", vec![NETDOC, "conns", "-p"]),
        ("conns --port 2000", vec![NETDOC, "conns", "--port", "2000"]),
        ("doctor", vec![NETDOC, "doctor"]),
        ("drops", vec![NETDOC, "drops"]),
        ("drops, while it drops", vec![this.to_str().unwrap(), "drops-with-culprit"]),
        ("portcalc", vec![NETDOC, "portcalc"]),
        ("keepalive", vec![NETDOC, "keepalive"]),
    ];
    commands.extend(
        (sockets <= MOST_FOR_SS_WITH_PROCESSES).then(|| ("ss -tanop", vec!["ss", "-tanop"])),
    );
    let (names, commands): (Vec<_>, Vec<_>) = commands.into_iter().unzip();
    let figures = support::race(&commands, ROUNDS);
    println!("\n| {sockets} sockets | Median | Bare dumps | Peak memory |\n|---|---|---|---|");
    for (name, &(median, peak_kib)) in names.iter().zip(&figures) {
        let ratio = median.div_duration_f64(figures[0].0);
        println!(
            "| `{name}` | {:.2} s | {ratio:.2} | {:.0} MB |",
            median.as_secs_f64(),
            peak_kib as f64 / 1024.0
        );
    }
}
