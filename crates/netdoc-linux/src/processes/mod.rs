//! Which process holds which socket.
//!
//! The kernel cannot look up the process of a socket. So the descriptors under /proc are read into
//! a table that takes eight bytes per socket.

mod activity;
mod descriptors;
mod scan;

use std::collections::BTreeSet;
use std::fs;

use netdoc_core::evidence::host::Process;
use netdoc_core::evidence::socket::Owner;
use netdoc_core::parse::proc_files;

use crate::{Context, Errno, Result, procfs};
pub(crate) use activity::activity;
use scan::Wanted;

/// A search through a million sorted entries misses the CPU's cache at most steps. So they are
/// divided into this many buckets, by the low bits of the inode.
const BUCKETS: u32 = 1 << 16;

fn require_proc() -> Result<()> {
    let found = fs::symlink_metadata("/proc/self").map(drop).doing("list the processes");
    found.map_err(|error| error.because("/proc is not mounted"))
}

fn may_read_all_processes() -> bool {
    const CAP_SYS_PTRACE: u64 = 1 << 19;
    let status = procfs::read("/proc/self/status").unwrap_or_default();
    let effective = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    nix::unistd::geteuid().is_root() && effective.is_some_and(|set| set & CAP_SYS_PTRACE != 0)
}

/// Fails if there is no such process.
pub fn require(pid: u32) -> Result<()> {
    require_proc()?;
    let found = fs::metadata(format!("/proc/{pid}")).map(drop).map_err(|_| Errno::ESRCH);
    found.doing(format!("inspect process {pid}"))
}

#[derive(Debug)]
pub struct Owners {
    /// (inode, pid), sorted by bucket and then by both.
    sockets: Vec<(u32, u32)>,
    /// Where each bucket starts in `sockets`, and where the last one ends.
    bucket_starts: Vec<u32>,
    /// Sorted by pid, each with its number of open files.
    processes: Vec<(Owner, u64)>,
    hidden: usize,
    is_partial: bool,
}

impl Owners {
    /// Looks at one process, and fails if it cannot be seen.
    pub fn scan_one(pid: u32) -> Result<Self> {
        require(pid)?;
        let one = Self::of(&[pid], Wanted::All);
        let action = format!("read the open files of process {pid}");
        if one.hidden > 0 { Err(Errno::EACCES).doing(action) } else { Ok(one) }
    }

    /// Looks at every process, since a namespace's sockets may belong to one outside it.
    pub fn scan() -> Result<Self> {
        Self::of_every_process(Wanted::All)
    }

    /// Reads only the first sockets of each process. These nearly always include its listeners.
    pub(crate) fn scan_first_of_each() -> Result<Self> {
        Self::of_every_process(Wanted::FirstOfEach)
    }

    /// Stops when it has found a holder of each of these inodes.
    pub fn scan_for(inodes: &BTreeSet<u32>) -> Result<Self> {
        Self::of_every_process(Wanted::These(inodes))
    }

    fn of_every_process(wanted: Wanted<'_>) -> Result<Self> {
        require_proc()?;
        let entries = fs::read_dir("/proc").doing("list the processes in /proc")?;
        let pids: Vec<u32> =
            entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        let mut all = Self::of(&pids, wanted);
        // The descriptors of a process that is exiting are unreadable even for root.
        if all.hidden > 0 && may_read_all_processes() {
            all.hidden = 0;
        }
        Ok(all)
    }

    fn of(pids: &[u32], wanted: Wanted<'_>) -> Self {
        let scan::Found { mut sockets, mut processes, hidden, .. } = scan::run(pids, wanted);
        sockets.sort_unstable_by_key(|&(inode, pid)| (inode % BUCKETS, inode, pid));
        processes.sort_unstable();
        let mut bucket_starts = vec![0; BUCKETS as usize + 1];
        for (inode, _) in &sockets {
            bucket_starts[(inode % BUCKETS) as usize + 1] += 1;
        }
        for bucket in 1..bucket_starts.len() {
            bucket_starts[bucket] += bucket_starts[bucket - 1];
        }
        let is_partial = !matches!(wanted, Wanted::All);
        Self { sockets, bucket_starts, processes, hidden: hidden.len(), is_partial }
    }

    /// Whether the scan skipped some sockets, so that an unlisted socket may still have a visible
    /// owner.
    pub(crate) fn is_partial(&self) -> bool {
        self.is_partial
    }

    fn process(&self, pid: u32) -> Option<&(Owner, u64)> {
        self.processes
            .binary_search_by_key(&pid, |(owner, _)| owner.pid)
            .ok()
            .map(|index| &self.processes[index])
    }

    /// The processes that hold this socket, lowest pid first.
    pub fn holders(&self, inode: u32) -> impl Iterator<Item = &Owner> {
        let bucket = (inode % BUCKETS) as usize;
        let [start, end] = [bucket, bucket + 1].map(|bucket| self.bucket_starts[bucket] as usize);
        let holding = self.sockets[start..end].iter().filter(move |&&(found, _)| found == inode);
        holding.filter_map(|&(_, pid)| self.process(pid)).map(|(owner, _)| owner)
    }

    pub(crate) fn describe(&self, pid: u32) -> Option<Process> {
        let (owner, open_files) = self.process(pid)?.clone();
        let file_limits = procfs::read(&format!("/proc/{pid}/limits"))
            .ok()
            .and_then(|text| proc_files::file_limits(&text));
        let cgroups = procfs::read(&format!("/proc/{pid}/cgroup")).unwrap_or_default();
        let systemd_unit = proc_files::systemd_unit(&cgroups).map(Into::into);
        Some(Process { owner, open_files, file_limits, systemd_unit })
    }

    /// How many processes have descriptors that we may not read.
    pub fn hidden(&self) -> usize {
        self.hidden
    }
}
