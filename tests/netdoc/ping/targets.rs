use std::fs;

use crate::lab::lab;

#[test]
fn names_networks_and_a_file_run_side_by_side() {
    lab(|lab| {
        let saved = "\u{feff}# the far side\r\nfd00:2::2 # again\r\n\r\n10.0.2.2, localhost\r\n";
        fs::write(
            "/run/targets",
            saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>(),
        )
        .unwrap();
        let run = lab
            .client
            .netdoc("ping --json -c 2 -i 50ms -W 20 --file /run/targets 10.0.2.0/30 fd00:2::/126")
            .expect(1);
        let received: Vec<String> = run
            .records("summary")
            .iter()
            .map(|summary| {
                format!("{} {}", summary["target"].as_str().unwrap(), summary["received"])
            })
            .collect();
        assert_eq!(
            received,
            [
                "10.0.2.1 2",
                "10.0.2.2 2",
                "fd00:2::1 2",
                "fd00:2::2 2",
                "fd00:2::3 0",
                "localhost 2"
            ]
        );
        assert_eq!(run.records("probe").len(), 12);
    });
}

#[test]
fn a_sweep_of_loopback_loses_no_reply() {
    lab(|lab| {
        lab.client
            .netdoc("ping -q -c 1 -i 0 127.1.0.0/16")
            .expect(0)
            .says("65,534 of 65,534 targets answered");
    });
}

#[test]
fn too_many_targets_and_bad_lists_are_refused() {
    lab(|lab| {
        for (arguments, words) in [
            ("10.0.0.0/8", "limit of 65,536"),
            ("fd00::/64", "limit of 65,536"),
            ("10.1.0.0/16 10.2.0.0/16", "limit of 65,536"),
            ("10.0.0.0/33", "Example: 10.0.0.0/24"),
            ("--file /dev/zero", "limit of 16 MiB"),
            ("--file /dev/null", "no target"),
            ("--file /run/absent", "cannot read /run/absent"),
        ] {
            lab.client.netdoc(&format!("ping -c 1 {arguments}")).expect(2).says(words);
        }
        assert_eq!(lab.client.counter("IcmpOutEchos"), 0);
    });
}

#[test]
fn a_name_that_does_not_resolve_is_left_out_and_fails_the_run() {
    lab(|lab| {
        lab.client
            .netdoc("ping -4 -c 1 -W 20 ::1 10.0.2.2")
            .expect(1)
            .says("skipping a target: cannot resolve '::1'")
            .says("1 received");
    });
}
