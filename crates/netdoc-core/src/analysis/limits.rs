//! What stands between a host and a number of connections.

use schemars::JsonSchema;
use serde::Serialize;

use crate::Known;
use crate::analysis::ports::{Pool, USUAL_LOWEST_PORT};
use crate::evidence::snapshot::Snapshot;
use crate::util::text::shell_word;
use crate::util::units::show;

/// A socket with its file, inode and epoll entry, and one page of data.
const KERNEL_BYTES_EACH: u64 = 8 << 10;
const TCP_MEM: &str = "net.ipv4.tcp_mem";
const PORT_RANGE: &str = "net.ipv4.ip_local_port_range";

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Limit {
    /// The sysctl's key, where there is one.
    pub name: &'static str,
    pub current: Option<u64>,
    pub needed: Option<u64>,
    pub ok: Option<bool>,
    pub scope: &'static str,
    /// How many more connections it lets in. Null for one that only slows them, or binds only clients.
    pub allows: Option<u64>,
    pub why: &'static str,
    /// Why `current` is unknown.
    pub unknown: Option<String>,
}

impl Limit {
    /// A value in this limit's unit.
    pub fn show(&self, value: u64) -> String {
        match value {
            _ if self.name.ends_with("memory") => show::bytes(value),
            1_000_000_000_000.. => "unlimited".into(),
            _ => show::count(value),
        }
    }
}

/// Those that fall short first, and of them the first to be hit.
pub fn of(host: &Snapshot, connections: Option<u64>, is_client: bool) -> Vec<Limit> {
    let limit = |name, scope, current: Known<u64>, needed: Option<u64>, why| Limit {
        name,
        ok: current.as_ref().ok().zip(needed).map(|(current, needed)| *current >= needed),
        current: current.as_ref().ok().copied(),
        unknown: current.err().map(|missing| missing.to_string()),
        needed,
        scope,
        allows: None,
        why,
    };
    let counted = |name, scope, current: Known<u64>, (used, each): (u64, u64), why| {
        let needed = connections.map(|count| count.saturating_mul(each).saturating_add(used));
        Limit {
            allows: current.as_ref().ok().map(|most| most.saturating_sub(used) / each),
            ..limit(name, scope, current, needed, why)
        }
    };
    let setting = |name, scope, used, why| counted(name, scope, host.sysctl(name), (used, 1), why);
    let (field, level) =
        (|key| host.sysctl_field(key, 0).unwrap_or(0), |name| host.level(name).unwrap_or(0));
    let burst = |key, why| {
        limit(
            key,
            "namespace",
            host.sysctl(key),
            connections.map(|count| (count / 100).clamp(count.min(128), 65_535)),
            why,
        )
    };
    let ports = counted(
        PORT_RANGE,
        "namespace",
        Pool::of(host).map(|pool| pool.budget().ports().into()),
        (0, 1),
        "a client needs a port for each connection from one address to one destination",
    );
    let mut limits = vec![
        counted(
            "nofile",
            "process",
            host.level("Files.limit"),
            (level("Files.open"), 1),
            "each connection is an open file",
        ),
        setting("fs.nr_open", "process", level("Files.open"), "it caps nofile"),
        setting(
            "fs.file-max",
            "host",
            field("fs.file-nr"),
            "all open files together; root may pass it",
        ),
        setting("fs.epoll.max_user_watches", "user", 0, "each connection is an entry in epoll"),
        setting(
            "net.netfilter.nf_conntrack_max",
            "host",
            field("net.netfilter.nf_conntrack_count"),
            "each is tracked, if a firewall or NAT rule asks for that",
        ),
        counted(
            TCP_MEM,
            "host",
            host.sysctl_field(TCP_MEM, 2),
            (host.tcp_memory_pages().unwrap_or(0), 1),
            "pages, at one of data for each connection",
        ),
        counted(
            "memory",
            "host",
            host.level("Memory.available"),
            (0, KERNEL_BYTES_EACH),
            "free bytes, at 8 KiB in the kernel for each; the program's own come on top",
        ),
        if is_client { ports } else { Limit { allows: None, needed: None, ok: None, ..ports } },
        burst("net.core.somaxconn", "room for 1% of them to wait for accept at once"),
        burst(
            "net.ipv4.tcp_max_syn_backlog",
            "the same for handshakes; it matters only with SYN cookies off",
        ),
    ];
    if let Ok(room) = host.level("Cgroup.available") {
        limits.push(counted(
            "cgroup memory",
            "cgroup",
            Ok(room),
            (0, KERNEL_BYTES_EACH),
            "bytes left under its limit, to which sockets are charged too",
        ));
    }
    limits.sort_by_key(|limit| (limit.ok != Some(false), limit.allows.is_none(), limit.allows));
    limits
}

/// Lines for `sysctl -p` that raise what falls short, with a quarter to spare, and never lower anything.
pub fn sysctl_lines(host: &Snapshot, limits: &[Limit]) -> Vec<String> {
    /// The kernel refuses more for `fs.nr_open`, and it fits the others.
    const LARGEST: u64 = (1 << 30) - 64;
    let line = |limit: &Limit| {
        let (name, needed) = (limit.name, limit.needed.filter(|_| limit.ok == Some(false))?);
        let (wanted, now) = ((needed + needed / 4).min(LARGEST).max(limit.current?), |index| {
            host.sysctl_field(name, index).unwrap_or(0)
        });
        Some(match name {
            TCP_MEM => format!(
                "{name} = {} {} {wanted}",
                now(0).max(wanted / 2),
                now(1).max(wanted / 4 * 3)
            ),
            PORT_RANGE => port_range_lines(host),
            "nofile" => format!(
                "# Start the process after `ulimit -n {wanted}`, or give its systemd unit LimitNOFILE={wanted}."
            ),
            _ if !name.contains('.') => {
                format!(
                    "# Give it more memory, or fewer connections: {name} needs {}.",
                    show::bytes(needed)
                )
            }
            _ if limit.allows.is_none() => format!("{name} = {needed}"),
            _ => format!("{name} = {wanted}"),
        })
    };
    limits.iter().filter_map(line).collect()
}

/// The lines of [`sysctl_lines`] for one limit, as a fix.
pub(crate) fn advice(host: &Snapshot, limit: &Limit) -> String {
    let text = sysctl_lines(host, std::slice::from_ref(limit)).concat();
    let settings = text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_once(" = "));
    let settings: Vec<String> =
        settings.map(|(key, value)| format!("{key}={}", shell_word(value))).collect();
    let command = (!settings.is_empty()).then(|| format!("`sysctl -w {}`.", settings.join(" ")));
    let comments = text.lines().filter_map(|line| line.strip_prefix("# ")).map(str::to_owned);
    command
        .into_iter()
        .chain(comments)
        .collect::<Vec<_>>()
        .join(" ")
        .trim_end_matches('.')
        .to_owned()
}

fn port_range_lines(host: &Snapshot) -> String {
    let mut lines = vec![
        "# Past about 55,000 toward one destination, a client needs more source addresses."
            .to_owned(),
    ];
    if let Some(wider) =
        Pool::of(host).ok().and_then(|pool| pool.kept.widen(pool.range, USUAL_LOWEST_PORT))
    {
        lines.push(format!("# {}.", wider.risk));
        lines.extend(wider.settings.iter().map(|(key, value)| format!("{key} = {value}")));
    }
    lines.join("\n")
}
