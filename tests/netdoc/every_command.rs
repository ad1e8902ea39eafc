//! Every command, in the places and with the accidents that it will meet.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use nix::mount::{MsFlags, mount, umount};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::fixtures;
use crate::lab::traffic::connection;
use crate::lab::{Lab, NETDOC, Run, etc, lab, wait_until};

/// What is in force after one of them is gone after the next.
const FOR_PEOPLE: [&str; 33] = [
    "doctor --interval 50ms",
    "doctor --watch --count 2 --interval 50ms",
    "doctor --all-netns --interval 50ms",
    "drops --interval 50ms",
    "drops --all --interval 0",
    "drops --trace --for 50ms",
    "conns -p",
    "conns -u --group-by process",
    "keepalive --interval 50ms",
    "ping -c 1 10.0.2.2",
    "ping -c 1 -W 1 fd00:2::2 10.0.2.1",
    "udp 10.0.2.2 53",
    "udp --listen 5353 --for 50ms",
    "check http://10.0.2.2:7000/",
    "path -n -c 1 10.0.2.2",
    "mtu 10.0.2.2",
    "dns db.test",
    "pcap --dev eth0 --for 50ms",
    "record --dir /run/recording --interval 50ms --for 100ms",
    "portcalc",
    "limits --connections 1m",
    "cpu --interval 50ms",
    "capacity --serial 5% --cores 8",
    "load 10.0.2.2:7000 --connections 1 --for 50ms",
    "load http://10.0.2.2:7000/ --steps 1,2 --for 50ms",
    "craft 10.0.2.2:7000 syn ack send=abc",
    "netem add --delay 1ms --port 9 --for 10m",
    "netem change --delay 2ms",
    "netem show",
    "netem del",
    "netem run --delay 1ms --json -- /bin/true",
    "explain",
    "explain ListenDrops",
];
const FOR_PROGRAMS: [&str; 4] = ["snapshot --interval 0", "schema ping", "completions bash", "man"];

/// How the commands say that a host is healthy.
const CLAIMS_OF_HEALTH: [&str; 4] = ["nothing wrong", "No drops", "No fault", "No CPU"];

fn claims_health(run: &Run) -> bool {
    CLAIMS_OF_HEALTH.iter().any(|words| run.stdout.contains(words))
}

fn every_command() -> impl Iterator<Item = &'static str> {
    FOR_PEOPLE.into_iter().chain(FOR_PROGRAMS)
}

fn in_quiet_lab(test: impl FnOnce(&Lab)) {
    lab(|lab| {
        etc("resolv.conf", "nameserver 127.0.0.1\n");
        lab.server.sysctl("net.ipv4.icmp_ratelimit", "0");
        test(lab);
    });
}

fn run_with(lab: &Lab, arguments: &str, prepare: impl FnOnce(&mut Command)) -> Run {
    let mut command = lab.client.command(NETDOC, arguments);
    prepare(&mut command);
    Run::of(command)
}

/// It printed its result, or said why it could not run.
#[track_caller]
fn ended_well(arguments: &str, run: Run) -> Run {
    let has_reason = run.code == Some(2) && run.stderr.contains("error: ");
    let has_result = matches!(run.code, Some(0 | 1)) && !run.stdout.is_empty();
    assert!(has_result || has_reason, "{arguments}: {run:?}");
    run
}

/// Only the host's real root may trace.
fn could_run(arguments: &str, run: &Run) -> bool {
    matches!(run.code, Some(0 | 1)) || arguments.contains("--trace") && run.code == Some(2)
}

fn hide(folder: &str) {
    mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
}

#[test]
fn none_is_left_out_of_these_tests() {
    for command in crate::cli::commands() {
        assert!(every_command().any(|line| line.starts_with(&command)), "{command}");
    }
}

#[test]
fn without_rights_each_works_or_names_the_right() {
    in_quiet_lab(|lab| {
        for arguments in every_command() {
            let run = ended_well(arguments, lab.client.unprivileged(arguments));
            let names_it = ["CAP_", "ping_group_range", "no impairment"]
                .iter()
                .any(|words| run.stderr.contains(words));
            assert!(run.code != Some(2) || names_it, "{arguments}: {run:?}");
        }
    });
}

#[test]
fn without_proc_nothing_is_called_healthy() {
    in_quiet_lab(|lab| {
        // The CPUs are the whole machine's, which other tests keep busy.
        fs::write("/run/healthy", fixtures::snapshot("healthy-whole-host")).unwrap();
        let healthy = [
            "doctor --from /run/healthy",
            "drops --interval 50ms",
            "drops --watch -c 1 --interval 50ms",
            "cpu --from /run/healthy",
        ];
        let healthy = healthy.map(|arguments| lab.client.netdoc(arguments).stdout).concat();
        assert_eq!(
            CLAIMS_OF_HEALTH.iter().find(|words| !healthy.contains(*words)),
            None,
            "{healthy}"
        );
        for folder in ["/sys", "/proc/sys", "/proc"] {
            hide(folder);
            for arguments in every_command() {
                let run = ended_well(arguments, lab.client.netdoc(arguments));
                assert!(folder != "/proc" || !claims_health(&run), "{arguments}: {run:?}");
            }
        }
    });
}

