//! Faults that need an old kernel, a cloud card or a long wait, from made-up snapshots.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use netdoc_core::evidence::counters::Counters;
use netdoc_core::evidence::device::Link;
use netdoc_core::evidence::snapshot::Snapshot;
use netdoc_core::evidence::socket::{Memory, Protocol, Socket, State, TcpInfo, Timer};
use netdoc_core::evidence::tcp_summary::{Census, Services};
use netdoc_core::evidence::window::Window;
use netdoc_core::finding::{Finding, RuleId, Severity};
use netdoc_core::rules::{Command, diagnose};

fn counters(values: &[(&str, u64)]) -> Counters {
    values.iter().map(|&(name, value)| (name.to_owned(), value)).collect()
}

/// A second between two snapshots that `fill` makes from 0 and from 1.
fn window(fill: impl Fn(u64, &mut Snapshot)) -> Window {
    let [earlier, now] = [0, 1].map(|second| {
        let mut snapshot =
            Snapshot { taken_at: Duration::from_secs(second), ..Snapshot::default() };
        fill(second, &mut snapshot);
        snapshot
    });
    Window::new(Some(earlier), now)
}

fn only_finding(window: &Window, id: &str) -> (Finding, String) {
    let mut findings = diagnose(window, Command::Doctor).findings;
    assert_eq!(findings.iter().map(|finding| finding.id.name()).collect::<Vec<_>>(), [id]);
    let finding = findings.remove(0);
    let text = serde_json::to_string(&finding).unwrap();
    (finding, text)
}

fn census_of(socket: &Socket) -> Census {
    let mut census = Census::new(Services::default(), None, Vec::new());
    census.add(socket);
    census
}

fn connection(info: TcpInfo) -> Socket {
    let (local, peer) = ("10.0.0.1:40000".parse().unwrap(), "10.0.0.2:3306".parse().unwrap());
    Socket {
        inode: 1,
        info: Some(info),
        ..Socket::new(Protocol::Tcp, State::Established, local, peer)
    }
}

fn card(snapshot: &mut Snapshot, link: &[(&str, u64)], driver: &[(&str, u64)]) {
    let (counters, driver_counters) = (counters(link), counters(driver));
    let rx_ring = Some((512, 4096));
    snapshot.links = Ok(vec![Link {
        name: "ens5".into(),
        carrier: true,
        counters,
        driver_counters,
        rx_ring,
        ..Link::default()
    }]);
    snapshot.driver_statistics = Ok(());
}

#[test]
fn with_no_evidence_every_check_is_skipped_and_none_passes() {
    let diagnosis = diagnose(&Window::new(None, Snapshot::default()), Command::Doctor);
    assert_eq!((diagnosis.checks, diagnosis.findings.len(), diagnosis.skipped.len()), (0, 0, 39));
}

#[test]
fn listen_drops_without_overflows_are_tcp_tw_recycle() {
    let window = window(|second, snapshot| {
        let rejected = 90_000 + second * 40;
        snapshot.counters = counters(&[
            ("TcpPassiveOpens", 900_000 + second * 800),
            ("TcpExtListenOverflows", 0),
            ("TcpExtListenDrops", rejected),
            ("TcpExtPAWSPassive", rejected),
        ]);
    });
    let (finding, text) = only_finding(&window, "timestamp-rejects");
    assert!(finding.active == Some(true) && text.contains("tcp_tw_recycle=0"), "{text}");
}

#[test]
fn the_2019_send_queue_regression_is_the_cause_of_its_stall() {
    let stuck = Socket {
        send_q: 22_680,
        timer: Some((Timer::Retransmit, Duration::from_secs(20))),
        unanswered: 7,
        memory: Some(Memory { send_used: 22_680, send_limit: 8_192, ..Memory::default() }),
        ..connection(TcpInfo { backoff: 7, ..TcpInfo::default() })
    };
    let window = window(|_, snapshot| {
        snapshot.counters = counters(&[("TcpExtTCPWqueueTooBig", 8), ("TcpExtListenDrops", 0)]);
        snapshot.sysctls.insert("kernel.osrelease".into(), "4.19.57".into());
        snapshot.tcp = Ok(census_of(&stuck));
    });
    let (finding, text) = only_finding(&window, "tcp-send-queue-stall");
    assert_eq!(
        (finding.severity, finding.side_effects),
        (Severity::Critical, vec![RuleId::PeerNotAcking])
    );
    assert!(
        text.contains("22,680 queued against a buffer of 8,192, backoff 7")
            && text.contains("4.19.57"),
        "{text}"
    );
}

