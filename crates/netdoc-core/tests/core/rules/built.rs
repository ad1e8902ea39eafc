//! Faults that need an old kernel or a special network card. Their evidence is built here, not recorded.

use std::time::Duration;

use netdoc_core::engine::Command;
use netdoc_core::evidence::counters::Counters;
use netdoc_core::evidence::device::Link;
use netdoc_core::evidence::snapshot::Snapshot;
use netdoc_core::evidence::socket::{Memory, Protocol, Socket, State, TcpInfo, Timer};
use netdoc_core::evidence::tcp_summary::{Services, TcpSummary};
use netdoc_core::evidence::window::Window;
use netdoc_core::finding::RuleId::*;
use netdoc_core::finding::Severity::{Critical, Warning};

use super::Case;
use crate::engine::Source;

pub(super) fn cases() -> Vec<Case> {
    vec![
        Case::of_host("clients behind NAT", &tw_recycle())
            .finds(TimestampRejects, Warning, ["active:true", "tcp_tw_recycle=0"])
            .finds(TwRecycleOn, Warning, ["tcp_tw_recycle=0"])
            .not([AcceptQueueOverflow]),
        Case::of_host("4.19.57", &send_queue_regression_of_2019()).finds(
            TcpSendQueueStall,
            Critical,
            [
                "22,680 bytes queued, and its send buffer is 8,192",
                "4.19.57",
                "side_effects:[peer-not-acking]",
            ],
        ),
        Case::of_host(
            "a small send buffer on 6.1",
            &window(|second, snapshot| {
                snapshot.counters = counters(&[
                    ("TcpExtTCPWqueueTooBig", 12 * second),
                    ("TcpExtTCPAbortFailed", 0),
                    ("TcpRetransSegs", 1),
                ]);
                snapshot.sysctls.insert("kernel.osrelease".into(), "6.1.0".into());
            }),
        )
        .not([TcpSendQueueStall]),
        Case::of_host("cloud allowance", &cloud_allowance()).finds(
            NicThrottled,
            Warning,
            ["interface:ens5", "outbound bandwidth", "side_effects:[tcp-retransmits]"],
        ),
        Case::of_host("full ring", &full_ring())
            .finds(
                InterfaceDrops,
                Warning,
                [" 1% of the interface's packets", "ethtool -G ens5 rx 4096"],
            )
            .not([NicThrottled]),
        Case::of_host(
            "a full ring on ENA",
            &with_card(&[("rx_dropped", 100)], &[("pps_allowance_exceeded", 0)]),
        )
        .finds(InterfaceDrops, Warning, ["ethtool -G ens5 rx 4096"]),
        Case::of_host(
            "Intel's card waits for a buffer",
            &with_card(&[("rx_missed_errors", 0)], &[("rx_no_buffer_count", 100)]),
        )
        .not([InterfaceDrops]),
        Case::of_host("64 KiB pages on 5.15", &tcp_memory_with_large_pages("5.15.0"))
            .not([TcpMemory]),
        Case::of_host("64 KiB pages on 6.1", &tcp_memory_with_large_pages("6.1.0")).finds(
            TcpMemory,
            Critical,
            ["8,000 pages"],
        ),
        Case::of_host("a hidden limit", &hidden_orphan_limit()).finds(
            TooManyOrphans,
            Critical,
            ["tcp_max_orphans=$((2 * $(sysctl -n net.ipv4.tcp_max_orphans)))"],
        ),
        planned("too few files", 200_000).finds(
            LimitTooLow,
            Warning,
            ["nofile is 1,024", "ulimit -n 250000"],
        ),
        planned("enough files", 1000).not([LimitTooLow]),
        Case::of_host("noise", &noise_of_a_healthy_host()).not([
            TcpRetransmits,
            ConnectionRefused,
            NoRoute,
            ConntrackFull,
            InterfaceDrops,
        ]),
    ]
}

#[test]
fn the_noise_of_a_healthy_host_is_not_even_info() {
    assert_eq!(Case::of_host("noise", &noise_of_a_healthy_host()).diagnosis.findings, []);
}

fn planned(name: &str, connections: u64) -> Case {
    let window = window(|_, snapshot| snapshot.levels = counters(&[("Files.limit", 1024)]));
    let limits = netdoc_core::analysis::limits::of(&window.now, Some(connections), false);
    Case::of(name, Source::Limits(&window, &limits), Command::Limits)
}

