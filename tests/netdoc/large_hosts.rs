//! The faster ways to read a host with many sockets give the same answers as the plain ones.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::time::Duration;

use netdoc_core::engine::{Command, diagnose};
use netdoc_core::evidence::window::Window;
use netdoc_core::finding::{RuleId, Subject};
use netdoc_linux::collect::{Plan, Sampler};
use netdoc_linux::processes::BpfUse;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::conns::sockets;
use crate::faults::wait_for_ss;
use crate::lab::traffic::connection;
use crate::lab::{Host, Lab, NETDOC, lab, wait_for, wait_until};

/// Both ends of each, and their listener.
fn idle_connections(host: &Host, at: (IpAddr, u16), count: usize) -> Vec<OwnedFd> {
    let most = getrlimit(Resource::RLIMIT_NOFILE).unwrap().1;
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let listener = host.listen(at, 16);
    let both_ends =
        |_| [std::net::TcpStream::connect(at).unwrap().into(), listener.accept().unwrap().0.into()];
    let mut held: Vec<OwnedFd> = host.enter(|| (0..count).flat_map(both_ends).collect());
    held.push(listener.into());
    held
}

#[test]
fn a_dump_in_halves_lists_each_socket_once_with_its_process() {
    lab(|lab| {
        let host = &lab.server;
        host.sysctl("net.ipv4.ip_local_port_range", "1024 65535");
        let mut held = idle_connections(host, (Ipv4Addr::LOCALHOST.into(), 80), 3000);
        held.extend(idle_connections(host, (Ipv6Addr::LOCALHOST.into(), 81), 3000));
        // Gaps, so that some descriptors have a number past the count of open files.
        let placeholders: Vec<_> =
            (0..500).map(|_| std::fs::File::open("/dev/null").unwrap()).collect();
        held.extend(idle_connections(host, (Ipv4Addr::LOCALHOST.into(), 82), 100));
        drop(placeholders);
        let bound = host.tcp_socket(host.v4);
        bound.bind(&SocketAddr::from((host.v4, 0)).into()).unwrap();
        let holder = host.holder("busy", held, None);

        let ends =
            |line: &str| line.split_whitespace().skip(3).take(2).collect::<Vec<_>>().join(" ");
        let mut from_ss: Vec<String> = host.tool("ss -Htn").lines().map(ends).collect();
        let rows = sockets(host, "conns -p");
        assert!(rows.iter().all(|row| row["pid"] == holder.id()));
        let connections = rows.iter().filter(|row| row["state"] != "listen");
        let mut listed: Vec<String> = connections
            .map(|row| {
                format!("{} {}", row["local"].as_str().unwrap(), row["peer"].as_str().unwrap())
            })
            .collect();
        from_ss.sort();
        listed.sort();
        assert!(listed.len() == 12_200 && rows.len() == 12_203 && listed == from_ss);
        assert_eq!(sockets(host, "conns --port 82").len(), 201);
        assert_eq!(sockets(host, "conns -6 --state established").len(), 6000);
        let bound_in_ss = host.tool("ss -Htan state all").lines().count() - rows.len();
        let bound_ports = host.json("portcalc")["bound_ports"].as_u64().unwrap();
        // Only Linux 6.8 and later list it, and only a newer ss asks.
        assert!((bound_in_ss as u64..=1).contains(&bound_ports));
    });
}

#[test]
#[ignore = "needs root on the host"]
fn bpf_finds_the_same_processes_as_proc() {
    lab(bpf_and_proc_agree);
}

