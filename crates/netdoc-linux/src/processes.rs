//! Which process holds which socket.
//!
//! The kernel keeps no way back from a socket to its process, so every descriptor under /proc is
//! read once into a sorted table of eight bytes a socket.

use std::ffi::CStr;
use std::fs;
use std::num::NonZero;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use netdoc_core::evidence::host::Process;
use netdoc_core::evidence::socket::Owner;
use netdoc_core::parse::proc_files;
use nix::dir::Dir;
use nix::fcntl::{self, OFlag};
use nix::sys::stat::Mode;

use crate::{Context, Errno, Result, procfs};

/// More would compete with the workload that is being diagnosed.
const MOST_THREADS: usize = 4;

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
    found.doing(format!("look at process {pid}"))
}

#[derive(Debug, Default)]
pub struct Owners {
    /// (inode, pid), sorted.
    sockets: Vec<(u32, u32)>,
    /// Sorted by pid, each with its number of open files.
    processes: Vec<(Owner, u64)>,
    hidden: usize,
}

impl Owners {
    /// Looks at one process, and fails if it cannot be seen.
    pub fn scan_one(pid: u32) -> Result<Self> {
        require(pid)?;
        let action = format!("read the open files of process {pid}");
        let mut one = Self::default();
        one.add(pid);
        one.sockets.sort_unstable();
        if one.hidden > 0 { Err(Errno::EACCES).doing(action) } else { Ok(one) }
    }

    /// Looks at every process, since a namespace's sockets may belong to one outside it.
    pub fn scan() -> Result<Self> {
        require_proc()?;
        let entries = fs::read_dir("/proc").doing("list the processes in /proc")?;
        let pids: Vec<u32> =
            entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        let next = AtomicUsize::new(0);
        let scan_share = || {
            let mut share = Self::default();
            while let Some(&pid) = pids.get(next.fetch_add(1, Ordering::Relaxed)) {
                share.add(pid);
            }
            share
        };
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
        let mut all = thread::scope(|scope| {
            let helpers: Vec<_> = (1..threads)
                .filter_map(|_| thread::Builder::new().spawn_scoped(scope, scan_share).ok())
                .collect();
            let mut all = scan_share();
            for helper in helpers {
                let share = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                all.sockets.extend(share.sockets);
                all.processes.extend(share.processes);
                all.hidden += share.hidden;
            }
            all
        });
        // A process that is ending refuses even root.
        if all.hidden > 0 && may_read_all_processes() {
            all.hidden = 0;
        }
        all.sockets.sort_unstable();
        all.processes.sort_unstable();
        Ok(all)
    }

    /// A process that ends meanwhile is simply left out.
    fn add(&mut self, pid: u32) {
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let opened = Dir::open(format!("/proc/{pid}/fd").as_str(), flags, Mode::empty())
            .and_then(|listing| Ok((fcntl::openat(&listing, ".", flags, Mode::empty())?, listing)));
        let (directory, mut listing) = match opened {
            Ok(opened) => opened,
            Err(errno) => return self.hidden += usize::from(errno == Errno::EACCES),
        };
        let (before, mut open_files) = (self.sockets.len(), 0);
        let entries = listing.iter().map_while(std::result::Result::ok);
        for entry in entries.filter(|entry| !entry.file_name().to_bytes().starts_with(b".")) {
            open_files += 1;
            match socket_inode(&directory, entry.file_name()) {
                Ok(inode) => self.sockets.extend(inode.map(|inode| (inode, pid))),
                // Listing needs only the same user; reading the links needs the right to trace.
                Err(Errno::EACCES) => return self.hidden += 1,
                Err(_) => {}
            }
        }
        if self.sockets.len() > before
            && let Ok(name) = procfs::read(&format!("/proc/{pid}/comm"))
        {
            self.processes.push((
                Owner { pid, name: name.strip_suffix('\n').unwrap_or(&name).into() },
                open_files,
            ));
        }
    }

    fn process(&self, pid: u32) -> Option<&(Owner, u64)> {
        self.processes
            .binary_search_by_key(&pid, |(owner, _)| owner.pid)
            .ok()
            .map(|index| &self.processes[index])
    }

    /// Lowest pid first.
    pub fn holders(&self, inode: u32) -> impl Iterator<Item = &Owner> {
        let first = self.sockets.partition_point(|&(other, _)| other < inode);
        let holding = self.sockets[first..].iter().take_while(move |&&(found, _)| found == inode);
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

    /// How many processes kept their descriptors from us.
    pub fn hidden(&self) -> usize {
        self.hidden
    }
}

/// Reads the link, since `stat` would follow it and could hang on a dead network mount.
#[allow(unsafe_code, reason = "nix's readlinkat allocates twice, which shows at a million calls")]
fn socket_inode(directory: &impl AsRawFd, descriptor: &CStr) -> nix::Result<Option<u32>> {
    let mut target = [0_u8; 24];
    // SAFETY: the name ends in a NUL, and the kernel writes at most the length given.
    let length = unsafe {
        nix::libc::readlinkat(
            directory.as_raw_fd(),
            descriptor.as_ptr(),
            target.as_mut_ptr().cast(),
            target.len(),
        )
    };
    let target = &target[..Errno::result(length)?.cast_unsigned()];
    let digits = target.strip_prefix(b"socket:[").and_then(|rest| rest.strip_suffix(b"]"));
    Ok(digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()))
}