pub(super) fn counters(values: &[(&str, u64)]) -> Counters {
    values.iter().map(|&(name, value)| (name.to_owned(), value)).collect()
}

/// A second between two snapshots that `fill` makes from 0 and from 1.
pub(super) fn window(fill: impl Fn(u64, &mut Snapshot)) -> Window {
    let [earlier, now] = [0, 1].map(|second| {
        let mut snapshot =
            Snapshot { taken_at: Duration::from_secs(second), ..Snapshot::default() };
        fill(second, &mut snapshot);
        snapshot
    });
    Window::new(Some(earlier), now)
}

fn summary_of(socket: &Socket) -> TcpSummary {
    let mut summary = TcpSummary::new(Services::default(), None, Vec::new());
    summary.add(socket);
    summary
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

fn tw_recycle() -> Window {
    window(|second, snapshot| {
        snapshot.sysctls.insert("net.ipv4.tcp_tw_recycle".into(), "1".into());
        let rejected = 90_000 + second * 40;
        snapshot.counters = counters(&[
            ("TcpPassiveOpens", 900_000 + second * 800),
            ("TcpExtListenOverflows", 0),
            ("TcpExtListenDrops", rejected),
            ("TcpExtPAWSPassive", rejected),
        ]);
    })
}

fn send_queue_regression_of_2019() -> Window {
    let stuck = Socket {
        send_q: 22_680,
        timer: Some((Timer::Retransmit, Duration::from_secs(20))),
        unanswered: 7,
        memory: Some(Memory { send_used: 22_680, send_limit: 8_192, ..Memory::default() }),
        ..connection(TcpInfo { backoff: 7, ..TcpInfo::default() })
    };
    window(|_, snapshot| {
        snapshot.counters = counters(&[("TcpExtTCPWqueueTooBig", 8), ("TcpExtListenDrops", 0)]);
        snapshot.sysctls.insert("kernel.osrelease".into(), "4.19.57".into());
        snapshot.tcp = Ok(summary_of(&stuck));
    })
}

fn cloud_allowance() -> Window {
    window(|second, snapshot| {
        card(
            snapshot,
            &[("tx_packets", second * 5000)],
            &[("bw_out_allowance_exceeded", second * 300), ("pps_allowance_exceeded", 0)],
        );
        snapshot.counters =
            counters(&[("TcpRetransSegs", second * 250), ("TcpOutSegs", second * 5000)]);
    })
}

fn full_ring() -> Window {
    window(|second, snapshot| {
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
    })
}

/// Each counter rises by its figure, beside 9,900 packets.
fn with_card(link: &[(&str, u64)], driver: &[(&str, u64)]) -> Window {
    window(|second, snapshot| {
        let [link, driver] = [&[link, &[("rx_packets", 9900)]].concat(), driver].map(|rises| {
            rises.iter().map(|&(name, rise)| (name, rise * second)).collect::<Vec<_>>()
        });
        card(snapshot, &link, &driver);
    })
}

fn tcp_memory_with_large_pages(release: &str) -> Window {
    window(|_, snapshot| {
        snapshot.counters = counters(&[("TcpExtTCPMemoryPressures", 0)]);
        snapshot.levels = counters(&[("TCP.mem", 8000), ("Memory.page_bytes", 64 << 10)]);
        snapshot.sysctls.insert("net.ipv4.tcp_mem".into(), "3000 4000 6000".into());
        snapshot.sysctls.insert("kernel.osrelease".into(), release.into());
    })
}

fn hidden_orphan_limit() -> Window {
    window(|second, snapshot| {
        snapshot.counters = counters(&[("TcpExtTCPAbortOnMemory", 50 * second)])
    })
}

fn noise_of_a_healthy_host() -> Window {
    window(|second, snapshot| {
        card(snapshot, &[("rx_packets", 80_000 + second * 30), ("rx_dropped", 900 + second)], &[]);
        snapshot.levels = counters(&[("Ip6.addresses", 0)]);
        for (key, value) in [("count", "9000"), ("max", "262144")] {
            snapshot.sysctls.insert(format!("net.netfilter.nf_conntrack_{key}"), value.into());
        }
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
    })
}
