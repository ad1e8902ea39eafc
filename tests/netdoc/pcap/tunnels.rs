//! One conversation in every tunnel, and what netdoc says of the packets that it cannot read.

use serde_json::{Value, json};

use super::frames::{self, COOKED_V2, ETHERNET, Frames, NFLOG, RAW, TUNNELS, UNMARKED_TUNNELS};
use super::frames::{cooked, end, ethernet, file, in_v4, nflog, to_port, typed, vxlan, wrapped};
use super::script::{CLIENT, DATA, Layout, SERVER, Script};
use super::{report_on, run_on, warnings};

/// The IP packets of 21 requests, of which one is sent twice.
pub(super) fn conversation(ipv6: bool) -> Frames {
    let mut script = Script::opened([1000, 5000], 0.1, 0.1);
    script.exchanges(20, 35.1, 15.1);
    let lost = *script.send(35.1, CLIENT, DATA, 80);
    script.again(200.0, lost);
    script.send(15.1, SERVER, DATA, 300);
    frames::frames_of(
        &Layout { link: 101, ipv6, snap: 65_535, ..Layout::default() }.write(&script.packets),
    )
}

#[track_caller]
fn assert_whole(report: &Value) {
    let service = &report["services"][0];
    assert_eq!(
        [
            &report["connections"],
            &service["requests"],
            &service["retransmits"],
            &service["server_bytes"]
        ],
        [1, 21, 1, 6300],
        "{report}"
    );
    assert_eq!([&report["skipped_packets"], &report["udp_flows"]], [&json!([]); 2], "{report}");
}

#[test]
fn every_tunnel_gives_the_same_answer_as_the_bare_packets() {
    for ipv6 in [false, true] {
        let packets = conversation(ipv6);
        let bare = report_on(&file(RAW, &packets));
        assert_whole(&bare);
        assert_eq!(bare["tunnel_packets"], json!({}));
        for (index, (name, wrap)) in TUNNELS.iter().chain(UNMARKED_TUNNELS).enumerate() {
            let capture = frames::snapped_file(ETHERNET, &wrapped(&packets, wrap), 256);
            let report = run_on(&capture, &["--json", "--port", "3306"]).expect(0).json();
            assert_eq!(report["services"], bare["services"], "{name} at {index}: {report}");
            assert_eq!(report["tunnel_packets"], json!({ *name: packets.len() }), "{index}");
        }
    }
}

#[test]
#[ignore = "needs tshark"]
fn tshark_finds_the_same_packets_in_these_tunnels() {
    let packets = conversation(false);
    let all = TUNNELS.iter().flat_map(|(_, wrap)| wrapped(&packets, wrap)).collect();
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, file(ETHERNET, &all)).unwrap();
    let mut tshark = std::process::Command::new("tshark");
    tshark
        .args([
            "-n",
            "-d",
            "udp.port==8472,vxlan",
            "-d",
            "mpls.label==33,pwethcw",
            "-Y",
            "tcp.port == 3306",
            "-r",
        ])
        .arg(path.path());
    assert_eq!(crate::lab::Run::of(tshark).expect(0).stdout.lines().count(), all.len());
    assert_eq!(report_on(&file(ETHERNET, &all))["tcp_packets"], all.len());
}

#[test]
fn nflog_and_serial_links_are_read() {
    for ipv6 in [false, true] {
        let packets = conversation(ipv6);
        for big_endian in [false, true] {
            let capture = file(NFLOG, &wrapped(&packets, |it| nflog(big_endian, 1, it)));
            assert_whole(&report_on(&capture));
            run_on(&capture, &[]).says("in batches");
        }
        let protocol = if ipv6 { 0x57 } else { 0x21 };
        for (link, header) in
            [(9, vec![protocol]), (50, vec![0xff, 3, 0, protocol]), (219, vec![0, 1, 1, 64])]
        {
            assert_whole(&report_on(&file(link, &wrapped(&packets, |it| [&header, it].concat()))));
        }
        assert_whole(&report_on(&file(
            104,
            &wrapped(&packets, |it| [&[0x0f, 0], &ethernet(it)[12..]].concat()),
        )));
    }
}

