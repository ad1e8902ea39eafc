//! Exit 0 is never a false success.

use std::fs;

use crate::faults::begin_connects;
use crate::lab::{NETDOC, Run, lab};

#[test]
fn a_gate_with_nothing_to_judge_exits_2() {
    lab(|lab| {
        fs::write("/run/little", "net.ipv4.tcp_fin_timeout = 60\n").unwrap();
        fs::write("/run/healthy", crate::fixtures::snapshot("healthy-whole-host")).unwrap();
        for command in [
            "doctor",
            "drops",
            "cpu",
            "conns",
            "keepalive",
            "portcalc",
            "limits",
            "limits --connections 5",
            "doctor --from /run/healthy",
        ] {
            lab.client.netdoc(&format!("{command} --from /run/little --fail-on warning")).expect(2);
        }
        lab.client.netdoc("doctor --from /run/little").expect(0);
        let run = lab.client.netdoc("doctor --json --from /run/little --fail-on info");
        assert_eq!(run.expect(2).says("no check could run").json()["error"]["kind"], "input");
        lab.client
            .netdoc("pcap --dev lo --for 10ms --fail-on info")
            .expect(2)
            .says("nothing to judge");
    });
}

#[test]
fn a_limit_that_is_short_is_a_finding_whose_fix_lifts_it() {
    lab(|lab| {
        lab.client.sysctl("net.core.somaxconn", "5");
        let check = "limits --connections 200 --fail-on warning";
        let report = lab.client.netdoc(&format!("{check} --json")).expect(1).json();
        assert_eq!(report["findings"][0]["id"], "limit-too-low");
        let command =
            crate::fixes::Advice(report["findings"][0].clone()).quoted("somaxconn")[0].to_owned();
        let (key, value) = command.strip_prefix("sysctl -w ").unwrap().split_once('=').unwrap();
        lab.client.sysctl(key, value);
        lab.client.netdoc(check).expect(0);
    });
}

#[test]
fn a_closed_pipe_keeps_the_verdict() {
    lab(|lab| {
        let _listener = lab.client.listen((lab.client.v4, 80), 1);
        let _waiting = begin_connects(&lab.server, (lab.client.v4, 80), 5);
        // Their rows fill the output's buffer before the listing has ended.
        let _many: Vec<_> =
            (1000..1800).map(|port| lab.client.listen((lab.client.v6, port), 1)).collect();
        lab.client.ip("route add unreachable 10.9.9.9/32");
        fs::write("/run/log", "PING h (10.0.0.1) 56(84) bytes of data.\n5 packets transmitted, 0 received, 100% packet loss\n").unwrap();
        for (arguments, code) in [
            ("ping -i 10ms 10.9.9.9", 1),
            ("ping -i 10ms 10.0.2.2", 0),
            ("ping --from /run/log", 1),
            ("udp 10.9.9.9 53", 1),
            ("mtu 10.9.9.9", 1),
            ("load 10.0.2.2:7000 --json --short --for 5m", 1),
            ("conns --json --fail-on warning", 1),
            ("doctor --interval 50ms --fail-on warning", 1),
            ("doctor --watch --json --interval 50ms --fail-on warning", 1),
            ("netem run --json --delay 1ms -- false", 1),
        ] {
            let (mut command, (_, closed)) =
                (lab.client.command(NETDOC, arguments), std::io::pipe().unwrap());
            command.stdout(closed);
            let run = Run::of(command);
            assert!(
                run.code == Some(code) && !run.stderr.contains("error"),
                "{arguments}: {run:?}"
            );
        }
    });
}

#[test]
fn a_gate_that_cannot_pass_prints_one_json_document() {
    lab(|lab| {
        let text = "net.ipv4.ip_local_port_range = 32768 60999
State Recv-Q Send-Q Local Address:Port Peer Address:Port
ESTAB 0 0 10.0.0.1:40000 10.0.0.2:80
traceroute to 10.0.0.2 (10.0.0.2), 30 hops max, 60 byte packets
 1  10.0.0.2  0.1 ms  0.1 ms  0.1 ms
";
        std::fs::create_dir("/run/bundle").unwrap();
        std::fs::write("/run/bundle/good.txt", text).unwrap();
        std::fs::write("/run/bundle/bad", "\0").unwrap();
        for command in
            ["limits", "conns", "conns --group-by peer", "path", "portcalc", "keepalive", "drops"]
        {
            let run = lab
                .client
                .netdoc(&format!("{command} --json --from /run/bundle --fail-on critical"));
            let run = run.expect(2).says("--fail-on cannot pass");
            let only: serde_json::Value = serde_json::from_str(&run.stdout).expect(command);
            assert!(
                only["error"]["kind"] == "input" || only["not_examined"][0]["part"] == "bad",
                "{only}"
            );
        }
    });
}
