//! `--format prometheus`, as promtool and the textfile collector of `node_exporter` take it.

use std::fs;

use crate::elsewhere::{EXAMPLES, two_faults};
use crate::lab::traffic::connection;
use crate::lab::{Run, etc, lab};

#[test]
#[ignore = "needs promtool, node_exporter and curl"]
fn prometheus_accepts_the_files_of_all_commands_in_one_folder() {
    lab(|lab| {
        let _faults = two_faults(lab);
        let _connection = connection(lab, (lab.server.v4, 7000));
        let _listener = lab.client.listen((lab.client.v4, 22), 16);
        etc("nsswitch.conf", "hosts: files\n");
        fs::create_dir("/run/metrics").unwrap();
        let commands = [
            ("doctor", 0),
            ("drops", 0),
            ("portcalc", 0),
            ("keepalive --all --idle-timeout 15m", 0),
            ("ping -c 3 -i 10ms 10.0.1.2 10.0.2.1", 0),
            ("ping -c 1 --tcp 22 10.0.1.2", 0),
            ("ping -c 1 gone.test", 1),
            ("check 10.0.1.2:22", 0),
            ("check http://me:secret@10.0.1.2:23/", 1),
        ];
        for (number, (command, code)) in commands.into_iter().enumerate() {
            let file = format!("/run/metrics/{number}.prom");
            lab.server.netdoc(&format!("{command} --format prometheus -o {file}")).expect(code);
            let mut check = lab.server.command("promtool", "check metrics");
            check.stdin(fs::File::open(file).unwrap());
            Run::of(check).expect(0);
        }
        lab.server.tool(&format!("promtool test rules {EXAMPLES}/prometheus/alerts-test.yml"));
        let flags = "--web.listen-address=127.0.0.1:9100 --collector.disable-defaults --collector.textfile --collector.textfile.directory=/run/metrics";
        let mut exporter = lab.router.command("prometheus-node-exporter", flags);
        exporter.stderr(std::process::Stdio::null()).spawn().unwrap();
        lab.router.await_listener(9100);
        let page = lab.router.tool("curl -s http://127.0.0.1:9100/metrics");
        // The collector gives all series of a metric the same labels, and fills in empty ones.
        let page = page.replace(r#",target="""#, "").replace(r#",probe="""#, "");
        for line in [
            r#"netdoc_finding_severity{command="doctor",id="accept-queue-overflow"} 3"#,
            "netdoc_local_ports{",
            "netdoc_trouble_events_total{",
            r#"netdoc_finding_severity{command="keepalive",id="no-keepalive"} 2"#,
            r#",service="10.0.2.2:7000"} 1"#,
            r#"netdoc_ping_up{command="ping",probe="icmp",target="10.0.1.2"} 1"#,
            r#"netdoc_ping_up{command="ping",probe="tcp:22",target="10.0.1.2"} 1"#,
            r#"netdoc_ping_up{command="ping",probe="icmp",target="gone.test"} 0"#,
            r#"netdoc_ping_loss_ratio{command="ping",probe="icmp",target="10.0.2.1"} 0"#,
            r#"netdoc_target_reachable{command="check",target="10.0.1.2:22"} 1"#,
            r#"netdoc_step_failed{command="check",step="connect",target="http://10.0.1.2:23/"} 1"#,
            r#"id="connection-refused",target="http://10.0.1.2:23/"} 3"#,
            "node_textfile_scrape_error 0",
            r#"promhttp_metric_handler_errors_total{cause="gathering"} 0"#,
        ] {
            assert!(page.contains(line), "{line}\n{page}");
        }
        assert!(
            !page.contains("secret") && !page.contains(r#"statistic="min",target="gone.test""#)
        );
    });
}

#[test]
fn a_ping_without_an_end_or_with_too_many_targets_is_refused() {
    lab(|lab| {
        lab.client.netdoc("ping --format prometheus 10.0.2.2").expect(2).says("with -c or -w");
        lab.client
            .netdoc("ping --format prometheus -c 1 10.0.0.0/20")
            .expect(2)
            .says("at most 1,024");
        lab.client.netdoc("ping -c 1 -o /run/log 10.0.2.2").expect(2).says("Redirect it");
    });
}
