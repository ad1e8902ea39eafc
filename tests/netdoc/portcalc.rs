use crate::lab::{lab, offline};

#[test]
fn the_load_generators_ceiling() {
    let arguments = ["portcalc", "--range", "10000-60000", "--tw", "60"];
    offline(&arguments)
        .expect(0)
        .says("50,001 ports allow 833 new connections per second")
        .says("50,001 / 60s");
    let report = offline(&[&arguments[..], &["--json"]].concat()).json();
    assert_eq!((&report["ports"], &report["time_wait_s"]), (&50_001.into(), &60.0.into()));
    assert_eq!(report["per_destination_per_s"], 50_001.0 / 60.0);
}

#[test]
fn the_verdict_says_whether_the_rate_fits() {
    for (rate, verdict) in [
        ("2000", "A rate of 2,000 per second does not fit."),
        ("500", "A rate of 500 per second fits"),
    ] {
        let run = offline(&["portcalc", "--range", "10000-60000", "--rate", rate]);
        assert!(run.stdout.starts_with(verdict), "{run:?}");
    }
}

#[test]
fn without_flags_it_takes_the_hosts_settings() {
    lab(|lab| {
        lab.client.sysctl("net.ipv4.ip_local_port_range", "40000 40699");
        lab.client.sysctl("net.ipv4.ip_local_reserved_ports", "80,40600-41000");
        let report = lab.client.json("portcalc");
        assert_eq!(
            (&report["ports"], &report["per_destination_per_s"]),
            (&600.into(), &10.0.into())
        );
    });
}

#[test]
fn every_factor_counts() {
    let run = |flags: &str| {
        offline(&[&["portcalc", "--json"], &flags.split(' ').collect::<Vec<_>>()[..]].concat())
    };
    assert_eq!(run("--range 1-60000 --tw 2m").json()["per_destination_per_s"], 500.0);
    let report = run("--range 1001-2100 --reserved 80,2001-2100 --hold 40s --clients 2 --source-ips 3 --destinations 5 --rate 600").json();
    let fields = [
        "ports",
        "per_destination_per_s",
        "total_per_s",
        "fits",
        "ports_needed",
        "exhausted_after_s",
    ]
    .map(|field| &report[field]);
    assert_eq!(
        serde_json::json!(fields),
        serde_json::json!([1000, 10.0, 300.0, false, 2000, 50.0])
    );
    run("--range 10000-60000 --clients 12 --rate 20k --fail-on warning")
        .expect(1)
        .says("Reuse connections");
    assert!(run("--range 10000-60000 --clients 12 --rate 10k --fail-on info").expect(0).json()["exhausted_after_s"].is_null());
}

#[test]
fn a_shortage_and_a_rate_get_one_range_that_covers_both() {
    lab(|lab| {
        lab.client.sysctl("net.ipv4.ip_local_port_range", "40000 40099");
        let _listener = lab.server.listen((lab.server.v4, 80), 200);
        let _held: Vec<_> = (0..90).map(|_| lab.client.connect((lab.server.v4, 80))).collect();
        // The first rate fits, and no range is wide enough for the last.
        for (rate, low) in [(1, "10000"), (100, "10000"), (800, "5536"), (5000, "10000")] {
            for format in ["table", "json"] {
                let text =
                    lab.client.netdoc(&format!("portcalc --rate {rate} --format {format}")).stdout;
                let after = text.split("ip_local_port_range=").skip(1);
                let lows: std::collections::BTreeSet<_> =
                    after.filter_map(|rest| rest.split_whitespace().next()).collect();
                assert_eq!(Vec::from_iter(lows), [low], "{text}");
            }
        }
    });
}
