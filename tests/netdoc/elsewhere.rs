//! Evidence from other machines and namespaces, and metrics for fleets.

use std::fs;

use serde_json::{Value, json};

use crate::lab::traffic::Load;
use crate::lab::{Lab, lab, wait_until};

pub(crate) const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

/// A listener that never accepts, and a UDP socket that never reads.
pub(crate) fn two_faults(lab: &Lab) -> (impl Sized, [Load; 2]) {
    let (listener, mute) =
        (lab.server.listen((lab.server.v4, 80), 2), lab.server.udp((lab.server.v4, 8125)));
    let (to, mut clients) = (std::net::SocketAddr::from((lab.server.v4, 80)), Vec::new());
    let connects = lab.client.every(30, move || {
        let socket =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM.nonblocking(), None)
                .unwrap();
        socket.connect(&to.into()).ok();
        clients.extend((clients.len() < 500).then_some(socket));
    });
    let loads = [connects, lab.client.keep_sending((lab.server.v4, 8125), 1400, 50)];
    wait_until("both faults", || {
        lab.server.counter("TcpExtListenOverflows") > 20
            && lab.server.counter("UdpRcvbufErrors") > 20
    });
    ((listener, mute), loads)
}

/// Each finding's id and first culprit.
fn culprits(report: &Value) -> Vec<String> {
    let findings = report["findings"].as_array().unwrap().iter();
    let mut culprits: Vec<String> = findings
        .map(|finding| {
            format!(
                "{} {}",
                finding["id"].as_str().unwrap(),
                finding["subjects"][0]["local"].as_str().unwrap_or("-")
            )
        })
        .collect();
    culprits.sort();
    culprits
}

const BOTH: [&str; 2] = ["accept-queue-overflow 10.0.2.2:80", "udp-receive-buffer 10.0.2.2:8125"];

#[test]
fn a_snapshot_replays_and_hosts_stand_side_by_side() {
    lab(|lab| {
        lab.router.netdoc("snapshot --interval 0 -o /run/quiet.json").expect(0);
        lab.server.netdoc("snapshot --interval 0 -o /run/before.json").expect(0);
        let _faults = two_faults(lab);
        lab.server.netdoc("snapshot -o /run/sick.json").expect(0);
        let (live, replayed) =
            (lab.server.json("doctor"), lab.router.json("doctor --from /run/sick.json"));
        assert_eq!(
            (culprits(&replayed), &replayed["skipped"]),
            (BOTH.map(String::from).to_vec(), &live["skipped"])
        );
        assert_eq!(culprits(&live), BOTH);

        let fleet = lab.client.json("doctor --from /run/sick.json --from /run/quiet.json");
        assert_eq!(
            [&fleet["comparison"][0]["found_on"], &fleet["comparison"][0]["not_on"]],
            [&json!(["/run/sick.json"]), &json!(["/run/quiet.json"])]
        );
        crate::faults::assert_no_finding(
            &fleet["hosts"][1],
            &["accept-queue-overflow", "udp-receive-buffer"],
        );

        let since = lab.server.json("drops --since /run/before.json");
        let overflows = since["counters"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["name"] == "TcpExtListenOverflows")
            .unwrap();
        assert!(
            overflows["delta"] == overflows["total"] && overflows["per_s"].as_f64() > Some(0.0)
        );
        lab.server.netdoc("drops --since /run/quiet.json").says("different network namespaces");
    });
}

