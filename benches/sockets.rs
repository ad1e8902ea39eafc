//! netdoc beside `ss` and a bare dump, over many sockets in a private namespace.
//!
//! Needs root, Python 3, iproute2, and about 5 GiB of memory for a million sockets.
//! `cargo bench --bench sockets` takes both sizes; `-- 100000` takes one.
#![allow(clippy::unwrap_used)]

mod support;

use std::env;
use std::process::Command;

use netdoc_linux::netlink::{
    self, Attributes, Connection, DUMP_PART_BYTES, NETLINK_SOCK_DIAG, Request,
};
use support::NETDOC;

const ROUNDS: usize = 3;
/// Beyond this `ss -p` takes minutes.
const MOST_FOR_SS_WITH_PROCESSES: usize = 100_000;

fn main() {
    let arguments = support::arguments();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["bare-dump"] => println!("{}", bare_dump()),

        ["compare", sockets] => compare(sockets.parse().unwrap()),
        [] => ["100000", "1000000"].into_iter().for_each(among),
        ref sizes => sizes.iter().copied().for_each(among),
    }
}

fn among(sockets: &str) {
    let mut holder = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/many-sockets"));
    assert!(
        holder
            .arg(sockets)
            .arg(env::current_exe().unwrap())
            .args(["compare", sockets])
            .status()
            .unwrap()
            .success()
    );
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
