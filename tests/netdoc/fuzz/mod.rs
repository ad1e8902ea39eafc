//! A short run of each fuzz target on damaged copies of real input, the same every time.

mod targets;

use std::collections::BTreeSet;
use std::fs;
use std::panic::catch_unwind;

use fastrand::Rng;

use crate::firewall::{self, replay};
use crate::fixtures;

/// For each target. Large inputs get fewer runs.
const BYTES_TO_TRY: usize = 3_000_000;
const MOST_RUNS: usize = 5000;
const FRAME_HEADER_BYTES: usize = 34;
/// Each of its runs starts a process.
const MOST_ARCHIVE_RUNS: usize = 150;
/// Their lengths and offsets make a decoder stop at the first byte that has moved.
const OF_FIXED_LAYOUT: [&str; 4] = ["nftables", "xtables", "conntrack", "archive"];
const EDGE_VALUES: [&str; 8] =
    ["0", "-1", "65536", "4294967295", "18446744073709551615", "1e308", "\u{e9}", "\n"];

fn seeds(target: &str) -> Vec<Vec<u8>> {
    let texts = |texts: &[&str]| texts.iter().map(|text| text.as_bytes().to_vec()).collect();
    let each_tool = String::from_utf8(fixtures::bytes("each-tool.txt")).unwrap();
    let outputs = each_tool.split("$ ").skip(1);
    match target {
        "paste" => outputs.map(|output| format!("$ {output}").into()).chain([include_bytes!("../../../examples/captures/ticket.txt").into()]).collect(),
        "field-pastes" => files_in("pastes"),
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
        "btf" => vec![btf_with_one_enum()],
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
        "http-response" => files_in("http-responses"),
        "nftables" => ["host-nft", "host-iptables-nft", "kube-proxy-nft"].map(firewall::recording).into(),
        "xtables" => ["host-iptables-legacy", "kube-proxy-iptables-legacy"].map(firewall::recording).into(),
        "conntrack" => vec![firewall::recording("conntrack")],
        "recording" => vec![first_frames().concat()],
        "recording-samples" => vec![unpacked_samples()],
        "archive" => files_in("archives"),
        _ => panic!("{target} has no seeds"),
    }
}

/// A header, an integer type, and `enum reason { DROP = 7 }`.
fn btf_with_one_enum() -> Vec<u8> {
    let words: [u32; 15] =
        [0x1_eb9f, 24, 0, 36, 36, 13, 0, 1 << 24, 4, 32, 1, 6 << 24 | 1, 4, 8, 7];
    [&words.map(u32::to_le_bytes).concat()[..], b"\0reason\0DROP\0"].concat()
}

fn files_in(folder: &str) -> Vec<Vec<u8>> {
    let files = fs::read_dir(fixtures::path(folder)).unwrap().map(|entry| entry.unwrap().path());
    files.collect::<BTreeSet<_>>().iter().map(|path| fs::read(path).unwrap()).collect()
}

/// The dictionary and two samples of the stored recording.
fn first_frames() -> [Vec<u8>; 3] {
    let mut rest = files_in("recording-v1").remove(0);
    [(); 3].map(|()| {
        let length = u32::from_le_bytes(*rest[6..].first_chunk().unwrap());
        rest.drain(..FRAME_HEADER_BYTES + length as usize).collect()
    })
}

fn unpacked_samples() -> Vec<u8> {
    let [dictionary, samples @ ..] = first_frames();
    let dictionary = zstd::decode_all(&dictionary[FRAME_HEADER_BYTES..]).unwrap();
    let mut decompressor = zstd::bulk::Decompressor::with_dictionary(&dictionary).unwrap();
    let line = |frame: Vec<u8>| {
        let text = decompressor.decompress(&frame[FRAME_HEADER_BYTES..], 1 << 20).unwrap();
        [&frame[14..30], &text].concat()
    };
    samples.map(line).join(&b'\n')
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

fn damage(bytes: &mut Vec<u8>, keeps_length: bool, random: &mut Rng) {
    let at = random.usize(..=bytes.len());
    let end = bytes.len().min(at + random.usize(1..40));
    match random.u8(if keeps_length { 5..8 } else { 0..8 }) {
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

/// `FUZZ_CORPUS=DIR` also writes the seeds there, in a folder for each target. `FUZZ_TARGET`
/// selects one target, and `FUZZ_TIMES` makes the run that many times as long.
#[test]
fn no_parser_panics_on_damaged_input() {
    let only = std::env::var("FUZZ_TARGET").ok();
    let times: usize = std::env::var("FUZZ_TIMES").map_or(1, |times| times.parse().unwrap());
    let mut selected = targets::TARGETS.to_vec();
    selected.retain(|(name, _)| only.as_ref().is_none_or(|only| only == name));
    assert!(!selected.is_empty(), "there is no target {only:?}");
    for (name, target) in selected {
        let most_runs = if name == "archive" { MOST_ARCHIVE_RUNS } else { MOST_RUNS };
        let (seeds, mut random) = (seeds(name), Rng::with_seed(1));
        if let Ok(folder) = std::env::var("FUZZ_CORPUS") {
            fs::create_dir_all(format!("{folder}/{name}")).unwrap();
            for (number, seed) in seeds.iter().enumerate() {
                fs::write(format!("{folder}/{name}/{number}"), seed).unwrap();
            }
        }
        let (mut runs, mut accepted, mut bytes_tried) = (0, 0, 0);
        while runs < most_runs * times && bytes_tried < BYTES_TO_TRY * times {
            let mut input = random.choice(&seeds).unwrap().clone();
            let keeps_length = OF_FIXED_LAYOUT.contains(&name) && random.u8(..4) > 0;
            let places = if keeps_length { 4 + input.len() / 500 } else { 4 };
            (0..=random.usize(..places))
                .for_each(|_| damage(&mut input, keeps_length, &mut random));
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
