//! Finds the other network namespaces, by their names in `ip netns`, their processes and their mounts.

use std::collections::{HashMap, HashSet};
use std::os::fd::AsFd;

use netdoc_core::evidence::containers::Identity;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::candidates::{Candidate, Candidates, other_candidates};
use super::{Located, owner};
use crate::link_stack::{self, StackedLink};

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
