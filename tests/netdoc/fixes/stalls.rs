//! A server that leaves its requests unread.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::Advice;
use crate::faults::{assert_no_finding, await_finding};
use crate::lab::traffic::connection;
use crate::lab::{Lab, lab, wait_until};

const REQUEST: &[u8; 14] = b"*1\r\n$4\r\nPING\r\n";

/// A process that echoes one connection, which has had its first answer.
struct Echo {
    client: TcpStream,
    server: Child,
    _listener: std::net::TcpListener,
}

impl Echo {
    fn start(lab: &Lab) -> Self {
        let (client, accepted, listener) = connection(lab, (lab.server.v4, 6379));
        let output = OwnedFd::from(accepted.try_clone().unwrap());
        let mut cat = lab.server.command("cat", "");
        let server = cat.stdin(OwnedFd::from(accepted)).stdout(output).spawn().unwrap();
        let mut echo = Self { client, server, _listener: listener };
        echo.ask();
        echo.await_answer();
        echo
    }

    fn ask(&mut self) {
        self.client.write_all(REQUEST).unwrap();
    }

    fn await_answer(&mut self) {
        self.client.read_exact(&mut [0; REQUEST.len()]).unwrap();
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.server.id().cast_signed()), signal).unwrap();
    }

    fn stop_and_ask(&mut self) {
        self.signal(Signal::SIGSTOP);
        let stat = format!("/proc/{}/stat", self.server.id());
        wait_until("the server to stop", || fs::read_to_string(&stat).unwrap().contains(") T "));
        self.ask();
    }

    fn await_title(&self, lab: &Lab, words: &str) -> Value {
        let culprit = json!({"pid": self.server.id(), "local": "10.0.2.2:6379"});
        let finding = await_finding(&lab.server, "doctor", "server-stall", &culprit);
        assert!(finding["title"].as_str().unwrap().contains(words), "{finding:#}");
        finding
    }
}

#[test]
fn a_stopped_server_is_named_for_one_small_request_and_resumed() {
    lab(|lab| {
        let mut echo = Echo::start(lab);
        assert_no_finding(&lab.server.json("doctor"), &["server-stall"]);
        echo.stop_and_ask();
        let finding = echo.await_title(lab, "is stopped, and has left a request");
        assert!(finding["evidence"][0].as_str().unwrap().contains("14 bytes"));
        lab.server
            .unprivileged("conns")
            .expect(0)
            .says("has left a request on 10.0.2.2:6379 unread");
        Advice(finding).run(&lab.server, "resume");
        echo.await_answer();
    });
}

#[test]
fn a_large_request_and_a_client_that_waits_for_a_greeting_are_stalls_too() {
    lab(|lab| {
        let mut echo = Echo::start(lab);
        echo.stop_and_ask();
        echo.client.write_all(&vec![0; 30_000]).unwrap();
        assert_eq!(echo.await_title(lab, "is stopped")["side_effects"], json!(["slow-reader"]));
        echo.server.kill().unwrap();

        let sshd =
            lab.server.holder("sshd", vec![lab.server.listen((lab.server.v4, 22), 128)], None);
        kill(Pid::from_raw(sshd.id().cast_signed()), Signal::SIGSTOP).unwrap();
        let _waiting = lab.client.connect((lab.server.v4, 22));
        await_finding(&lab.server, "doctor", "server-stall", &json!({"process": "sshd"}));
    });
}

#[test]
fn a_watch_gives_each_stall_with_its_time() {
    lab(|lab| {
        let mut echo = Echo::start(lab);
        let mut watch = lab.server.start("--json doctor --watch --interval 500ms");
        let mut starts = Vec::new();
        for _ in 0..2 {
            watch.await_record(|round| round["findings"] == json!([]));
            let asked = jiff::Timestamp::now();
            echo.stop_and_ask();
            watch.await_record(|round| round["symptoms"][0]["kind"] == "unread");
            echo.signal(Signal::SIGCONT);
            echo.await_answer();
            starts.push(asked);
        }
        let samples = watch.stop(Signal::SIGINT).expect(0).records("sample");
        // A new link also has harmless drops, which are symptoms too.
        let stalls =
            samples.iter().map(|round| &round["symptoms"][0]).filter(|it| it["kind"] == "unread");
        let began = stalls.filter_map(|stall| stall["first_at"].as_str());
        let began: Vec<jiff::Timestamp> = began.map(|time| time.parse().unwrap()).collect();
        let tick = jiff::SignedDuration::from_millis(20);
        assert!(began[0] + tick >= starts[0] && began[0] < starts[1], "{began:?} {starts:?}");
        assert!(began[began.len() - 1] + tick >= starts[1], "{began:?} {starts:?}");
    });
}

