//! Names the container or pod that some processes belong to, without asking any runtime.

use std::fs::{self, File};

use netdoc_core::evidence::containers::NamespaceOwner;
use netdoc_core::parse::container::{Kind, docker_name, of_cgroups, of_mounts};
use nix::sched::{CloneFlags, setns};

use super::on_thread;
use crate::{Context, procfs};

const SHORT_ID_CHARS: usize = 12;

pub(super) fn of(pids: &[u32]) -> Option<NamespaceOwner> {
    let pid = *pids.first()?;
    let read = |file: &str| procfs::read(&format!("/proc/{pid}/{file}")).unwrap_or_default();
    let short = |id: &str| id.chars().take(SHORT_ID_CHARS).collect::<String>();
    let container = of_cgroups(&read("cgroup")).or_else(|| of_mounts(&read("mountinfo")));
    let (kind, name) = match (container, own_host_name(pid)) {
        (Some((Kind::Pod, id)), host_name) => ("pod", host_name.unwrap_or(short(&id))),
        (Some((Kind::Container, id)), host_name) => {
            let settings = procfs::read(&format!("/var/lib/docker/containers/{id}/config.v2.json"));
            (
                "container",
                settings
                    .ok()
                    .and_then(|text| docker_name(&text))
                    .or(host_name)
                    .unwrap_or(short(&id)),
            )
        }
        (Some((Kind::Machine, name)), _) | (None, Some(name)) => ("container", name),
        (None, None) => {
            ("process", Some(read("comm").trim_end().to_owned()).filter(|name| !name.is_empty())?)
        }
    };
    Some(NamespaceOwner { kind: kind.into(), name })
}

/// The process's host name. None if it is the same as ours.
fn own_host_name(pid: u32) -> Option<String> {
    let path = format!("/proc/{pid}/ns/uts");
    if fs::read_link(&path).ok()? == fs::read_link("/proc/self/ns/uts").ok()? {
        return None;
    }
    let file = File::open(path).ok()?;
    let name = on_thread(|| {
        setns(file, CloneFlags::CLONE_NEWUTS)
            .and_then(|()| nix::unistd::gethostname())
            .doing("read a host name")
    });
    let name = name.ok().filter(|name| nix::unistd::gethostname().as_ref() != Ok(name))?;
    Some(name.to_string_lossy().into_owned())
}
