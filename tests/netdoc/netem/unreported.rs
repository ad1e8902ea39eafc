//! An `add` or a `change` that is killed before it has printed its report changes nothing.

use std::fs;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Child;
use std::time::Instant;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::lab::{Host, Lab, NETDOC, lab, wait_until};

/// A netdoc whose output is full, and never read.
struct Blocked {
    child: Child,
    _reader: UnixStream,
}

impl Blocked {
    fn start(host: &Host, arguments: &str) -> Self {
        let (reader, mut writer) = UnixStream::pair().unwrap();
        writer.set_nonblocking(true).unwrap();
        while writer.write(&[0; 4096]).is_ok() {}
        writer.set_nonblocking(false).unwrap();
        let mut command = host.command(NETDOC, &format!("netem {arguments}"));
        command.stdout(OwnedFd::from(writer)).process_group(0);
        Self { child: command.spawn().unwrap(), _reader: reader }
    }

    fn await_write(self) -> Self {
        let writing = format!("{} 0x1 ", nix::libc::SYS_write);
        let call = format!("/proc/{}/syscall", self.child.id());
        wait_until("its report", || fs::read_to_string(&call).unwrap().starts_with(&writing));
        self
    }

    /// The signal goes to the whole process group, as that of Ctrl-C or of `timeout` does.
    fn kill(mut self, signal: Signal) {
        killpg(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
        assert_eq!(self.child.wait().unwrap().signal(), Some(signal as i32));
        let is_undoing = |process: fs::DirEntry| {
            let stat = fs::read_to_string(process.path().join("stat")).unwrap_or_default();
            stat.contains("(netdoc-undo) ") && !stat.contains(") Z ")
        };
        wait_until("the undo", || !fs::read_dir("/proc").unwrap().flatten().any(is_undoing));
    }
}

fn in_force(host: &Host) -> Value {
    let shown = host.json("netem show");
    let brief = |one: &Value| json!([one["delay_ms"], one["ports"], one["expires_at"].is_string()]);
    shown["impairments"].as_array().unwrap().iter().map(brief).collect()
}

pub(crate) fn a_killed_command_changes_nothing(lab: &Lab, engine: &str) {
    let host = &lab.client;
    let add = format!("add --engine {engine} --delay 1ms");
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let blocked = Blocked::start(host, &add).await_write();
        assert_eq!(in_force(host), json!([[1.0, null, false]]));
        blocked.kill(signal);
        assert_eq!(in_force(host), json!([]), "{signal}");
    }

    // What someone else has made of the impairment since then stays.
    let blocked = Blocked::start(host, &add).await_write();
    host.json("netem change --delay 2ms --for 1h");
    blocked.kill(Signal::SIGKILL);
    let kept = json!([[2.0, null, true]]);
    assert_eq!(in_force(host), kept);

    Blocked::start(host, "change --delay 3ms --for 0").await_write().kill(Signal::SIGKILL);
    assert_eq!(in_force(host), kept);

    // This change removes the impairment and adds it again. It is killed at its end, and earlier.
    let (began, change) = (Instant::now(), "change --port 22 --direction both");
    let blocked = Blocked::start(host, change).await_write();
    let took = began.elapsed();
    blocked.kill(Signal::SIGKILL);
    assert_eq!(in_force(host), kept);
    for share in [0.4, 0.7] {
        let blocked = Blocked::start(host, change);
        std::thread::sleep(took.mul_f64(share));
        blocked.kill(Signal::SIGKILL);
        assert_eq!(in_force(host), kept, "{share}");
    }
}

#[test]
fn in_the_userspace_engine() {
    lab(|lab| a_killed_command_changes_nothing(lab, "userspace"));
}
