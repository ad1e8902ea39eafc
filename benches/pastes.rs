//! Reading a listing of many sockets, beside awk splitting the same lines.
#![allow(clippy::unwrap_used)]

mod support;

use std::io::{BufWriter, Write};

use support::{NETDOC, race};

fn main() {
    support::arguments();
    println!(
        "| Sockets | Size | awk | `doctor --from` | Ratio | Peak memory \
         |\n|---|---|---|---|---|---|"
    );
    for sockets in [100_000_u32, 1_000_000] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = BufWriter::new(file.as_file());
        for number in 0..sockets {
            let (peer, port) =
                (std::net::Ipv4Addr::from(0x0a01_0000 + number / 20_000), 30_000 + number % 20_000);
            writeln!(
                writer,
                "ESTAB 0 0 10.0.0.1:443 {peer}:{port} users:((\"nginx\",pid=812,fd={number})) \
                 timer:(keepalive,58sec,0) ino:{number}1 sk:{number:x} <->"
            )
            .unwrap();
        }
        drop(writer);
        let path = file.path().to_str().unwrap();
        let commands =
            [vec!["awk", "{ states[$1]++ }", path], vec![NETDOC, "doctor", "--from", path]];
        let [(theirs, _), (ours, kib)] = race(&commands, 3)[..] else { unreachable!() };
        let megabytes = file.as_file().metadata().unwrap().len() >> 20;
        let (ratio, theirs, ours) =
            (ours.div_duration_f64(theirs), theirs.as_secs_f64(), ours.as_secs_f64());
        println!(
            "| {sockets} | {megabytes} MB | {theirs:.2} s | {ours:.2} s | {ratio:.1} | {} MB |",
            kib / 1024
        );
    }
}
