//! Finds the other network namespaces, by their names in `ip netns` and through their processes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use netdoc_core::evidence::containers::Identity;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::statfs::{NSFS_MAGIC, PROC_SUPER_MAGIC, statfs};

use super::{NAMED, Namespace, OpenNamespace, owner};
use crate::link_stack::{self, StackedLink};
use crate::procfs;

pub struct Found {
    pub identity: Identity,
    pub namespace: OpenNamespace,
    /// For each of its veths whose peer is in the caller's namespace: the veth's index, and that
    /// peer.
    pub veths: Vec<(u32, StackedLink)>,
}

#[derive(Default)]
struct Candidate {
    name: Option<String>,
    /// Lowest first.
    pids: Vec<u32>,
}

/// False in gVisor, where two files of one namespace have different inodes.
fn inodes_identify_namespaces() -> bool {
    let inode = |path: &str| Some(fs::metadata(path).ok()?.ino());
    let of_main_thread = format!("/proc/self/task/{}/ns/net", std::process::id());
    inode(&of_main_thread).is_none_or(|same| Some(same) == inode("/proc/self/ns/net"))
}

/// The other namespaces, by inode. An unprivileged user sees only their own processes.
fn candidates() -> BTreeMap<u64, Candidate> {
    if !inodes_identify_namespaces() {
        return BTreeMap::new();
    }
    let names = |folder| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
    };
    let inode = |namespace: Namespace| Some(fs::metadata(namespace.path()).ok()?.ino());
    let mut found = BTreeMap::<u64, Candidate>::new();
    for name in names(NAMED[0]) {
        let namespace = Namespace::Named(name.clone());
        // A crash can leave the file behind without its namespace. Before Linux 3.19, namespaces
        // belong to procfs.
        if statfs(&namespace.path())
            .is_ok_and(|found| [NSFS_MAGIC, PROC_SUPER_MAGIC].contains(&found.filesystem_type()))
            && let Some(inode) = inode(namespace)
        {
            found.entry(inode).or_default().name = Some(name);
        }
    }
    for pid in
        names("/proc").filter_map(|name| name.parse().ok()).filter(|pid| *pid != std::process::id())
    {
        if let Some(inode) = inode(Namespace::OfProcess(pid)) {
            found.entry(inode).or_default().pids.push(pid);
        }
    }
    procfs::namespace_inode().map(|own| found.remove(&own));
    found
}

pub fn count_others() -> usize {
    candidates().len()
}

/// All namespaces except the calling thread's. With `only_linked`, only those that a veth connects
/// to it. A namespace that disappears during the search is left out.
pub fn others(only_linked: bool) -> Vec<Found> {
    let mut veths = HashMap::<u32, Vec<(u32, StackedLink)>>::new();
    for link in link_stack::links().unwrap_or_default() {
        if let Some((namespace_id, index)) = link.peer {
            veths.entry(namespace_id).or_default().push((index, link));
        }
    }
    if only_linked && veths.is_empty() {
        return Vec::new();
    }
    // Each namespace takes a few descriptors while it is sampled.
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
        .ok();
    let mut taken = HashSet::new();
    let open = |(inode, Candidate { name, pids }): (u64, Candidate)| {
        let references = name
            .iter()
            .map(|name| Namespace::Named(name.clone()))
            .chain(pids.iter().map(|pid| Namespace::OfProcess(*pid)));
        let (reference, file) = references.into_iter().find_map(|reference| {
            let file = File::open(reference.path())
                .ok()
                .filter(|file| file.metadata().is_ok_and(|now| now.ino() == inode))?;
            Some((reference, file))
        })?;
        let veths = link_stack::namespace_id(file.as_fd())
            .and_then(|id| veths.remove(&id))
            .unwrap_or_default();
        if only_linked && veths.is_empty() {
            return None;
        }
        let owner = owner::of(&pids);
        let name =
            name.or(owner.as_ref().map(|owner| owner.name.clone())).unwrap_or(inode.to_string());
        let identity = Identity {
            name: if taken.insert(name.clone()) { name } else { format!("{name}-{inode}") },
            inode,
            path: reference.file(),
            owner: owner.map(|owner| format!("{} {}", owner.kind, owner.name)),
            pid: pids.first().copied(),
            host_interfaces: veths.iter().map(|(_, link)| link.name.clone()).collect(),
        };
        Some(Found { identity, namespace: OpenNamespace(file), veths })
    };
    let mut found: Vec<Found> = candidates().into_iter().filter_map(open).collect();
    found.sort_by(|a, b| a.identity.name.cmp(&b.identity.name));
    found
}