#[test]
fn without_ipv6_or_dev_or_any_other_program_each_still_runs() {
    in_quiet_lab(|lab| {
        lab.client.sysctl("net.ipv6.conf.all.disable_ipv6", "1");
        hide("/dev");
        for arguments in every_command() {
            let run = run_with(lab, arguments, |command| {
                _ = command.env("PATH", "/nonexistent").stdin(Stdio::piped())
            });
            assert!(could_run(arguments, &run), "{arguments}: {run:?}");
            ended_well(arguments, run);
        }
        umount("/dev").unwrap();
    });
}

#[test]
fn a_closed_pipe_ends_each_quietly_and_a_full_disk_does_not() {
    in_quiet_lab(|lab| {
        for arguments in every_command().chain(["--help"]) {
            let (_, closed) = std::io::pipe().unwrap();
            let run = run_with(lab, arguments, |command| _ = command.stdout(closed));
            assert!(could_run(arguments, &run), "{arguments}: {run:?}");
        }
        for arguments in every_command().chain(["--help"]) {
            if arguments.starts_with("netem change") {
                lab.client.json("netem add --delay 1ms");
            }
            let full = File::create("/dev/full").unwrap();
            let run = run_with(lab, arguments, |command| _ = command.stdout(full)).expect(2);
            let names_it =
                run.stderr.contains("cannot write the output") || arguments.contains("--trace");
            assert!(names_it, "{arguments}: {run:?}");
        }
        assert_eq!(lab.client.json("netem show")["impairments"], Value::Array(Vec::new()));
    });
}

#[test]
fn with_no_thread_or_few_descriptors_each_works_or_says_why() {
    in_quiet_lab(|lab| {
        // A stack of this size cannot be mapped, so no thread starts. The limit on processes does not bind root.
        for arguments in every_command() {
            let run = run_with(lab, arguments, |command| {
                _ = command.env("RUST_MIN_STACK", (1_u64 << 50).to_string())
            });
            assert!(could_run(arguments, &run), "{arguments}: {run:?}");
        }
        for files in [4, 6] {
            for arguments in every_command() {
                let limited = lab
                    .client
                    .command("prlimit", &format!("--nofile={files} {NETDOC} {arguments}"));
                let run = ended_well(arguments, Run::of(limited));
                assert!(!run.stderr.contains("modprobe"), "{arguments}: {run:?}");
            }
        }
        for command in ["conns --pid", "cpu --pid", "limits --pid", "doctor --netns"] {
            lab.client.netdoc(&format!("{command} 4000000")).expect(2).says("no such process");
        }
    });
}

#[test]
fn a_hostile_process_name_stays_text() {
    in_quiet_lab(|lab| {
        fs::write("/proc/self/comm", b"\x1b[2J\xff\xc2\x9b'\"$(x)\n.").unwrap();
        let (client, _server, _listener) = connection(lab, (lab.server.v4, 80));
        let (_udp, _full) =
            (lab.client.udp((lab.client.v4, 53)), lab.client.listen((lab.client.v4, 81), 0));
        let _held = (client, lab.server.connect((lab.client.v4, 81)));
        let mut shown = 0;
        for arguments in every_command().filter(|line| !line.contains("--json")) {
            let arguments = [arguments.to_owned(), format!("{arguments} --json")];
            for arguments in &arguments[..if FOR_PEOPLE.contains(&&*arguments[0]) { 2 } else { 1 }]
            {
                let run = ended_well(arguments, lab.client.netdoc(arguments));
                let said = run.stdout + &run.stderr;
                assert!(
                    !said.contains(|c: char| c.is_control() && c != '\n' && c != '\t'),
                    "{said}"
                );
                shown += usize::from(said.contains("[2J\u{fffd}"));
            }
        }
        assert!(shown >= 8, "{shown}");
    });
}

#[test]
fn processes_and_interfaces_may_vanish_meanwhile() {
    in_quiet_lab(|lab| {
        let churn = "ip link add v0 type veth peer v1; ip link set v0 up; ip monitor link >/dev/null & kill $!; ip link del v0";
        let _churn = lab.client.every(0, move || {
            Command::new("sh")
                .args(["-c", churn])
                .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
                .status()
                .unwrap();
        });
        for arguments in every_command().chain(["doctor --watch --count 100 --interval 5ms"]) {
            let run = lab.client.netdoc(arguments);
            assert!(could_run(arguments, &run), "{arguments}: {run:?}");
        }
    });
}