#[test]
fn a_cloud_allowance_is_the_cause_of_the_resends() {
    let window = window(|second, snapshot| {
        card(
            snapshot,
            &[("tx_packets", second * 5000)],
            &[("bw_out_allowance_exceeded", second * 300), ("pps_allowance_exceeded", 0)],
        );
        snapshot.counters =
            counters(&[("TcpRetransSegs", second * 250), ("TcpOutSegs", second * 5000)]);
    });
    let (finding, text) = only_finding(&window, "nic-throttled");
    assert!(
        text.contains("outbound bandwidth") && finding.side_effects == [RuleId::TcpRetransmits],
        "{text}"
    );
}

#[test]
fn a_full_ring_is_counted_once_under_all_its_names() {
    let window = window(|second, snapshot| {
        let missed = second * 100;
        card(
            snapshot,
            &[
                ("rx_packets", second * 9900),
                ("rx_missed_errors", missed),
                ("rx_fifo_errors", missed),
            ],
            &[("rx_no_buffer_count", missed)],
        );
    });
    let (_, text) = only_finding(&window, "interface-drops");
    assert!(
        text.contains("1% of its packets") && text.contains("ethtool -G ens5 rx 4096"),
        "{text}"
    );
}

#[test]
fn a_long_idle_connection_without_keepalive_is_worth_knowing() {
    let hour = Duration::from_hours(1);
    let idle = connection(TcpInfo {
        since_data_sent: hour,
        since_data_received: hour,
        ..TcpInfo::default()
    });
    let (finding, text) =
        only_finding(&window(|_, snapshot| snapshot.tcp = Ok(census_of(&idle))), "no-keepalive");
    assert!(finding.severity == Severity::Info && text.contains("idle up to 1h"), "{text}");
}

#[test]
fn the_noise_of_a_healthy_host_raises_nothing() {
    let window = window(|second, snapshot| {
        card(snapshot, &[("rx_packets", 80_000 + second * 30), ("rx_dropped", 900 + second)], &[]);
        snapshot.levels = counters(&[("Ip6.addresses", 0)]);
        snapshot.default_routes = Ok(vec![netdoc_core::evidence::host::DefaultRoute {
            ipv6: false,
            metric: 0,
            link_index: 2,
            gateway: None,
        }]);
        snapshot.counters = counters(&[
            ("TcpOutSegs", 9_000_000 + second * 2000),
            ("TcpInSegs", 9_000_000 + second * 2000),
            ("TcpActiveOpens", 50_000 + second * 20),
            // Resent handshakes and needless probes.
            ("TcpRetransSegs", 9000 + second * 32),
            ("TcpExtTCPSynRetrans", 4000 + second * 20),
            ("TcpExtTCPDSACKRecv", 2000 + second * 10),
            // Health checks that reset our half-open connections.
            ("TcpAttemptFails", 7000 + second * 5),
            ("TcpExtEmbryonicRsts", 6900 + second * 5),
            ("TcpExtPruneCalled", 500 + second * 50),
            ("TcpExtTCPRcvQDrop", 0),
            ("IpOutNoRoutes", 2),
            ("Ip6OutNoRoutes", 70_000 + second * 20),
            // Races between inserts.
            ("ConntrackDrop", 400 + second * 3),
            ("ConntrackInsertFailed", 400 + second * 3),
            ("SoftnetDropped", 0),
            ("SoftnetTimeSqueeze", 10_000 + second * 100),
        ]);
    });
    assert_eq!(diagnose(&window, Command::Doctor).findings, []);
}
