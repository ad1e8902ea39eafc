//! limits, cpu, capacity and load: each prediction beside what the kernel then does.

use std::sync::mpsc::sync_channel;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::faults::await_finding;
use crate::lab::{Host, Run, Running, lab, offline};

const NETDOC: &str = env!("CARGO_BIN_EXE_netdoc");

fn capacity(arguments: &str) -> Value {
    let line = format!("capacity --json {arguments}");
    offline(&line.split(' ').collect::<Vec<_>>()).expect(0).json()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

pub(crate) fn echo_server(host: &Host) -> Running {
    let mut server = host.start("load --listen 7000 --for 10m");
    server.await_line("The echo server listens on");
    server
}

pub(crate) fn summary(run: &Run) -> Value {
    run.records("summary").remove(0)
}

fn with_few_files(host: &Host, arguments: &str) -> Running {
    Running::of(host.command("prlimit", &format!("--nofile=300:300 {NETDOC} --json {arguments}")))
}

/// Stops a load once its counts are as wanted, and gives its summary.
fn stop_when(mut load: Running, is_done: impl Fn(&Value) -> bool, status: i32) -> Value {
    load.await_record(is_done);
    summary(&load.stop(Signal::SIGINT).expect(status))
}

#[test]
fn capacity_explains_figures_that_cannot_all_be_true() {
    let wrong_unit = capacity("--concurrency 5000 --throughput 210064 --latency 23.2s");
    assert_eq!(wrong_unit["consistent"], false);
    assert!(wrong_unit["reason"].as_str().unwrap().contains("23.8 ms"));
    assert_eq!(
        capacity("--concurrency 5000 --throughput 210064 --latency 23.2ms")["consistent"],
        true
    );
    let serial = capacity("--concurrency 100 --throughput 97 --latency 10ms");
    assert!((number(&serial["effective_concurrency"]) - 0.97).abs() < 1e-9);
    assert!(serial["reason"].as_str().unwrap().contains("one request at a time"));
    assert_eq!(capacity("--concurrency 100 --latency 10ms")["throughput_per_s"], 10_000.0);
    offline(&["capacity", "--latency", "10ms"]).expect(2).says("give two of");
}

#[test]
fn capacity_fits_the_serial_share() {
    assert_eq!(capacity("--serial 50%")["max_speedup"], 2.0);
    let exact = capacity("--fit 1=1000,6=4000,21=7000");
    assert!((number(&exact["serial_pct"]) - 10.0).abs() < 0.01, "{exact}");
    let nginx = capacity("--fit 1=145551,2=249293,4=543061,8=1048421,16=2001846,32=3019182");
    assert!((0.5..2.5).contains(&number(&nginx["serial_pct"])), "{nginx}");
}

#[test]
fn capacity_fits_throughput_that_falls_and_says_when_a_fit_is_poor() {
    let falling = capacity("--fit 1=9000,2=17000,4=29000,8=38000,16=33000");
    assert!((4.2..4.5).contains(&number(&falling["max_speedup"])), "{falling}");
    assert!(
        (8.0..12.0).contains(&number(&falling["peak_cores"])) && falling["good_fit"] == true,
        "{falling}"
    );
    offline(&["capacity", "--fit", "1=1000,2=500,4=4000,8=900,16=9000"]).says("The fit is poor");
}

#[test]
fn load_leaves_no_fault_behind_and_has_a_fix_for_a_closed_port() {
    lab(|lab| {
        for mode in ["", "--short"] {
            lab.client
                .netdoc(&format!("load 10.0.2.2:7000 --for 200ms {mode}"))
                .expect(1)
                .says("fix: Run `netdoc load --listen 7000` on the server");
        }
        let server = echo_server(&lab.server);
        lab.client.netdoc("load 10.0.2.2:7000 --connections 50 --for 300ms");
        let mut load = lab.client.start("load --json 10.0.2.2:7000 --connections 50 --for 5m");
        load.await_line("progress");
        server.stop(Signal::SIGINT);
        load.finish();
        for host in [&lab.client, &lab.server] {
            assert_eq!(host.counter("TcpExtTCPAbortOnClose"), 0);
        }
    });
}

#[test]
fn load_echoes_over_both_families_and_keeps_a_rate() {
    lab(|lab| {
        let _server = echo_server(&lab.server);
        for address in lab.server.addresses() {
            let to = std::net::SocketAddr::new(address, 7000);
            let load =
                lab.client.start(&format!("load {to} --json --connections 4 --rate 100 --for 1m"));
            let done = stop_when(load, |counts| number(&counts["requests"]) >= 50.0, 0);
            assert_eq!(done["connected"], 4);
            assert!(
                number(&done["requests"]) <= 100.0 * number(&done["elapsed_s"]) + 2.0,
                "{done}"
            );
            assert!(number(&done["latency_p50_ms"]) <= number(&done["latency_max_ms"]));
        }
        lab.client.netdoc("load 10.0.2.2:7001 --for 1m").expect(1).says("10 refused");
        lab.client.netdoc("load 10.0.2.2").expect(2).says("not in the form HOST:PORT");
    });
}

#[test]
fn a_load_that_is_refused_says_what_to_start() {
    lab(|lab| {
        lab.client
            .netdoc("load 10.0.2.2:7000")
            .expect(1)
            .says("[connection-refused]")
            .says("netdoc load --listen 7000");
    });
}

#[test]
fn short_connections_stop_where_portcalc_said() {
    lab(|lab| {
        let _server = echo_server(&lab.server);
        lab.client.sysctl("net.ipv4.ip_local_port_range", "20000 20299");
        lab.client.sysctl("net.ipv4.ip_local_reserved_ports", "20010-20029");
        lab.client.netdoc("portcalc").says("280 ports");
        let load = lab.client.start("load 10.0.2.2:7000 --json --short --for 50s");
        let done = stop_when(
            load,
            |counts| counts["connected"] == 280 && counts["errors"]["port-exhaustion"].is_u64(),
            1,
        );
        assert_eq!(done["connected"], 280);
        assert_eq!(done["findings"][0]["id"], "port-exhaustion");
    });
}

#[test]
fn one_process_stops_where_limits_said_and_several_go_on() {
    lab(|lab| {
        let _server = echo_server(&lab.server);
        let limits = with_few_files(&lab.client, "limits --connections 1000").finish().json();
        assert_eq!(limits["first_limit"], "nofile");
        let load = "load 10.0.2.2:7000 --connections 1000 --idle --for 1m";
        let has_tried_all = |counts: &Value| {
            number(&counts["connected"]) + counts["errors"]["fd-limit"].as_f64().unwrap_or(0.0)
                == 1000.0
        };
        let one = stop_when(
            with_few_files(&lab.client, &format!("{load} --processes 1")),
            has_tried_all,
            1,
        );
        let ratio = number(&one["connected"]) / number(&limits["max_connections"]);
        assert!((0.95..=1.05).contains(&ratio), "{one} {limits}");
        assert_eq!(one["findings"][0]["id"], "fd-limit");
        let several = stop_when(with_few_files(&lab.client, load), has_tried_all, 0);
        assert_eq!(several["connected"], 1000);
        assert!(number(&several["processes"]) >= 4.0);
    });
}

#[test]
fn workers_end_with_a_parent_that_is_killed() {
    lab(|lab| {
        let _server = echo_server(&lab.server);
        let load =
            lab.client.start("load 10.0.2.2:7000 --connections 30 --processes 3 --idle --for 10m");
        let open = || lab.client.tool("ss -Htn state established").lines().count();
        crate::lab::wait_until("the connections", || open() == 30);
        load.stop(Signal::SIGKILL);
        crate::lab::wait_until("their end", || open() == 0);
    });
}

#[test]
fn limits_reads_a_capture_and_warns_of_harmful_settings() {
    lab(|lab| {
        let settings = "net.core.somaxconn = 65535\nnet.netfilter.nf_conntrack_max = 65536\nnet.ipv4.tcp_tw_recycle = 1\nnet.core.rmem_max = 4096\n";
        std::fs::write("/run/sysctl.txt", settings).unwrap();
        let answer =
            lab.client.json("limits --connections 1m --from /run/sysctl.txt --emit sysctl");
        assert_eq!(answer["first_limit"], "net.netfilter.nf_conntrack_max");
        let file = answer["sysctl"].as_str().unwrap();
        assert!(
            file.contains("nf_conntrack_max = 1250000") && !file.contains("somaxconn ="),
            "{file}"
        );
        let findings = answer["findings"].to_string();
        assert!(findings.contains("tw-recycle-on") && findings.contains("tiny-rmem-max"));
    });
}

#[test]
fn cpu_names_the_saturated_cpu_of_a_capture() {
    lab(|lab| {
        let sample = |ticks: u32| {
            format!(
                "cpu0 10 0 10 10 0 0 {ticks} 0 0 0\ncpu1 10 0 10 {ticks} 0 0 10 0 0 0\nCPU0 CPU1\nNET_RX: {ticks} 10\n"
            )
        };
        std::fs::write("/run/then", sample(100)).unwrap();
        std::fs::write("/run/now", sample(200)).unwrap();
        let report = lab.client.json("cpu --from /run/now --since /run/then --interval 1s");
        assert_eq!(report["cpus"][0]["softirq_pct"], 100.0);
        assert_eq!(report["findings"][0]["id"], "softirq-imbalance");
    });
}

#[test]
fn threads_that_wait_for_each_other_are_named() {
    lab(|lab| {
        let (give, take) = sync_channel(0);
        let _giver = lab.client.every(0, move || _ = give.send(()));
        let _taker = lab.client.every(0, move || {
            _ = take.recv_timeout(std::time::Duration::from_millis(10));
            std::thread::sleep(std::time::Duration::from_micros(1));
        });
        let _more: Vec<_> = (0..4)
            .map(|_| {
                lab.client.every(0, || std::thread::sleep(std::time::Duration::from_micros(1)))
            })
            .collect();
        await_finding(&lab.client, "cpu", "context-switches", &json!({"pid": std::process::id()}));
    });
}

#[test]
#[ignore = "needs sysstat"]
fn cpu_agrees_with_pidstat_and_mpstat() {
    lab(|lab| {
        let (_ticker, pid) = (lab.client.every(5, || ()), std::process::id());
        let average = |line: String| {
            let text = lab.client.tool(&format!("env LC_ALL=C {line}"));
            let rows = text.lines().filter(|line| line.starts_with("Average:"));
            rows.map(|row| row.split_whitespace().map(str::to_owned).collect())
                .collect::<Vec<Vec<_>>>()
        };
        let (ours, threads, cpus) = std::thread::scope(|scope| {
            let threads = scope.spawn(|| average(format!("pidstat -wt -p {pid} 4 1")));
            let cpus = scope.spawn(|| average("mpstat -P ALL 4 1".into()));
            let ours = lab.client.json(&format!("cpu --pid {pid} --interval 4s"));
            (ours, threads.join().unwrap(), cpus.join().unwrap())
        });
        let busiest = &ours["tasks"][0];
        let row = threads
            .iter()
            .find(|row| row[3].parse::<u64>().ok() == busiest["tid"].as_u64())
            .unwrap();
        let ratio = number(&busiest["voluntary_per_s"]) / row[4].parse::<f64>().unwrap();
        assert!((0.9..1.1).contains(&ratio), "{busiest} {row:?}");
        for cpu in ours["cpus"].as_array().unwrap() {
            let row =
                cpus.iter().find(|row| row[1].parse::<u64>().ok() == cpu["cpu"].as_u64()).unwrap();
            let column = |place: usize| row[place].parse::<f64>().unwrap();
            assert!((number(&cpu["softirq_pct"]) - column(7)).abs() < 5.0, "{cpu} {row:?}");
            assert!((number(&cpu["idle_pct"]) - column(11)).abs() < 5.0, "{cpu} {row:?}");
        }
    });
}
