//! What a report says first.

use super::run_on;
use super::script::{CLIENT, SYN, Script};
use super::stories::nearby;
use crate::fixtures;
use crate::lab::{NETDOC, Run};

/// A client that pauses far longer than the server takes, even with its stalls.
fn stalls() -> Script {
    let mut script = nearby();
    for _ in 0..3 {
        script.exchanges(19, 1000.0, 1.0);
        script.exchanges(1, 1000.0, 2000.0);
    }
    script
}

fn words(run: &Run) -> String {
    run.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_warning_comes_first_with_its_clock_times_and_the_client_is_not_blamed() {
    let text = words(&run_on(&stalls().pcap(), &[]));
    assert!(text.starts_with("Problem: 10.0.0.2:3306 usually answers in"), "{text}");
    assert!(text.contains("from 2023-11-14 22:13:40.020 to 22:14:26.058 UTC"), "{text}");
    assert!(!text.contains("fast enough") && !text.contains("limited by the client"), "{text}");
    assert!(text.contains("The server accounts for 100%") && !text.contains("client 9"), "{text}");

    let mut healthy = nearby();
    healthy.exchanges(60, 1000.0, 1.0);
    let text = words(&run_on(&healthy.pcap(), &[]));
    assert!(text.starts_with("10.0.0.2:3306 answers in") && text.contains("fast enough"), "{text}");
}

#[test]
fn a_failure_is_worse_than_a_delay() {
    let mut script = stalls();
    script.port = 1;
    let syn = *script.send(1.0, CLIENT, SYN, 0);
    script.again(1000.0, syn);
    let text = words(&run_on(&script.pcap(), &[]));
    assert!(text.starts_with("Problem: 1 of 2 connection attempts"), "{text}");
    assert!(text.contains("See also 1 other problem"), "{text}");
}

#[test]
fn a_narrow_terminal_keeps_every_figure_and_times_are_local() {
    let mut command = std::process::Command::new(NETDOC);
    command.arg("pcap").arg(fixtures::path("captures/queue-behind-a-backup.pcap"));
    command.env("COLUMNS", "80").env("TZ", "XYZ-9");
    let run = Run::of(command).expect(0).says("20:09:12.").says("P99");
    assert!(run.stdout.lines().all(|line| line.chars().count() <= 80), "{}", run.stdout);
    for figure in ["rtt", "retrans", "pause", "actual/s/conn", "bytes"] {
        assert!(run.stdout.to_lowercase().contains(figure), "{figure}: {}", run.stdout);
    }
    // The service with the problem comes before the busier one.
    assert!(run.stdout.find(":5432 answers") < run.stdout.find(":873 carries"));
}
