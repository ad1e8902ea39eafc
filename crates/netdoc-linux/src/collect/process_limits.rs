//! How many files and how much memory a process has left.

use std::path::Path;

use netdoc_core::evidence::snapshot::Snapshot;
use netdoc_core::parse::proc_files;

use crate::{Result, processes, procfs};

/// The descriptors that a new process is assumed to need: standard streams, a listener, epoll and
/// so on.
const USUAL_FILES: u64 = 6;

/// With no pid, the limits are those that a program started from this shell would get.
pub fn with_process_limits(mut snapshot: Snapshot, pid: Option<u32>) -> Result<Snapshot> {
    pid.map(processes::require).transpose()?;
    let process = pid.map_or("/proc/self".into(), |pid| format!("/proc/{pid}"));
    // gVisor has no such file.
    let limit = procfs::read(&format!("{process}/limits"))
        .ok()
        .and_then(|text| proc_files::file_limits(&text))
        .map(|(soft, _)| soft);
    let open = pid
        .and_then(|_| std::fs::read_dir(format!("{process}/fd")).ok())
        .map_or(USUAL_FILES, |files| files.count() as u64);
    let memory = procfs::read("/proc/meminfo")
        .ok()
        .and_then(|text| text.lines().find_map(proc_files::available_memory));
    let cgroup = procfs::read(&format!("{process}/cgroup"))
        .ok()
        .and_then(|text| text.lines().filter_map(cgroup_available_bytes).min());
    let levels = [
        ("Files.limit", limit),
        ("Files.open", Some(open)),
        ("Memory.available", memory),
        ("Cgroup.available", cgroup),
    ];
    snapshot
        .levels
        .extend(levels.into_iter().filter_map(|(name, level)| Some((name.to_owned(), level?))));
    snapshot.levels.extend(procfs::net("sockstat", proc_files::sockstat).into_iter().flatten());
    Ok(snapshot)
}

/// The least available memory of a cgroup (v1 or v2) and its ancestors. Inactive page cache can be
/// reclaimed, so it does not count as used.
fn cgroup_available_bytes(line: &str) -> Option<u64> {
    const UNLIMITED: u64 = 1 << 60;
    let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
    let (mount, limit, used, cache) = match controllers {
        "" => ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file "),
        "memory" => (
            "/sys/fs/cgroup/memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_inactive_file ",
        ),
        _ => return None,
    };
    let available = |group: &Path| {
        let read = |file: &str| procfs::read(&format!("{mount}{}/{file}", group.display())).ok();
        let number = |file| read(file)?.trim().parse::<u64>().ok();
        let cache = read("memory.stat")
            .and_then(|stat| stat.lines().find_map(|line| line.strip_prefix(cache)?.parse().ok()));
        Some(
            number(limit)
                .filter(|&limit| limit < UNLIMITED)?
                .saturating_sub(number(used)?.saturating_sub(cache.unwrap_or(0))),
        )
    };
    Path::new(group).ancestors().filter_map(available).min()
}