#[test]
fn a_packet_seen_wrapped_and_bare_is_no_retransmission() {
    let packets = conversation(true);
    let later = |frames: Frames| frames.into_iter().map(|(ms, frame)| (ms + 5.0, frame));
    let both = |first: &dyn Fn(&[u8]) -> Vec<u8>, second: &dyn Fn(&[u8]) -> Vec<u8>| -> Frames {
        wrapped(&packets, first).into_iter().chain(later(wrapped(&packets, second))).collect()
    };
    for capture in [
        file(RAW, &both(&|it| it.to_vec(), &vxlan)),
        file(RAW, &both(&vxlan, &|it| it.to_vec())),
        file(RAW, &both(&vxlan, &|it| in_v4(41, it))),
        file(COOKED_V2, &both(&|it| cooked(3, it), &|it| cooked(2, &vxlan(it)))),
        file(NFLOG, &both(&|it| nflog(false, 0, it), &|it| nflog(false, 2, it))),
    ] {
        let report = report_on(&capture);
        assert_whole(&report);
        assert_eq!(report["duplicate_packets"], packets.len());
    }
}

#[test]
fn a_retransmission_counts_though_its_outer_port_has_changed() {
    let mut packets = wrapped(&conversation(false), vxlan);
    let resent = packets.len() - 2;
    packets[resent].1[21] ^= 1;
    assert_whole(&report_on(&file(RAW, &packets)));
}

#[test]
fn a_datagram_to_a_tunnels_port_is_not_always_a_tunnel() {
    let payload = frames::dns(0x0800, Some(0), "db.example", 1);
    let replies = [4789, 6081, 8472, 4790, 4754, 6635].map(|port| {
        (1.0, frames::udp(end("10.0.0.53:53"), ([10, 0, 0, 1], port).into(), &payload))
    });
    let report = report_on(&file(RAW, &replies.into()));
    assert_eq!([&report["udp_packets"], &report["udp_flows"][0]["server_datagrams"]], [6, 6]);

    let capture = file(RAW, &wrapped(&conversation(false), vxlan));
    let report = run_on(&capture, &["--json", "--port", "4789"]).json();
    assert!(report["connections"] == 0 && report["udp_flows"][0]["server"] == "192.0.2.2:4789");
    run_on(&capture, &["--port", "80"]).says("no TCP or UDP on those ports");
}

#[test]
fn the_first_fragment_of_a_tunnels_packet_stands_for_all_of_it() {
    let split = |(ms, packet): (f64, Vec<u8>)| {
        let Some((first, second)) = packet[20..].split_at_checked(96) else {
            return vec![(ms, packet)];
        };
        let [mut first, mut second] = [first, second].map(|part| in_v4(17, part));
        (first[6], second[7]) = (0x20, 96 / 8);
        vec![(ms, first), (ms, second)]
    };
    let packets = wrapped(&conversation(false), vxlan).into_iter().flat_map(split).collect();
    let report = report_on(&file(RAW, &packets));
    assert_eq!(report["services"], report_on(&file(RAW, &conversation(false)))["services"]);
    assert_eq!(report["not_examined"], json!([]));
}

