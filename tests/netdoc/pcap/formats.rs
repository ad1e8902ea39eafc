//! One conversation in every container, and containers that are broken.

use std::io::Write;

use serde_json::Value;

use super::script::{CLIENT, DATA, Layout, Packet, SERVER, SYN, Script};
use super::{assert_near, report_on, run_on, warnings};

fn conversation() -> Script {
    let mut script = Script::opened([1000, 5000], 0.1, 0.1);
    script.exchanges(20, 35.1, 15.1);
    let lost = *script.send(35.1, CLIENT, DATA, 80);
    script.again(200.0, lost);
    script.send(15.1, SERVER, DATA, 300);
    script
}

#[track_caller]
fn assert_whole(report: &Value) {
    let service = &report["services"][0];
    assert_eq!(
        [&report["connections"], &service["requests"], &service["retransmits"]],
        [1, 21, 1],
        "{report}"
    );
    assert_near(&service["response_p50_ms"], 15.0, 0.001);
    assert!(
        report["start"].as_str().unwrap().starts_with("2023-11-1") && report["complete"] == true
    );
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn layouts() -> Vec<Layout> {
    let plain = Layout::default();
    let mut layouts = vec![
        Layout { vlans: 2, ..plain },
        Layout { snap: 54, ..plain },
        Layout { snap: 65_535, ..plain },
    ];
    for flag in [false, true] {
        layouts.extend([0, 1, 101, 113, 276].map(|link| Layout { link, ipv6: flag, ..plain }));
        let containers = [(false, 6), (false, 9), (true, 6), (true, 9), (true, 0x80 + 24)];
        layouts.extend(containers.map(|(pcapng, resolution)| Layout {
            pcapng,
            resolution,
            big_endian: flag,
            ..plain
        }));
    }
    layouts
}

#[test]
fn every_container_and_link_gives_the_same_answer() {
    for layout in layouts() {
        println!("{layout:?}");
        let file = layout.write(&conversation().packets);
        assert_whole(&report_on(&file));
        assert_whole(&report_on(&gzip(&file)));
    }
}

#[test]
fn sections_of_pcapng_may_differ_in_byte_order() {
    let (script, layout) = (conversation(), Layout { pcapng: true, ..Layout::default() });
    let (first, second) = script.packets.split_at(10);
    assert_whole(&report_on(
        &[layout.write(first), Layout { big_endian: true, link: 101, ..layout }.write(second)]
            .concat(),
    ));
}

#[test]
fn a_packet_seen_twice_counts_once() {
    // A bridge copies at once, and cooked v1 cannot say where. A router's queue may take its time.
    for (link, later_ns) in [(113, 5_000), (276, 20_000_000)] {
        let mut packets = conversation().packets;
        let copies: Vec<_> = packets
            .iter()
            .map(|packet| Packet { ns: packet.ns + later_ns, interface: 2, ..*packet })
            .collect();
        packets.extend(&copies);
        packets.sort_by_key(|packet| packet.ns);
        let report = report_on(&Layout { link, ..Layout::default() }.write(&packets));
        assert_whole(&report);
        assert_eq!(report["duplicate_packets"], copies.len());
    }
}

#[test]
fn a_file_that_is_cut_off_gives_what_it_has() {
    for pcapng in [false, true] {
        let file = Layout { pcapng, ..Layout::default() }.write(&conversation().packets);
        let zipped = gzip(&file);
        for cut in [&file[..file.len() - 9], &zipped[..zipped.len() - 40]] {
            let report = report_on(cut);
            assert_eq!([&report["packets"], &report["services"][0]["requests"]], [45, 20]);
            assert_eq!(report["complete"], false);
            run_on(cut, &[]).expect(0).says("cut off after packet 45");
        }
    }
}

#[test]
fn what_is_no_capture_is_named() {
    let wifi = Layout { link: 127, ..Layout::default() }.write(&conversation().packets);
    for (bytes, words) in [
        (&b""[..], "it is empty"),
        (b"12:00:00.000001 IP 10.0.0.1.80 > 10.0.0.2.4000: Flags [S]", "tcpdump -w"),
        (b"\x28\xb5\x2f\xfd....", "zstd -dc"),
        (&wifi, "link type is 127"),
    ] {
        assert_eq!(
            run_on(bytes, &["--json"]).expect(2).says(words).json()["error"]["kind"],
            "input"
        );
    }
    let too_short = Layout { snap: 40, ..Layout::default() }.write(&conversation().packets);
    run_on(&too_short, &[]).expect(0).says("nothing to analyse").says("-s 128");
    assert_eq!(report_on(&Layout::default().write(&[]))["checks"], 0);
}

#[test]
fn a_scan_does_not_crowd_out_a_service_and_ports_choose() {
    let mut file = Script::default();
    file.send(0.0, CLIENT, SYN, 0);
    let (syn, rest) = (file.pcap(), conversation().pcap());
    let mut file = syn[..24].to_vec();
    for port in 4000..9000_u16 {
        file.extend([&syn[24..76], &port.to_be_bytes(), &syn[78..]].concat());
    }
    file.extend(&rest[24..]);
    let report = report_on(&file);
    assert_eq!([&report["connections"], &report["services"][0]["requests"]], [5001, 21]);
    assert!(
        report["notes"][0].as_str().unwrap().contains("too many services")
            && warnings(&report).is_empty()
    );
    assert_whole(&run_on(&file, &["--json", "--port", "3306"]).json());
}

/// Each layout of a file, for the fuzzer to begin with.
pub(crate) fn fuzz_seeds() -> Vec<Vec<u8>> {
    let files = layouts().into_iter().map(|layout| layout.write(&conversation().packets));
    files.chain(super::tunnels::fuzz_seeds()).collect()
}