#[test]
fn output_fits_the_terminal_and_the_locale() {
    in_quiet_lab(|lab| {
        let _open = connection(lab, (lab.server.v6, 5432));
        for columns in [80, 160] {
            for arguments in FOR_PEOPLE.into_iter().filter(|line| !line.contains("--json")) {
                let run = run_with(lab, arguments, |command| {
                    command.env("COLUMNS", columns.to_string()).env("LC_ALL", "C");
                });
                assert!(could_run(arguments, &run), "{arguments}: {run:?}");
                let run = ended_well(arguments, run);
                // A command in backticks and a line of ping's log are never broken.
                let is_wide = |line: &&str| {
                    line.len() > columns && !line.contains('`') && !line.contains(" seq ")
                };
                assert_eq!(run.stdout.lines().find(is_wide), None, "{arguments}");
                assert!(run.stdout.is_ascii() && !run.stdout.contains('\x1b'), "{run:?}");
            }
        }
    });
}

#[test]
fn ctrl_c_ends_each_stream_with_its_summary() {
    in_quiet_lab(|lab| {
        for arguments in [
            "doctor --watch --interval 20ms",
            "drops --watch --interval 20ms",
            "cpu --watch --interval 20ms",
            "ping -i 20ms 10.0.2.2",
            "udp --listen 53",
            "load --listen 7000",
        ] {
            for signal in [Signal::SIGINT, Signal::SIGTERM] {
                let mut stream = lab.client.start(&format!("{arguments} --json"));
                stream.await_line("schema");
                assert_eq!(
                    stream.stop(signal).expect(0).records("summary").len(),
                    1,
                    "{arguments}"
                );
            }
        }
    });
}

#[test]
fn ctrl_c_ends_each_long_wait_and_claims_nothing() {
    in_quiet_lab(|lab| {
        lab.router.ip("route add blackhole 10.0.9.0/24");
        for arguments in [
            "doctor --interval 5m",
            "doctor --watch --interval 5m",
            "drops --interval 5m",
            "keepalive --interval 5m",
            "cpu --interval 5m",
            "snapshot --interval 5m -o /run/snapshot.json",
            "udp 10.0.9.9 53 -W 5m",
            "mtu 10.0.9.9 -W 5m",
            "pcap --dev eth0 --for 5m",
            "load 10.0.9.9:7000 --for 5m",
        ] {
            let waiting = lab.client.start(arguments);
            wait_until("it to sleep", || waiting.is_asleep());
            let run = waiting.stop(Signal::SIGINT);
            assert!(run.code.is_none_or(|code| code < 2), "{arguments}: {run:?}");
            assert!(!claims_health(&run), "{arguments}: {run:?}");
        }
        let left = fs::read_dir("/run").unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(left.collect::<Vec<_>>(), ["resolv.conf"]);
    });
}

#[test]
fn what_could_not_be_checked_is_not_passed() {
    in_quiet_lab(|lab| {
        let skipped = |report: &Value, id: &str| {
            report["skipped"].as_array().unwrap().iter().any(|check| check["id"] == id)
        };
        let mut doomed = lab.client.command("sleep", "600").spawn().unwrap();
        let mut watch =
            lab.client.start(&format!("cpu --json --watch --interval 50ms --pid {}", doomed.id()));
        watch.await_line("sample");
        doomed.kill().unwrap();
        watch.await_line("threads that are still running");
        assert!(skipped(&watch.stop(Signal::SIGINT).records("summary")[0], "context-switches"));

        let watch = lab.client.start("doctor --watch --interval 5m --fail-on warning");
        wait_until("it to sleep", || watch.is_asleep());
        assert_ne!(watch.stop(Signal::SIGINT).code, Some(0));

        let absent = lab.client.netdoc("cpu --json --pid 4000000").expect(2).json();
        assert_eq!(absent["error"]["kind"], "not-found");

        mount(Some("/dev/null"), "/proc/stat", None::<&str>, MsFlags::MS_BIND, None::<&str>)
            .unwrap();
        assert!(skipped(&lab.client.json("cpu --interval 50ms"), "softirq-imbalance"));
        hide("/proc");
        lab.client.netdoc("portcalc").expect(2).says("Is /proc/sys mounted?");
        lab.client.netdoc("conns --pid 1").expect(2).says("/proc is not mounted");
    });
}

#[test]
fn a_file_that_cannot_be_written_is_an_error() {
    in_quiet_lab(|lab| {
        lab.client.netdoc("conns -o /run/absent/file").expect(2).says("no such file or directory");
        fs::create_dir("/run/small").unwrap();
        mount(Some("tmpfs"), "/run/small", Some("tmpfs"), MsFlags::empty(), Some("size=4k"))
            .unwrap();
        fs::write("/run/small/old", "kept").unwrap();
        for arguments in [
            "doctor --interval 0 -o /run/small/old",
            "pcap --dev eth0 --for 50ms --save /run/small/new",
        ] {
            lab.client.netdoc(arguments).expect(2).says("no space left on device");
        }
        let run = lab
            .client
            .netdoc("pcap --json --dev eth0 --for 50ms --save /run/small/other")
            .expect(2);
        assert!(run.json()["error"]["kind"].is_string(), "{run:?}");
        assert_eq!(fs::read_to_string("/run/small/old").unwrap(), "kept");
    });
}