#[test]
fn what_cannot_be_read_is_named_and_does_not_pass() {
    let packet = &conversation(false)[0].1;
    let deep = (0..40).fold(packet.clone(), |inner, _| in_v4(4, &inner));
    for (frame, kind) in [
        (ethernet(&in_v4(50, &[7; 60])), "IPsec ESP"),
        (ethernet(&to_port(51820, &[&[4, 0, 0, 0], &[7; 60]])), "WireGuard"),
        (ethernet(&in_v4(253, packet)), "IP protocol 253"),
        (typed(0x88e5, packet), "MACsec"),
        (typed(0x1234, packet), "EtherType 0x1234"),
        (ethernet(&deep), "too many nested headers"),
        (ethernet(&packet[..30]), "damaged headers"),
    ] {
        let mut frames = wrapped(&conversation(false)[..20].to_vec(), ethernet);
        frames.extend([(1.0, frame.clone()), (2.0, frame)]);
        let capture = file(ETHERNET, &frames);
        let skipped = json!([{"kind": kind, "packets": 2, "may_hide_traffic": true}]);
        assert_eq!(report_on(&capture)["skipped_packets"], skipped);
        let run =
            run_on(&capture, &["--fail-on", "warning"]).expect(2).says(&format!("2 with {kind}"));
        assert!(run.stdout.starts_with("This report is incomplete"), "{}", run.stdout);
    }
    let cut = frames::snapped_file(RAW, &wrapped(&conversation(true), vxlan), 96);
    run_on(&cut, &["--fail-on", "critical"]).expect(2).says("46 of 46 packets").says("-s 256");
    let whole = file(RAW, &conversation(false)[..20].to_vec());
    run_on(&whole[..whole.len() - 5], &["--fail-on", "warning"])
        .expect(2)
        .says("what follows packet 19");
}

#[test]
fn packets_that_hide_nothing_are_counted_and_pass() {
    let mut frames = wrapped(&conversation(false)[..20].to_vec(), ethernet);
    frames.extend((0..200).map(|ms| (ms.into(), typed(0x0806, &[0; 28]))));
    frames.push((
        3.0,
        ethernet(&to_port(4789, &[&[8, 0, 0, 0, 0, 0, 1, 0], &typed(0x0806, &[0; 28])])),
    ));
    frames.push((4.0, typed(0x1234, &[0; 50])));
    let capture = file(ETHERNET, &frames);
    let report = report_on(&capture);
    assert!(warnings(&report).is_empty() && report["not_examined"] == json!([]), "{report}");
    run_on(&capture, &["--fail-on", "warning"])
        .expect(0)
        .says("201 with ARP, 1 with EtherType 0x1234");
}

#[test]
fn no_damaged_packet_panics_and_each_is_accounted_for() {
    let mut random = fastrand::Rng::with_seed(30);
    let mut packets =
        [conversation(false)[..4].to_vec(), conversation(true)[..4].to_vec()].concat();
    packets.extend(super::udp::all_packets().into_iter().step_by(29));
    let tunnels = TUNNELS.iter().chain(UNMARKED_TUNNELS);
    let mut seeds: Vec<_> = tunnels.map(|(_, wrap)| (ETHERNET, wrapped(&packets, wrap))).collect();
    seeds.extend([(NFLOG, wrapped(&packets, |it| nflog(false, 1, it))), (RAW, packets)]);
    for (link, seed) in seeds {
        let damage = |_| {
            let mut frame = random.choice(&seed).unwrap().1.clone();
            for _ in 0..random.usize(..4) {
                let (place, any) = (random.usize(..frame.len().min(140)), random.u8(..));
                frame[place] = random.choice([0, 1, 0xff, any]).unwrap();
            }
            frame.truncate(random.usize(1..frame.len() * 2));
            (random.f64() * 100_000.0, frame)
        };
        let capture = file(link, &(0..1500).map(damage).collect());
        let packets = netdoc_probe::pcap::examine(&capture[..], None).unwrap().packets;
        let skipped: u64 = packets.skipped.iter().map(|it| it.packets).sum();
        // A tunnel over UDP that netdoc cannot open counts as both.
        assert!(
            packets.tcp + packets.udp + packets.icmp_errors + skipped >= 1500 && packets.tcp > 0
        );
    }
}

/// Each tunnel and some DNS, for the fuzzer to begin with.
pub(super) fn fuzz_seeds() -> Vec<Vec<u8>> {
    let packets = conversation(false)[..5].to_vec();
    let tunnels = TUNNELS.iter().flat_map(|(_, wrap)| wrapped(&packets, wrap)).collect();
    let logged = wrapped(&packets, |it| nflog(false, 1, it));
    vec![file(ETHERNET, &tunnels), file(NFLOG, &logged), file(RAW, &super::udp::all_packets())]
}
