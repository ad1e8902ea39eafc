//! A short run of each fuzz target on damaged copies of real input, the same every time.

mod targets;

use std::fs;
use std::panic::catch_unwind;

use fastrand::Rng;

use crate::fixtures;

/// For each target. Large inputs get fewer runs.
const BYTES_TO_TRY: usize = 3_000_000;
const MOST_RUNS: usize = 5000;
const EDGE_VALUES: [&str; 8] =
    ["0", "-1", "65536", "4294967295", "18446744073709551615", "1e308", "\u{e9}", "\n"];

fn seeds(target: &str) -> Vec<Vec<u8>> {
    let texts = |texts: &[&str]| texts.iter().map(|text| text.as_bytes().to_vec()).collect();
    let each_tool = String::from_utf8(fixtures::bytes("each-tool.txt")).unwrap();
    let outputs = each_tool.split("$ ").skip(1);
    match target {
        "paste" => outputs.map(|output| format!("$ {output}").into()).chain([include_bytes!("../../../examples/captures/ticket.txt").into()]).collect(),
        "field-pastes" => fs::read_dir(fixtures::path("pastes")).unwrap().map(|entry| entry.unwrap().path()).collect::<std::collections::BTreeSet<_>>().iter().map(|path| fs::read(path).unwrap()).collect(),
        "logs" => texts(&[
            "Jan  5 10:00:01 gw kernel: [ 12.5] [UFW BLOCK] IN=eth0 OUT= SRC=10.0.0.7 DST=10.0.0.1 PROTO=TCP SPT=4000 DPT=5432\n",
            "2025-02-04T11:08:19+01:00 lb haproxy[8]: dial tcp 10.0.0.4:0->[fd00::1]:80: connect: connection refused ('10.0.3.7', 5432)\n",
            "table inet t {\n chain c {\n type filter hook input priority 0; policy drop;\n tcp dport { 1, 2 } counter packets 90 bytes 5 drop comment \"x\"\n }\n}\n",
            "Iface MTU RX-OK RX-ERR RX-DRP RX-OVR TX-OK TX-ERR TX-DRP TX-OVR Flg\neth0 1500 900 0 80 0 900 0 0 0 BMRU\n",
        ]),
        "proc-files" => outputs.filter(|output| output.starts_with("cat /proc")).map(|output| output.split_once('\n').unwrap().1.into()).collect(),
        "snapshot" => ["leak-and-udp-overflow", "lossy-path", "ports-in-time-wait", "netem-kernel-loss", "one-cpu-in-softirq"].map(|name| fixtures::snapshot(name).into()).into(),
        "netem-state" => ["netem-state-v1-timed.json", "netem-state-v1-run.json"].map(fixtures::bytes).into(),
        "ping-log" => vec![fixtures::bytes("ping-v1-outages.jsonl"), include_bytes!("../../../examples/captures/ping.log").into()],
        "pcap" => [crate::pcap::formats::fuzz_seeds(), vec![fixtures::bytes("captures/duplicate-acks-dropped.pcap")]].concat(),
        "resolver-files" => texts(&[
            "nameserver 10.0.0.1\nnameserver fe80::1%eth0\nsearch a.test b.test\noptions ndots:5 timeout:1 attempts:3 rotate\n",
            "hosts: files mdns4_minimal [NOTFOUND=return] resolve [!UNAVAIL=return] dns\n",
            "127.0.0.1 localhost\n10.0.0.2\tdb db.test # moved\n",
        ]),
        "trace-format" => texts(&["ID: 1500\n\tfield:void * location;\toffset:16;\tsize:8;\n\tfield:enum r reason;\toffset:28;\tsize:4;\nprint fmt: { 7, \"NETFILTER_DROP\" }"]),
        "values" => texts(&["1.5ms", "2h", "0,5%", "10mbit", "200k", "300/s", "80,8000-8010", "10.0.0.0/8", "time-wait"]),
        "netlink" => [4, 12, 16, 20, 24, 72].map(netlink_reply).into(),
        "udp-replies" => vec![
            [&b"netdoc1!"[..], &[1; 28]].concat(),
            b"\x07\xb2\x81\x85\0\x01\0\0\0\0\0\0\0\0\x02\0\x01".into(),
            b"\0\x05\0\x01file\0".into(),
            [&[0x24, 8][..], &[1; 46]].concat(),
            b"\x30\x1c\x02\x01\x01\x04\x01p\xa2\x14\x02\x01\x01\x02\x01\0\x02\x01\0\x30\x09\x30\x07\x06\x01\x2b\x04\x02ok".into(),
            b"\xfa\0\0\0\0\x01a\x01b\0\0\0\x01".into(),
            b"\x01\x01\0\x0c\x21\x12\xa4\x42twelve bytes\0\x20\0\x08\0\x01\x8f\x63\x2b\x12\xa5\x40".into(),
        ],
        _ => panic!("{target} has no seeds"),
    }
}

/// A header of this length, and then an attribute of each of the first kinds.
fn netlink_reply(header_bytes: usize) -> Vec<u8> {
    let mut reply = [2, 1].into_iter().chain([0; 70]).take(header_bytes).collect::<Vec<u8>>();
    for kind in 1..=24_u16 {
        let length: u16 = if [2, 7, 23].contains(&kind) { 240 } else { 8 };
        reply.extend([(4 + length).to_ne_bytes(), kind.to_ne_bytes()].as_flattened());
        reply.resize(reply.len() + usize::from(length), 1);
    }
    reply
}

fn damage(bytes: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..=bytes.len());
    let end = bytes.len().min(at + random.usize(1..40));
    match random.u8(..8) {
        0 => drop(bytes.drain(at..end)),
        1 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
        // The next number becomes one at the edge of its type.
        2..5 => {
            let start = at + bytes[at..].iter().take_while(|byte| !byte.is_ascii_digit()).count();
            let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            bytes.splice(start..start + digits, random.choice(EDGE_VALUES).unwrap().bytes());
        }
        _ if at < end => {
            bytes[at] =
                [0, 0x80, 0xff, random.u8(..), bytes[at] ^ 1 << random.u8(..8)][random.usize(..5)]
        }
        _ => {}
    }
}

/// `FUZZ_CORPUS=DIR` also writes the seeds there, in a folder for each target.
#[test]
fn no_parser_panics_on_damaged_input() {
    for (name, target) in targets::TARGETS {
        let (seeds, mut random) = (seeds(name), Rng::with_seed(1));
        if let Ok(folder) = std::env::var("FUZZ_CORPUS") {
            fs::create_dir_all(format!("{folder}/{name}")).unwrap();
            for (number, seed) in seeds.iter().enumerate() {
                fs::write(format!("{folder}/{name}/{number}"), seed).unwrap();
            }
        }
        let (mut runs, mut accepted, mut bytes_tried) = (0, 0, 0);
        while runs < MOST_RUNS && bytes_tried < BYTES_TO_TRY {
            let mut input = random.choice(&seeds).unwrap().clone();
            (0..=random.usize(..4)).for_each(|_| damage(&mut input, &mut random));
            let outcome = catch_unwind(|| target(&input));
            accepted +=
                usize::from(outcome.unwrap_or_else(|_| panic!("{name}: {}", input.escape_ascii())));
            (runs, bytes_tried) = (runs + 1, bytes_tried + input.len());
        }
        assert!(
            accepted * 50 > runs,
            "{name} refused nearly all, so little was tried: {accepted} of {runs}"
        );
    }
}