#[test]
fn a_recording_gives_each_stall_with_its_own_time() {
    lab(|lab| {
        let mut echo = Echo::start(lab);
        let recorder = lab.server.start("record --dir /run/recording --interval 1s");
        let episodes = || {
            let run = lab.server.netdoc("--json doctor --from /run/recording");
            (run.code == Some(0)).then(|| run.json()["episodes"].as_array().unwrap().clone())
        };
        wait_until("the first sample", || episodes().is_some());
        let mut periods = Vec::new();
        for count in 1..=2 {
            let asked = jiff::Timestamp::now();
            echo.stop_and_ask();
            wait_until("the stall", || episodes().unwrap().len() == count);
            echo.signal(Signal::SIGCONT);
            echo.await_answer();
            periods.push((asked - jiff::SignedDuration::from_millis(20), jiff::Timestamp::now()));
            wait_until("its end", || episodes().unwrap()[count - 1]["ended"] == true);
        }
        recorder.stop(Signal::SIGINT).expect(0);
        for (episode, (asked, answered)) in episodes().unwrap().iter().zip(periods) {
            let time =
                |field: &str| episode[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
            assert_eq!(episode["id"], "server-stall");
            assert!(asked <= time("first_at") && time("first_at") < time("last_at"), "{episode:#}");
            assert!(time("first_at") < answered, "{episode:#}");
        }
    });
}

#[test]
fn a_stall_that_begins_and_ends_between_two_samples_is_found() {
    lab(|lab| {
        let mut echo = Echo::start(lab);
        let mut doctor = lab.server.start("--json doctor --watch --interval 5s");
        doctor.await_record(|round| round["findings"] == json!([]));
        echo.stop_and_ask();
        std::thread::sleep(std::time::Duration::from_secs(3));
        echo.signal(Signal::SIGCONT);
        doctor.await_line("schema");
        let round = &doctor.stop(Signal::SIGINT).expect(0).records("sample")[1];
        assert_eq!(round["findings"][0]["id"], "server-stall", "{round:#}");
    });
}

#[test]
fn data_that_a_server_need_not_read_is_no_stall() {
    lab(|lab| {
        // A server that streams, and has never read the client's request.
        let (mut viewer, streaming, _first) = connection(lab, (lab.server.v4, 8000));
        viewer.write_all(REQUEST).unwrap();
        let _viewing = lab.client.keep_reading(viewer, 4096, 0);
        let _stream = lab.server.every(20, move || (&streaming).write_all(b"event").unwrap());
        // A collector that reads in batches and never answers.
        let (mut logger, mut collector, _second) = connection(lab, (lab.server.v4, 514));
        logger.write_all(REQUEST).and_then(|()| collector.read_exact(&mut [0; 14])).unwrap();
        logger.write_all(REQUEST).unwrap();
        // A client that leaves its peer's last message unread, as pools do with TLS tickets.
        let (_pooled, mut peer, _third) = connection(lab, (lab.server.v4, 443));
        peer.write_all(REQUEST).unwrap();
        for host in [&lab.server, &lab.client] {
            assert_no_finding(&host.json("doctor --interval 2s"), &["server-stall"]);
        }
    });
}

/// It changes the cgroups of the whole machine.
pub(crate) fn frozen_and_throttled(lab: &Lab) {
    lab.server.tool("mount -t cgroup2 none /sys/fs/cgroup");
    let set = |file: &str, value: &str| fs::write(format!("/sys/fs/cgroup/{file}"), value).unwrap();
    set("cgroup.subtree_control", "+cpu");
    fs::create_dir("/sys/fs/cgroup/pod").unwrap();
    let mut echo = Echo::start(lab);
    set("pod/cgroup.procs", &echo.server.id().to_string());

    set("pod/cgroup.freeze", "1");
    let events = || fs::read_to_string("/sys/fs/cgroup/pod/cgroup.events").unwrap();
    wait_until("the cgroup to freeze", || events().contains("frozen 1"));
    echo.ask();
    echo.await_title(lab, "is frozen");
    set("pod/cgroup.freeze", "0");
    echo.await_answer();

    // Another process of the pod uses up a quota of 1 ms per second.
    let mut busy = lab.server.command("sha256sum", "/dev/zero").spawn().unwrap();
    set("pod/cgroup.procs", &busy.id().to_string());
    set("pod/cpu.max", "1000 1000000");
    let mut client = echo.client.try_clone().unwrap();
    let requests = lab.client.every(100, move || client.write_all(REQUEST).unwrap());
    Advice(echo.await_title(lab, "throttled by its CPU quota")).first_says("CPU limit");
    set("pod/cpu.max", "max");
    busy.kill().and_then(|()| busy.wait()).unwrap();
    drop(requests);
    echo.await_answer();
}
