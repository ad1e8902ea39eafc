//! Reading a listing of many sockets, and a long syslog, beside awk splitting the same lines.
#![allow(clippy::unwrap_used)]

mod support;

use std::io::{BufWriter, Write};

use support::{NETDOC, race};

fn main() {
    support::arguments();
    println!(
        "| Input | Size | awk | `doctor --from` | Ratio | Peak memory |\n|---|---|---|---|---|---|"
    );
    measure("1,000,000 rows of `ss -tanpoe`", 1_000_000, |number| {
        let (peer, port) =
            (std::net::Ipv4Addr::from(0x0a01_0000 + number / 20_000), 30_000 + number % 20_000);
        format!(
            "ESTAB 0 0 10.0.0.1:443 {peer}:{port} users:((\"nginx\",pid=812,fd={number})) \
             timer:(keepalive,58sec,0) ino:{number}1 sk:{number:x} <->"
        )
    });
    measure("A syslog with a fault in every 1,000th line", 1_000_000, |number| {
        let message = match number % 1000 {
            0 => "kernel: [4410382.207719] nf_conntrack: table full, dropping packet".into(),
            _ => format!(
                "sshd[{number}]: Accepted publickey for deploy from 10.0.0.9 port 50022 ssh2: ED25519"
            ),
        };
        format!("Mar  9 02:{:02}:{:02} edge4 {message}", number / 20_000, number % 60)
    });
}

fn measure(name: &str, lines: u32, line: fn(u32) -> String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = BufWriter::new(file.as_file());
    (0..lines).for_each(|number| writeln!(writer, "{}", line(number)).unwrap());
    drop(writer);
    let path = file.path().to_str().unwrap();
    let commands = [vec!["awk", "{ states[$1]++ }", path], vec![NETDOC, "doctor", "--from", path]];
    let [(theirs, _), (ours, kib)] = race(&commands, 3)[..] else { unreachable!() };
    let megabytes = file.as_file().metadata().unwrap().len() >> 20;
    let (ratio, theirs, ours) =
        (ours.div_duration_f64(theirs), theirs.as_secs_f64(), ours.as_secs_f64());
    println!(
        "| {name} | {megabytes} MB | {theirs:.2} s | {ours:.2} s | {ratio:.1} | {} MB |",
        kib / 1024
    );
}
