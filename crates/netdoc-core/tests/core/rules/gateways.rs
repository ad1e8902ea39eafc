//! Gateways whose connection tracking has a short timeout, and drops that it does not explain.

use std::time::SystemTime;

use netdoc_core::evidence::conntrack::InTable;
use netdoc_core::evidence::events::{Direction, Drops, Events, Phase, Times};
use netdoc_core::evidence::firewall::TCP;
use netdoc_core::evidence::window::Window;
use netdoc_core::finding::RuleId::ConntrackIdleTimeout;
use netdoc_core::finding::Severity::{Info, Warning};

use super::Case;
use super::built::window;

pub(super) fn cases() -> Vec<Case> {
    let forgotten = || dropped("10.0.1.2:0", InTable::Nothing);
    let harms = |name, drops, flow| {
        let words = ["idle for 5m", "timeout_established=86400", "peer:10.0.2.2:5432", flow];
        Case::of_host(name, &gateway("1", "300", Some(drops))).finds(
            ConntrackIdleTimeout,
            Warning,
            words,
        )
    };
    let only_info = |name, drops, words| {
        let words = [words, "subjects:[]"];
        Case::of_host(name, &gateway("1", "300", drops)).finds(ConntrackIdleTimeout, Info, words)
    };
    let no_harm = |name, drops| only_info(name, Some(drops), "saw no harm");
    let unseen = |name, drops| only_info(name, drops, "could not see");
    vec![
        harms("a forgotten client", vec![forgotten()], "from 10.0.1.2 to"),
        harms(
            "a forgotten client with a public address",
            vec![dropped("203.0.113.9:0", InTable::SameHosts)],
            "from 203.0.113.9 to",
        ),
        no_harm("a short timeout and no drops", Vec::new()),
        no_harm("segments outside the window", vec![dropped("10.0.1.2:0", InTable::ThisFlow)]),
        no_harm("a stranger's forged data", vec![dropped("203.0.113.9:0", InTable::Nothing)]),
        no_harm(
            "a client that is blocked on purpose",
            vec![forgotten(), Drops { phase: Phase::Handshake, in_table: None, ..forgotten() }],
        ),
        unseen("a short timeout without events", None),
        unseen("a table that was not read", Some(vec![Drops { in_table: None, ..forgotten() }])),
        Case::of_host("a default gateway", &gateway("1", "432000", Some(vec![forgotten()])))
            .not([ConntrackIdleTimeout]),
        Case::of_host("a timeout just over two hours", &gateway("1", "7440", None))
            .not([ConntrackIdleTimeout]),
        Case::of_host("a host that does not forward", &gateway("0", "300", None))
            .not([ConntrackIdleTimeout]),
    ]
}

pub(super) fn gateway(forwards: &str, timeout_s: &str, drops: Option<Vec<Drops>>) -> Window {
    let mut window = window(|_, snapshot| {
        snapshot.live = true;
        for (key, value) in [
            ("net.ipv4.ip_forward", forwards),
            ("net.netfilter.nf_conntrack_count", "40"),
            ("net.netfilter.nf_conntrack_tcp_timeout_established", timeout_s),
        ] {
            snapshot.sysctls.insert(key.into(), value.into());
        }
    });
    if let Some(drops) = drops {
        window.events = Ok(Events { drops, ..Events::default() });
    }
    window
}

pub(super) fn dropped(source: &str, in_table: InTable) -> Drops {
    Drops {
        protocol: TCP,
        ends: Some((source.parse().unwrap(), "10.0.2.2:5432".parse().unwrap())),
        last_ports: (40_000, 5432),
        direction: Direction::Forwarded,
        phase: Phase::InUse,
        interface: Some("eth1".into()),
        reason: Some("NETFILTER_DROP".into()),
        location: 0,
        owner: None,
        container: None,
        is_tracked: false,
        in_table: Some(in_table),
        invalid: None,
        passed: 0,
        rules: Vec::new(),
        times: Times {
            count: 6,
            first_at: SystemTime::UNIX_EPOCH,
            last_at: SystemTime::UNIX_EPOCH,
        },
    }
}
