//! Why a process does not run.

use std::fs;
use std::path::{Path, PathBuf};

use netdoc_core::evidence::stalls::{Activity, CpuQuota, Hindrance};

use crate::procfs;

const CGROUPS: &str = "/sys/fs/cgroup";
const MOST_THREADS: usize = 256;
/// With one look, a quota explains a wait only if it has held the cgroup back this often.
const OFTEN_THROTTLED: f64 = 0.25;

/// `earlier` is an earlier look at the same process. None if the process is gone or hidden.
pub(crate) fn activity(pid: u32, earlier: Option<&Activity>) -> Option<Activity> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten().take(MOST_THREADS);
    let state = |thread: fs::DirEntry| {
        // The name in brackets may hold any character.
        let stat = procfs::read(thread.path().join("stat").to_str()?).ok()?;
        stat.rsplit_once(") ")?.1.chars().next()
    };
    let states: String = threads.filter_map(state).collect();
    let cgroups = procfs::read(&format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let quota = (folders(&cgroups, "cpu").iter().flat_map(|folder| folder.ancestors()))
        .filter_map(quota_of)
        .max_by_key(|quota| quota.throttled_periods);
    let is_throttled = quota.as_ref().is_some_and(|now| {
        let before = earlier.and_then(|earlier| earlier.quota.as_ref());
        before.is_some_and(|before| before.throttled_periods < now.throttled_periods)
            || now.throttled_periods as f64 > OFTEN_THROTTLED * now.periods as f64
    });
    let is_runnable = states.contains('R');
    let hindrance = [
        (folders(&cgroups, "freezer").iter().any(|folder| is_frozen(folder)), Hindrance::Frozen),
        (states.contains('T'), Hindrance::Stopped),
        (states.contains('t'), Hindrance::Traced),
        (is_throttled && is_runnable, Hindrance::Throttled),
        // In a busy process, another thread may be writing to a disk at any moment.
        (states.starts_with('D') || states.contains('D') && !is_runnable, Hindrance::DiskWait),
    ];
    let hindrance = hindrance.into_iter().find_map(|(holds, hindrance)| holds.then_some(hindrance));
    (!states.is_empty()).then_some(Activity { hindrance, is_runnable, quota })
}

/// The process's folders for a controller, in both versions of cgroups.
fn folders(cgroups: &str, controller: &str) -> Vec<PathBuf> {
    let folder = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let mount = match controllers {
            "" => CGROUPS.into(),
            _ if controllers.split(',').any(|it| it == controller) => {
                Path::new(CGROUPS).join(controller)
            }
            _ => return None,
        };
        // A cgroup outside netdoc's cgroup namespace has a path that starts with `..`.
        (!path.starts_with("/..")).then(|| mount.join(path.trim_start_matches('/')))
    };
    cgroups.lines().filter_map(folder).collect()
}

fn read(folder: &Path, name: &str) -> Option<String> {
    fs::read_to_string(folder.join(name)).ok()
}

fn value_of(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}

fn is_frozen(folder: &Path) -> bool {
    read(folder, "cgroup.events").is_some_and(|events| value_of(&events, "frozen ") == Some(1))
        || read(folder, "freezer.state").is_some_and(|state| state.trim() == "FROZEN")
}

/// None without a quota, which the files show as `max` or as -1.
fn quota_of(folder: &Path) -> Option<CpuQuota> {
    let limit = read(folder, "cpu.max").or_else(|| {
        Some(read(folder, "cpu.cfs_quota_us")? + &read(folder, "cpu.cfs_period_us")?)
    })?;
    let mut numbers = limit.split_whitespace().map(|word| word.parse::<u32>().ok());
    let cpus = f64::from(numbers.next()??) / f64::from(numbers.next()??.max(1));
    let statistics = read(folder, "cpu.stat")?;
    Some(CpuQuota {
        cgroup: folder.to_string_lossy().into_owned(),
        cpus,
        periods: value_of(&statistics, "nr_periods ")?,
        throttled_periods: value_of(&statistics, "nr_throttled ")?,
    })
}
