//! Finds the other network namespaces, by their names in `ip netns`, their processes and their mounts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use netdoc_core::evidence::containers::Identity;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::statfs::{NSFS_MAGIC, PROC_SUPER_MAGIC, statfs};

use super::{Located, NAMED, Namespace, owner};
use crate::link_stack::{self, StackedLink};
use crate::procfs;

pub struct Found {
    pub identity: Identity,
    pub namespace: Located,
    /// For each of its veths whose peer is in the caller's namespace: the veth's index, and that
    /// peer.
    pub veths: Vec<(u32, StackedLink)>,
}

/// The result of a search for the other namespaces.
#[derive(Default)]
pub struct Others {
    pub found: Vec<Found>,
    /// The processes whose namespace the kernel refused to show.
    pub(super) forbidden_pids: Vec<u32>,
    /// The veths whose peer is in a namespace that was not found.
    pub(super) veths_to_unknown: Vec<StackedLink>,
}

#[derive(Default)]
struct Candidate {
    name: Option<String>,
    /// Lowest first.
    pids: Vec<u32>,
    /// Docker keeps the namespaces of its overlay networks by a mount alone.
    mount: Option<PathBuf>,
}

#[derive(Default)]
struct Candidates {
    by_inode: BTreeMap<u64, Candidate>,
    forbidden_pids: Vec<u32>,
}

impl Candidate {
    fn references(&self) -> Vec<Namespace> {
        let of_processes = self.pids.iter().copied().map(Namespace::OfProcess);
        let named = self.name.clone().map(Namespace::Named);
        named
            .into_iter()
            .chain(of_processes)
            .chain(self.mount.clone().map(Namespace::File))
            .collect()
    }
}

/// False in gVisor, where two files of one namespace have different inodes.
pub(super) fn inodes_identify_namespaces() -> bool {
    let inode = |path: &str| Some(fs::metadata(path).ok()?.ino());
    let of_main_thread = format!("/proc/self/task/{}/ns/net", std::process::id());
    inode(&of_main_thread).is_none_or(|same| Some(same) == inode("/proc/self/ns/net"))
}

fn inode_of(namespace: &Namespace) -> io::Result<u64> {
    Ok(fs::metadata(namespace.path())?.ino())
}

/// The inode and the mount point, if this line of mountinfo is about a network namespace.
fn mounted_namespace(line: &str) -> Option<(u64, PathBuf)> {
    let mut fields = line.split(' ').skip(3);
    let inode = fields.next()?.strip_prefix("net:[")?.strip_suffix(']')?.parse().ok()?;
    let path = PathBuf::from(fields.next()?);
    (inode_of(&Namespace::File(path.clone())).ok()? == inode).then_some((inode, path))
}

/// The namespaces that anything but this process refers to.
fn candidates() -> Candidates {
    let mut all = Candidates::default();
    if !inodes_identify_namespaces() {
        return all;
    }
    let names = |folder| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
    };
    for name in names(NAMED[0]) {
        let namespace = Namespace::Named(name.clone());
        // A crash can leave the file behind without its namespace. Before Linux 3.19, namespaces
        // belong to procfs.
        if statfs(&namespace.path())
            .is_ok_and(|found| [NSFS_MAGIC, PROC_SUPER_MAGIC].contains(&found.filesystem_type()))
            && let Ok(inode) = inode_of(&namespace)
        {
            all.by_inode.entry(inode).or_default().name = Some(name);
        }
    }
    for pid in
        names("/proc").filter_map(|name| name.parse().ok()).filter(|pid| *pid != std::process::id())
    {
        match inode_of(&Namespace::OfProcess(pid)) {
            Ok(inode) => all.by_inode.entry(inode).or_default().pids.push(pid),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                all.forbidden_pids.push(pid)
            }
            // The process has ended.
            Err(_) => {}
        }
    }
    let mounts = procfs::read("/proc/self/mountinfo").unwrap_or_default();
    for (inode, path) in mounts.lines().filter_map(mounted_namespace) {
        all.by_inode.entry(inode).or_default().mount = Some(path);
    }
    all
}

fn other_candidates() -> Candidates {
    let mut all = candidates();
    procfs::namespace_inode().map(|own| all.by_inode.remove(&own));
    all
}

pub(super) fn references_to(inode: u64) -> Vec<Namespace> {
    candidates().by_inode.get(&inode).map(Candidate::references).unwrap_or_default()
}

/// An unprivileged user sees only the namespaces that have a name or one of that user's processes.
pub fn count_others() -> usize {
    other_candidates().by_inode.len()
}

/// All namespaces except the calling thread's. With `only_linked`, only those that a veth connects
/// to it. A namespace that disappears during the search is left out.
pub fn others(only_linked: bool) -> Others {
    let mut veths = HashMap::<u32, Vec<(u32, StackedLink)>>::new();
    for link in link_stack::links().unwrap_or_default() {
        // The id is -1 while the kernel removes the peer's namespace.
        if let Some((namespace_id, index)) = link.peer.filter(|(id, _)| id.cast_signed() >= 0) {
            veths.entry(namespace_id).or_default().push((index, link));
        }
    }
    if only_linked && veths.is_empty() {
        return Others::default();
    }
    // Each namespace takes a few descriptors while it is sampled.
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
        .ok();
    let mut taken = HashSet::new();
    let describe = |(inode, candidate): (u64, Candidate)| {
        let namespace = Located::new(inode, candidate.references());
        let reference = namespace.reference()?;
        let veths = (namespace.open().ok().flatten())
            .and_then(|open| link_stack::namespace_id(open.as_fd()))
            .and_then(|id| veths.remove(&id))
            .unwrap_or_default();
        if only_linked && veths.is_empty() {
            return None;
        }
        let Candidate { name, pids, mount } = candidate;
        let owner = owner::of(&pids);
        let name = name
            .or(owner.as_ref().map(|owner| owner.name.clone()))
            .or_else(|| Some(mount?.file_name()?.to_string_lossy().into_owned()))
            .unwrap_or(inode.to_string());
        let identity = Identity {
            name: if taken.insert(name.clone()) { name } else { format!("{name}-{inode}") },
            inode,
            path: reference.file(),
            owner,
            pid: pids.first().copied(),
            host_interfaces: veths.iter().map(|(_, link)| link.name.clone()).collect(),
        };
        Some(Found { identity, namespace, veths })
    };
    let Candidates { by_inode, forbidden_pids } = other_candidates();
    let mut found: Vec<Found> = by_inode.into_iter().filter_map(describe).collect();
    found.sort_by(|a, b| a.identity.name.cmp(&b.identity.name));
    let veths_to_unknown = veths.into_values().flatten().map(|(_, link)| link).collect();
    Others { found, forbidden_pids, veths_to_unknown }
}
