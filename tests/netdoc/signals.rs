//! That a signal ends each stream, whatever it is waiting for.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::{NETDOC, Running, lab, wait_for, wait_until};

const STREAMS: [&str; 9] = [
    "doctor --watch --interval 20ms",
    "drops --watch --interval 20ms",
    "cpu --watch --interval 20ms",
    "ping -i 20ms 10.0.2.2",
    "path --watch -n -i 20ms 10.0.2.2",
    "record --dir /run/recording --interval 20ms",
    "udp --listen 53",
    "load --listen 7000",
    "pcap --dev lo --for 5m",
];

fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

fn catches(pid: Pid, signal: Signal) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    u64::from_str_radix(mask.trim(), 16).unwrap() & 1 << (signal as u8 - 1) != 0
}

#[test]
fn one_signal_ends_a_stream_whose_output_is_blocked() {
    lab(|lab| {
        let (_reader, mut full) = std::io::pipe().unwrap();
        let size = fcntl(&full, FcntlArg::F_GETPIPE_SZ).unwrap();
        full.write_all(&vec![0; size.try_into().unwrap()]).unwrap();
        let start = |arguments| {
            lab.client
                .command(NETDOC, arguments)
                .arg("--json")
                .stdout(full.try_clone().unwrap())
                .spawn()
                .unwrap()
        };
        for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM] {
            let streams = STREAMS.map(start);
            for stream in &streams {
                wait_until("it to catch signals", || catches(pid_of(stream), signal));
                kill(pid_of(stream), signal).unwrap();
            }
            for (mut stream, arguments) in streams.into_iter().zip(STREAMS) {
                let status =
                    wait_for(arguments, || stream.try_wait().unwrap().ok_or_else(String::new));
                assert_eq!(status.signal(), Some(signal as i32), "{arguments}");
            }
        }
    });
}

#[test]
fn a_signal_that_was_ignored_at_the_start_stays_ignored() {
    lab(|lab| {
        for arguments in STREAMS {
            let mut shell = lab.client.command("sh", "-c");
            shell.arg(format!("trap '' INT; exec {NETDOC} {arguments}"));
            let stream = Running::of(shell);
            wait_until("it to catch signals", || catches(stream.pid(), Signal::SIGTERM));
            assert!(!catches(stream.pid(), Signal::SIGINT), "{arguments}");
            assert!(stream.stop(Signal::SIGTERM).code < Some(2));
        }
    });
}

#[test]
fn load_ends_with_a_stopped_worker_and_a_second_signal_ends_it_with_a_held_one() {
    lab(|lab| {
        let start = || {
            let mut load = lab.client.start("load --json --listen 7000");
            load.await_line("progress");
            let children =
                std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", load.pid()))
                    .unwrap();
            (load, Pid::from_raw(children.trim().parse().unwrap()))
        };
        let (load, worker) = start();
        kill(worker, Signal::SIGSTOP).unwrap();
        assert_eq!(load.stop(Signal::SIGINT).expect(0).records("summary").len(), 1);

        let (load, worker) = start();
        nix::sys::ptrace::attach(worker).unwrap();
        nix::sys::wait::waitpid(worker, None).unwrap();
        load.signal(Signal::SIGINT);
        assert_eq!(load.stop(Signal::SIGTERM).code, None);
    });
}
