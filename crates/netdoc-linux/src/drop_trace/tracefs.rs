//! Reads a file of tracefs, whether or not it is mounted, and leaves the mounts as they are.

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use crate::{Context, Errno, Error, Result, netns, procfs};

const MOUNTED_AT: &str = "/sys/kernel/tracing";
const NONE: Option<&str> = None;

pub(super) fn read(file: &str) -> Result<String> {
    // Avoid /sys/kernel/debug/tracing, since any access there mounts tracefs permanently.
    procfs::read(&format!("{MOUNTED_AT}/{file}"))
        .or_else(|_| netns::on_thread(|| read_privately(file)))
}

/// Only this thread sees the mount, which disappears when the thread ends.
fn read_privately(file: &str) -> Result<String> {
    // A container may have no /sys/kernel, but every system has /proc to mount over.
    let mounted = unshare(CloneFlags::CLONE_NEWNS)
        .and_then(|()| mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE))
        .and_then(|()| mount(Some("tracefs"), "/proc", Some("tracefs"), MsFlags::empty(), NONE));
    let explained = |errno, detail: &str| Error::new("trace drops", errno).because(detail);
    match mounted {
        Err(errno @ (Errno::EPERM | Errno::EACCES)) => Err(explained(
            errno,
            "tracefs cannot be read, and mounting it needs CAP_SYS_ADMIN on the host. Run netdoc \
             with sudo, outside any container",
        )),
        Err(Errno::ENODEV) => {
            Err(explained(Errno::ENODEV, "this kernel has no tracefs (CONFIG_FTRACE)"))
        }
        mounted => mounted.doing("mount tracefs in a private mount namespace"),
    }?;
    procfs::read(&format!("/proc/{file}")).map_err(|error| match error.errno {
        Errno::ENOENT => explained(
            Errno::ENOENT,
            "this kernel has no skb:kfree_skb tracepoint (CONFIG_EVENT_TRACING)",
        ),
        _ => error,
    })
}
