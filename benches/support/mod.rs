//! What the benchmarks share: measuring a command, and a private pair of hosts.
#![allow(dead_code, reason = "each benchmark uses a part")]

use std::env;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{UsageWho, getrusage};

pub(crate) const NETDOC: &str = env!("CARGO_BIN_EXE_netdoc");

/// The benchmark's own arguments. It does not return in a process that `time_and_peak_kib` started.
pub(crate) fn arguments() -> Vec<String> {
    let arguments: Vec<String> = env::args().skip(1).filter(|word| word != "--bench").collect();
    let [first, program, rest @ ..] = &arguments[..] else { return arguments };
    if first != "measure" {
        return arguments;
    }
    let start = Instant::now();
    assert!(Command::new(program).args(rest).stdout(Stdio::null()).status().unwrap().success());
    println!(
        "{} {}",
        start.elapsed().as_micros(),
        getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss()
    );
    std::process::exit(0)
}

/// Through a process of its own, since the kernel keeps one peak of memory for all of a parent's children.
pub(crate) fn time_and_peak_kib(command: &[&str]) -> (Duration, u64) {
    let output = stdout(Command::new(env::current_exe().unwrap()).arg("measure").args(command));
    let (micros, kib) = output.trim().split_once(' ').unwrap();
    (Duration::from_micros(micros.parse().unwrap()), kib.parse().unwrap())
}

/// The median time and the highest peak of each command. In turns, so that a drift of the machine touches all alike.
pub(crate) fn race(commands: &[Vec<&str>], rounds: usize) -> Vec<(Duration, u64)> {
    let mut runs = vec![Vec::new(); commands.len()];
    for _ in 0..rounds {
        runs.iter_mut()
            .zip(commands)
            .for_each(|(runs, command)| runs.push(time_and_peak_kib(command)));
    }
    let figures = |mut runs: Vec<(Duration, u64)>| {
        runs.sort_unstable();
        (runs[rounds / 2].0, runs.iter().map(|(_, kib)| *kib).max().unwrap())
    };
    runs.into_iter().map(figures).collect()
}

fn stdout(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stdout));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(
        words.next().map(|name| if name == "netdoc" { NETDOC } else { name }).unwrap(),
    );
    command.args(words);
    command
}

pub(crate) fn run(line: &str) -> String {
    stdout(&mut command(line))
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A field of `smaps_rollup`, summed over a process and its descendants.
pub(crate) fn memory_kib(pid: &str, field: &str) -> u64 {
    let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let own = rollup.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    let children = command(&format!("pgrep -P {pid}")).output().unwrap().stdout;
    let children = String::from_utf8(children).unwrap();
    own.unwrap().parse::<u64>().unwrap()
        + children.lines().map(|child| memory_kib(child, field)).sum::<u64>()
}

/// The round trips in the output of iputils' ping.
pub(crate) fn iputils_rtts_ms(output: &str) -> Vec<f64> {
    output
        .lines()
        .filter_map(|line| line.split_once("time=")?.1.split(' ').next()?.parse().ok())
        .collect()
}

/// Moves this process into a mount namespace with an empty /run.
pub(crate) fn own_run_folder() {
    let none = None::<&str>;
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).unwrap();
    mount(Some("tmpfs"), "/run", Some("tmpfs"), MsFlags::empty(), none).unwrap();
}

/// It ends when this is dropped.
pub(crate) struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// The host 10.0.0.2, at the far end of this process's `eth0`. It ends when this process does.
pub(crate) struct Peer(Child);

impl Peer {
    /// Moves this process into a new network namespace first.
    pub(crate) fn in_private_network() -> Self {
        unshare(CloneFlags::CLONE_NEWNET).expect("this benchmark needs root");
        let peer = Self(command("unshare --net cat").stdin(Stdio::piped()).spawn().unwrap());
        let namespace =
            |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
        while namespace(&peer.0.id().to_string()) == namespace("self") {
            std::thread::yield_now();
        }
        run(&format!("ip link add eth0 type veth peer name eth0 netns {}", peer.0.id()));
        for (enter, address) in [(String::new(), "10.0.0.1"), (peer.inside(""), "10.0.0.2")] {
            for step in
                ["link set lo up", &format!("addr add {address}/24 dev eth0"), "link set eth0 up"]
            {
                run(&format!("{enter} ip {step}"));
            }
        }
        run("ping -c 1 -w 5 10.0.0.2");
        peer
    }

    /// With one worker and this `server` block, which must listen on port 80. It needs [`own_run_folder`].
    pub(crate) fn nginx(&self, server: &str) -> Server {
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let folders = folders.map(|name| format!("{name}_temp_path /run;")).join(" ");
        let text = format!(
            "daemon off; master_process off; events {{ worker_connections 10000; }}
             http {{ access_log off; {folders} server {{ {server} }} }}"
        );
        std::fs::write("/run/nginx.conf", text).unwrap();
        let line = self.inside("nginx -e /run/nginx.log -c /run/nginx.conf");
        let nginx = Server(command(&line).spawn().unwrap());
        while std::net::TcpStream::connect("10.0.0.2:80").is_err() {
            std::thread::sleep(Duration::from_millis(20));
        }
        nginx
    }

    pub(crate) fn inside(&self, line: &str) -> String {
        format!("nsenter --net --target {} {line}", self.0.id())
    }
}
