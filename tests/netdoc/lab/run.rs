//! A program's run, finished or under way.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::schemas;

pub(crate) const NETDOC: &str = env!("CARGO_BIN_EXE_netdoc");

/// Runs netdoc outside a lab, for what touches no network: help, arithmetic and wrong arguments.
pub(crate) fn offline(arguments: &[&str]) -> Run {
    assert!(
        arguments.contains(&"--help")
            || !arguments.iter().any(|word| [
                "netem", "ping", "udp", "mtu", "dns", "load", "check", "path", "craft"
            ]
            .contains(word))
    );
    let mut command = Command::new(NETDOC);
    command.args(arguments).env("TZ", "UTC").env_remove("COLUMNS").env_remove("CLICOLOR_FORCE");
    // BPF programs must not run on the machine's own traffic.
    let samples = |word: &&str| {
        ["doctor", "drops", "record", "snapshot", "conns", "keepalive"].contains(word)
    };
    if arguments.first().is_some_and(samples) && !arguments.contains(&"--from") {
        command.arg("--no-events");
    }
    let run = Run::of(command);
    schemas::check_all_seen();
    run
}

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Run {
    pub(crate) fn of(mut command: Command) -> Self {
        let output =
            command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let (stdout, stderr) = (text(output.stdout), text(output.stderr));
        if let Some(name) = schemas::printing_json(&command) {
            schemas::note(name, &stdout);
        }
        Self { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub(crate) fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Checks for words on either stream, however they were wrapped.
    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        let said = [self.stdout.as_str(), &self.stderr]
            .join(" ")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        assert!(said.contains(words), "no '{words}' in:\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        let report: Value = serde_json::from_str(&self.stdout).expect(&self.stdout);
        assert_eq!(report["schema"], 1);
        report
    }

    /// The records of a stream that have this type.
    pub(crate) fn records(&self, kind: &str) -> Vec<Value> {
        let all = self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
        all.inspect(|record| assert_eq!(record["schema"], 1))
            .filter(|record| record["type"] == kind)
            .collect()
    }
}

pub(crate) struct Running {
    child: Child,
    stdout: BufReader<ChildStdout>,
    seen: String,
    json_of: Option<String>,
}

impl Running {
    pub(crate) fn of(mut command: Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self {
            stdout: BufReader::new(child.stdout.take().unwrap()),
            child,
            seen: String::new(),
            json_of: schemas::printing_json(&command),
        }
    }

    /// Reads on to the next line that has these words.
    #[track_caller]
    pub(crate) fn await_line(&mut self, words: &str) {
        for _ in 0..20_000 {
            let start = self.seen.len();
            if self.stdout.read_line(&mut self.seen).unwrap() == 0 {
                break;
            }
            if self.seen[start..].contains(words) {
                return;
            }
        }
        panic!("no '{words}' in:\n{}", self.seen);
    }

    /// Reads on to the next record of a JSON stream that passes the test.
    #[track_caller]
    pub(crate) fn await_record(&mut self, is_wanted: impl Fn(&Value) -> bool) {
        loop {
            self.await_line("schema");
            if is_wanted(&self.seen.lines().last().unwrap().parse().unwrap()) {
                return;
            }
        }
    }

    pub(crate) fn is_asleep(&self) -> bool {
        std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap().contains(") S ")
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub(crate) fn stop(self, signal: Signal) -> Run {
        self.signal(signal);
        self.finish()
    }

    pub(crate) fn finish(mut self) -> Run {
        self.stdout.read_to_string(&mut self.seen).unwrap();
        self.hang_up()
    }

    /// Closes the pipe, as `head` does.
    pub(crate) fn hang_up(self) -> Run {
        drop(self.stdout);
        if let Some(name) = self.json_of {
            schemas::note(name, &self.seen);
        }
        let output = self.child.wait_with_output().unwrap();
        Run {
            code: output.status.code(),
            stdout: self.seen,
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}