#[test]
#[ignore = "needs net-tools"]
fn the_output_of_the_installed_tools_replays_to_the_live_findings() {
    lab(|lab| {
        let _faults = two_faults(lab);
        for counters in
            ["netstat -s", "nstat -as", "nstat -aszj", "cat /proc/net/snmp /proc/net/netstat"]
        {
            for sockets in ["ss -tuanpoemi", "ss -tuanmO"] {
                fs::write("/run/paste", lab.server.tool(counters) + &lab.server.tool(sockets))
                    .unwrap();
                let report = lab.client.json("doctor --from /run/paste");
                assert_eq!(
                    (culprits(&report), &report["notes"]),
                    (BOTH.map(String::from).to_vec(), &json!([])),
                    "{counters}; {sockets}"
                );
            }
        }
        let places = |report: Value| {
            let mut places: Vec<String> = report["sockets"]
                .as_array()
                .unwrap()
                .iter()
                .map(|socket| {
                    json!(["state", "local", "peer", "keepalive"].map(|field| &socket[field]))
                        .to_string()
                })
                .collect();
            places.sort();
            places
        };
        for listing in ["netstat -tanpoee", "ss -tano -e", "cat /proc/net/tcp"] {
            fs::write("/run/paste", lab.server.tool(listing)).unwrap();
            let only = "--state listen,established";
            assert_eq!(
                places(lab.client.json(&format!("conns {only} --from /run/paste"))),
                places(lab.server.json(&format!("conns {only}"))),
                "{listing}"
            );
        }
    });
}

#[test]
fn a_bundle_gives_its_own_files_and_never_this_machines() {
    lab(|lab| {
        let root = "/run/unpacked/sosreport-web1";
        for (file, text) in [
            ("sos_commands/networking/ss_-peaonmi", "LISTEN 129 128 *:80 *:*"),
            ("sos_commands/networking/ip_netns_exec_x_netstat_-s", "900 receive buffer errors"),
            ("proc/sys/net/core/somaxconn", "128\n"),
            ("proc/net/sockstat", "TCP: inuse 1"),
        ] {
            let path = std::path::Path::new(root).join(file);
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, text))
                .unwrap();
        }
        std::os::unix::fs::symlink("/proc/self/net/snmp", format!("{root}/proc/net/snmp")).unwrap();
        let run = lab
            .client
            .netdoc("doctor --json --from /run/unpacked")
            .expect(0)
            .says("somaxconn limits the backlog to 128");
        assert_eq!(run.json()["read_from"], json!(["/proc/net/sockstat", "ss", "sysctl"]));
    });
}

#[test]
fn endless_or_useless_input_is_refused_and_spares_the_old_file() {
    lab(|lab| {
        fs::write("/run/old.prom", "old").unwrap();
        for (arguments, words) in [
            ("doctor --from /dev/zero --format prometheus -o /run/old.prom", "limit of 1 MiB"),
            ("ping --from /dev/zero", "limit of 1 MiB"),
            ("drops --from /dev/null", "it is empty"),
            ("conns --format prometheus", "is for one run of doctor"),
            ("snapshot -o /run/absent/file", "cannot write /run/absent/file"),
        ] {
            lab.client.netdoc(arguments).expect(2).says(words);
        }
        assert_eq!(
            (fs::read_to_string("/run/old.prom").unwrap(), fs::read_dir("/run").unwrap().count()),
            ("old".into(), 1)
        );
    });
}

#[test]
fn netns_takes_a_name_a_path_or_a_pid() {
    lab(|lab| {
        let holder =
            lab.server.holder("web", vec![lab.server.listen((lab.server.v4, 80), 2)], None);
        lab.client.ip(&format!("netns attach far {}", holder.id()));
        for namespace in ["far".to_owned(), lab.server.path(), holder.id().to_string()] {
            assert_eq!(
                lab.client.json(&format!("conns -p --netns {namespace}"))["sockets"][0]["process"],
                "web"
            );
        }
        lab.client.netdoc("--netns far drops --all --interval 0").says("(host-wide,");
        lab.client.netdoc("--netns near conns").expect(2).says("no namespace has that name");
        lab.client.unprivileged("--netns far conns").expect(2).says("CAP_SYS_ADMIN");
    });
}

