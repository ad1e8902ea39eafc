//! A folder of evidence: an unpacked sosreport, a copy of /proc, or a few saved outputs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use netdoc_core::evidence::capture::Capture;
use netdoc_core::parse::paste::Paste;
use netdoc_linux::collect::SYSCTLS;

use super::file::{self, LARGEST_TEXT_BYTES};
use super::text;
use crate::failure::Unreadable;

const PROC_NET: [&str; 12] = [
    "snmp",
    "snmp6",
    "netstat",
    "softnet_stat",
    "stat/nf_conntrack",
    "sockstat",
    "sockstat6",
    "dev",
    "tcp",
    "tcp6",
    "udp",
    "udp6",
];
/// The host's own; those of other namespaces begin with `ip_netns` or lie deeper.
const SOS_COMMANDS: [&str; 7] = [
    "netstat_-s",
    "netstat_-W_-neopa",
    "netstat_-neopa",
    "nstat_",
    "ss_",
    "ethtool_-S_",
    "sysctl_-a",
];
const MOST_FILES: usize = 500;
const LARGEST_SETTING_BYTES: u64 = 1 << 16;

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .take(MOST_FILES * 20)
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn read(given: &Path) -> anyhow::Result<Capture> {
    // An archive unpacks into one folder.
    let root = match &entries(given)[..] {
        [only]
            if only.is_dir()
                && !only.is_symlink()
                && !["proc", "net", "sos_commands"].contains(&name_of(only).as_str()) =>
        {
            only.clone()
        }
        _ => given.to_owned(),
    };
    // A link in a bundle may point at this machine's own /proc.
    let real_root = fs::canonicalize(&root)?;
    let is_inside = |path: &PathBuf| {
        fs::canonicalize(path).is_ok_and(|real| real.starts_with(&real_root) && real.is_file())
    };
    let proc = if root.join("proc").is_dir() { root.join("proc") } else { root.clone() };
    let commands = ["networking", "kernel"]
        .into_iter()
        .flat_map(|area| entries(&root.join("sos_commands").join(area)));
    let commands =
        commands.filter(|path| SOS_COMMANDS.iter().any(|start| name_of(path).starts_with(start)));
    let mut files: Vec<PathBuf> = PROC_NET
        .iter()
        .map(|file| proc.join("net").join(file))
        .chain(commands)
        .filter(is_inside)
        .collect();
    if files.is_empty() || !(root.join("sos_commands").is_dir() || proc.join("sys").is_dir()) {
        files.extend(
            entries(&root).into_iter().filter(is_inside).filter(|path| name_of(path) != "uptime"),
        );
    }
    let of_cpus = ["stat", "softirqs", "interrupts"].map(|file| proc.join(file));
    files.extend(
        of_cpus
            .into_iter()
            .filter(|path| is_inside(path) && !files.contains(path))
            .collect::<Vec<_>>(),
    );
    if files.len() > MOST_FILES {
        return Err(Unreadable::new(
            given,
            format!("it has more than the limit of {MOST_FILES} files"),
        )
        .into());
    }
    if let [only] = &files[..]
        && only.parent() == Some(&root)
    {
        return file::read(only);
    }

    let (mut paste, mut notes) = (Paste::default(), Vec::new());
    for file in &files {
        paste.begin(&name_of(file).replacen('_', " ", 2));
        let fed = text::each_line(file, LARGEST_TEXT_BYTES, |line| {
            paste.feed(line);
            Ok(())
        });
        notes.extend(fed.err().map(|error| format!("Left out: {error}.")));
    }
    let small =
        |path: PathBuf| text::read_text(&Some(path).filter(is_inside)?, LARGEST_SETTING_BYTES).ok();
    for (key, value) in SYSCTLS
        .iter()
        .filter_map(|key| Some((key, small(proc.join("sys").join(key.replace('.', "/")))?)))
    {
        paste.feed(&format!("{key} = {}", value.lines().next().unwrap_or_default()));
    }
    small(proc.join("meminfo"))
        .iter()
        .flat_map(|text| text.lines())
        .filter(|line| line.starts_with("MemAvailable"))
        .for_each(|line| paste.feed(line));
    let uptime =
        small(proc.join("uptime")).and_then(|text| text.split(' ').next()?.parse::<f64>().ok());
    if let Some(uptime) = uptime
        .filter(|seconds| *seconds < 1e10)
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
    {
        paste.set_uptime(uptime);
    }
    let mut capture =
        paste.finish().map_err(|missing| Unreadable::new(given, missing.to_string()))?;
    capture.notes.append(&mut notes);
    Ok(capture)
}