pub(crate) fn bpf_and_proc_agree(lab: &Lab) {
    let host = &lab.server;
    let held = idle_connections(host, (Ipv4Addr::LOCALHOST.into(), 80), 1500);
    let copies = |sockets: &[OwnedFd]| sockets.iter().map(|it| it.try_clone().unwrap()).collect();
    let _sharer = host.holder("sharer", copies(&held[..10]), None);
    let _busy = host.holder("busy", held, None);
    let _udp = host.holder("udp", vec![host.udp((host.v6, 53))], None);
    // Its pid inside its own namespace is 1.
    let nested = host.command("unshare", &format!("-pf {NETDOC} udp --listen 54")).spawn();
    wait_until("the listener", || host.tool("ss -Hul sport = 54").contains("54"));
    let [listed, scanned] = [BpfUse::KeepaliveSettings, BpfUse::None].map(|bpf| {
        let (mut owners, plan) = (BTreeSet::new(), Plan { bpf, ..Plan::default() });
        let window = host.enter(|| {
            Sampler::new(plan).window(None, |socket| {
                assert_eq!(socket.keepalive_settings.is_some(), bpf != BpfUse::None);
                owners.insert((socket.inode, socket.owner.unwrap()));
                ControlFlow::Continue(())
            })
        });
        (owners, format!("{:?}", window.now.processes.unwrap()))
    });
    assert!(nested.is_ok() && listed.0.len() == 3001);
    assert_eq!(listed, scanned);
}

fn sample(host: &Host, shortcuts_for: Option<Command>) -> Window {
    let plan = Plan { interval: Duration::from_millis(900), shortcuts_for, ..Plan::default() };
    host.enter(|| Sampler::new(plan).window(None, |_| ControlFlow::Continue(())))
}

/// Waits until the findings are these, each with its process, and then takes the shortcuts.
#[track_caller]
fn assert_same_findings(host: &Host, command: Command, expected: &[(RuleId, u32)]) {
    let findings = |shortcuts_for| -> Vec<(RuleId, Vec<Subject>)> {
        let findings = diagnose(&sample(host, shortcuts_for), command).findings;
        findings.into_iter().map(|finding| (finding.id, finding.subjects)).collect()
    };
    let plain = wait_for("the findings", || {
        let found = findings(None);
        let culprits: BTreeSet<_> =
            found.iter().map(|(id, subjects)| (*id, subjects[0].pid.unwrap_or(0))).collect();
        if culprits == expected.iter().copied().collect() {
            Ok(found)
        } else {
            Err(format!("{found:?}"))
        }
    });
    assert_eq!(findings(Some(command)), plain);
}

#[test]
fn shortcuts_name_culprits_that_lie_deep_in_a_process() {
    lab(|lab| {
        let host = &lab.server;
        let mut held = idle_connections(host, (Ipv4Addr::LOCALHOST.into(), 80), 2500);
        let full = host.listen((host.v4, 81), 1);
        let _waiting = [0; 2].map(|_| lab.client.connect((host.v4, 81)));
        let (mut sender, unread, listener) = connection(lab, (host.v4, 82));
        sender.set_nonblocking(true).unwrap();
        while sender.write(&vec![0; 1 << 16]).is_ok() {}
        wait_for_ss(&lab.client, "-o", "persist");
        held.extend([full.into(), unread.into(), listener.into()]);
        let busy = host.holder("busy", held, None);
        let of_busy = [(RuleId::AcceptQueueOverflow, busy.id()), (RuleId::SlowReader, busy.id())];
        assert_same_findings(host, Command::Doctor, &of_busy);
        // No counter rises for a queue that is only full.
        assert_same_findings(host, Command::Drops, &of_busy[..1]);
    });
}

#[test]
fn shortcuts_find_a_leak_that_is_spread_over_many_services() {
    lab(|lab| {
        let mut held = idle_connections(&lab.client, (Ipv4Addr::LOCALHOST.into(), 80), 200);
        held.extend((9000..9012).map(|port| connection(lab, (lab.server.v4, port)).0.into()));
        let leaky = lab.client.holder("leaky", held, None);
        assert_same_findings(&lab.client, Command::Doctor, &[(RuleId::CloseWaitLeak, leaky.id())]);
    });
}

#[test]
fn quiet_counters_spare_drops_its_second_dump() {
    lab(|lab| {
        let _connection = connection(lab, (lab.server.v4, 80));
        // The softnet counters are the whole machine's, and other tests make them rise.
        wait_for("a quiet interval", || {
            let window = sample(&lab.server, Some(Command::Drops));
            assert_eq!(window.now.tcp.as_ref().unwrap().connections, 1);
            window.now.sockets_age.ok_or_else(String::new)
        });
        let _sending = lab.client.keep_sending((lab.server.v4, 9), 10, 1);
        assert_eq!(sample(&lab.server, Some(Command::Drops)).now.sockets_age, None);
    });
}
