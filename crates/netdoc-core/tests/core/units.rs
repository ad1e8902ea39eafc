use std::time::Duration;

use netdoc_core::util::units::{self, Percent, PortRange, PortSet, show};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn reason<T: std::fmt::Debug>(result: Result<T, units::ValueError>) -> String {
    result.expect_err("a refusal").to_string()
}

#[test]
fn durations_as_typed() {
    for (text, micros) in [
        ("2ms", 2_000),
        ("2 ms", 2_000),
        ("2\u{a0}MS", 2_000),
        ("500us", 500),
        ("500µs", 500),
        ("500μs", 500),
        ("1.5s", 1_500_000),
        ("1,5s", 1_500_000),
        ("0,500s", 500_000),
        (".2", 200_000),
        ("5m", 300_000_000),
        ("1m30s", 90_000_000),
        ("60", 60_000_000),
    ] {
        assert_eq!(units::duration(text), Ok(Duration::from_micros(micros)), "{text}");
    }
}

#[test]
fn wrong_durations_say_why() {
    assert!(reason(units::duration("1,500ms")).contains("1500 or 1.5"));
    assert!(reason(units::duration("-2ms")).contains("negative"));
    assert!(reason(units::duration("2 parsecs")).contains("'parsecs' is not a unit"));
    assert!(reason(units::duration("1 500ms")).contains("needs a unit"));
    assert!(reason(units::duration("1m30")).contains("needs a unit"));
    assert!(reason(units::duration("99999999d")).contains("ten years"));
    assert_eq!(
        reason(units::duration_with_unit("2")),
        "2 needs a unit. Example: 500us, 2ms or 1.5s"
    );
    assert_eq!(units::duration_with_unit("0"), Ok(Duration::ZERO));
}

#[test]
fn percentages() {
    for (text, percent) in [("1%", 1.0), ("0,5%", 0.5), ("0.5 %", 0.5), ("100", 100.0)] {
        assert_eq!(text.parse(), Ok(Percent::new(percent)), "{text}");
    }
    assert!(reason("101%".parse::<Percent>()).contains("more than 100%"));
    assert!(reason("NaN".parse::<Percent>()).contains("number"));
}

#[test]
fn counts() {
    for text in ["1000000", "1,000,000", "1_000_000", "1000k", "1M"] {
        assert_eq!(units::count(text), Ok(1_000_000), "{text}");
    }
    assert_eq!(units::count("20,000"), Ok(20_000));
    assert_eq!(units::count("1.1k"), Ok(1100));
    assert!(reason(units::count("20.000")).contains("20000 or 20"));
    assert!(reason(units::count("1.5")).contains("whole"));
    assert!(reason(units::count("1,00,0")).contains("not a number"));
}

#[test]
fn rates() {
    for (text, bits) in
        [("10mbit", 1e7), ("10Mbit/s", 1e7), ("1MB/s", 8e6), ("1KiB/s", 8192.0), ("0", 0.0)]
    {
        assert_eq!(units::bits_per_second(text), Ok(bits), "{text}");
    }
    assert!(reason(units::bits_per_second("10mbps")).contains("10mbit or 10MB/s"));
    assert!(reason(units::bits_per_second("10")).contains("needs a unit"));
    for (text, rate) in [("10,000", 1e4), ("20k/s", 2e4), ("600/min", 10.0), ("0.5", 0.5)] {
        assert_eq!(units::per_second(text), Ok(rate), "{text}");
    }
}

#[test]
fn ranges_include_both_ends() {
    for text in [
        "10000-60000",
        "10000 60000",
        "10000\t60000\n",
        "10000\u{2013}60000",
        "10,000 - 60,000",
        "10k-60k",
    ] {
        assert_eq!(text.parse::<PortRange>().map(PortRange::size), Ok(50_001), "{text}");
    }
    assert!(reason("60000-10000".parse::<PortRange>()).contains("above its end"));
    assert!(reason("1-70000".parse::<PortRange>()).contains("'70000' is not a port"));
    assert!(reason("10000".parse::<PortRange>()).contains("first and a last"));
}

#[test]
fn a_comma_separates_ports_and_overlaps_count_once() {
    let set: PortSet = "53,123,100-124, 8000".parse().unwrap();
    assert_eq!(set.ports().count(), 27);
    assert_eq!(set.count_within("120-9000".parse().unwrap()), 6);
    assert!(reason("53,".parse::<PortSet>()).contains("missing"));
}

#[test]
fn shown_for_people() {
    assert_eq!(show::count(50_001_u32), "50,001");
    assert_eq!(
        [0.0, 0.25, 12.54, 99.99, 1250.4].map(show::number),
        ["0", "0.25", "12.5", "100", "1,250"]
    );
    let shown = [500, 2_000, 60_000_000, 7_199_000_000, 7_875_000_000]
        .map(Duration::from_micros)
        .map(show::duration);
    assert_eq!(shown, ["500us", "2ms", "60s", "2h", "2h11m"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_text_panics(text in "[0-9.,_ \u{2013}µkKmMsBbit%/+-]{0,12}|\\PC{0,8}") {
        let errors = [
            units::duration(&text).err(),
            units::count(&text).err(),
            units::per_second(&text).err(),
            units::bits_per_second(&text).err(),
            text.parse::<Percent>().err(),
            text.parse::<PortRange>().err(),
            text.parse::<PortSet>().err(),
        ];
        prop_assert!(errors.iter().flatten().all(|error| error.to_string().contains("Example: ")));
    }

    #[test]
    fn what_is_shown_reads_back(count in 0_u64..1 << 50, micros in 1_u64..1 << 42) {
        prop_assert_eq!(units::count(&show::count(count)), Ok(count));
        let duration = Duration::from_micros(micros);
        let read = units::duration(&show::duration(duration)).unwrap();
        prop_assert!(read.abs_diff(duration) <= duration / 50);
    }
}

#[test]
fn sizes_count_in_thousands_or_in_1024s() {
    let read = ["900", "40kB", "1.5 GB", "2M", "2MiB", "2 parsecs", "-1k", "9999999999T"]
        .map(|text| netdoc_core::util::units::bytes(text).ok());
    assert_eq!(
        read,
        [
            Some(900),
            Some(40_000),
            Some(1_500_000_000),
            Some(2 << 20),
            Some(2 << 20),
            None,
            None,
            None
        ]
    );
}