#[test]
fn ping_logs_of_each_kind_give_their_outages() {
    lab(|lab| {
        let summaries = |text: String| {
            fs::write("/run/log", text).unwrap();
            let records = lab.client.netdoc("ping --json --from /run/log").records("summary");
            json!(
                records
                    .iter()
                    .map(|summary| ["sent", "lost", "late", "outage_count"]
                        .map(|field| summary[field].clone()))
                    .collect::<Vec<_>>()
            )
        };
        let busybox = (0..70_000).filter(|seq| !(65_534..65_539).contains(seq)).map(|seq| {
            format!("64 bytes from 10.0.0.1: seq={} ttl=64 time=1.000 ms\n", seq % 65_536)
        });
        assert_eq!(
            summaries(
                "PING db (10.0.0.1): 56 data bytes\n".to_owned()
                    + &busybox.collect::<Vec<_>>().concat()
            ),
            json!([[70_000, 5, 0, 1]])
        );
        let reply = |seq| format!("> 64 bytes from ::1: icmp_seq={seq} ttl=64 time=1 ms\r\n");
        assert_eq!(
            summaries([reply(41), reply(43), reply(42), reply(44)].concat()),
            json!([[4, 0, 1, 0]])
        );
        assert_eq!(
            summaries(include_str!("../fixtures/ping-v1.jsonl").repeat(2)),
            json!([[2, 0, 0, 0], [2, 0, 0, 0]])
        );
        for format in ["table", "json"] {
            let log = lab
                .client
                .netdoc(&format!("ping -c 3 -i 10ms -W 300ms --format {format} 10.0.1.1 10.0.1.99"))
                .stdout;
            assert_eq!(summaries(log), json!([[3, 0, 0, 0], [3, 3, 0, 1]]), "{format}");
        }
        lab.client
            .netdoc(&format!("ping --from {EXAMPLES}/captures/ping.log"))
            .expect(0)
            .says("1 outage")
            .says("1 shift");
    });
}

#[test]
fn a_ping_log_that_lacks_lines_is_not_an_outage() {
    lab(|lab| {
        let log = "PING h (10.0.0.1) 56(84) bytes of data.\n5 packets transmitted, 5 received, 0% packet loss\n";
        fs::write("/run/quiet.log", log).unwrap();
        lab.client.netdoc("ping --from /run/quiet.log").expect(2).says("Lines are missing");
        fs::write("/run/dead.log", log.replace("5 received, 0%", "0 received, 100%")).unwrap();
        lab.client.netdoc("ping --from /run/dead.log").expect(1).says("100% lost");
    });
}

#[test]
fn the_undo_of_an_impairment_acts_in_its_namespace() {
    lab(|lab| {
        lab.client.netdoc("netem add --delay 1ms --for 10m").expect(0);
        let there = format!("--netns {} netem", lab.server.path());
        let added = lab.client.json(&format!("{there} add --delay 2ms --for 10m"));
        let undo = added["applied"]["undo"].as_str().unwrap();
        lab.client.netdoc(undo.strip_prefix("netdoc ").unwrap()).expect(0);
        assert_eq!(lab.server.json("netem show")["impairments"], json!([]));
        assert_eq!(lab.client.json("netem del")["removed"][0]["delay_ms"], 1.0);
        lab.client.netdoc(&format!("{there} add --delay 2ms --dry-run")).says("nsenter --net=");
    });
}

#[test]
fn retried_connects_are_not_taken_for_loss_where_no_counter_tells_them_apart() {
    let paste = tempfile::NamedTempFile::new().unwrap();
    let text = "Tcp: InSegs OutSegs RetransSegs\nTcp: 1000 1000 600\n$ ss -tano
        SYN-SENT 0 1 10.0.0.1:40000 10.0.0.2:80 timer:(on,3sec,2)\n";
    std::fs::write(&paste, text).unwrap();
    let report =
        crate::lab::offline(&["drops", "--json", "--from", paste.path().to_str().unwrap()]).json();
    assert!(report["skipped"].to_string().contains("tcp-retransmits"), "{report}");
}

#[test]
fn the_manual_lists_each_tool_that_has_a_reader() {
    let page = include_str!("../../docs/pastes.md");
    for tool in netdoc_core::parse::paste::TOOLS {
        assert!(
            page.contains(&format!("`{}`", tool.collect.replace('|', "\\|"))),
            "{}",
            tool.collect
        );
    }
}
