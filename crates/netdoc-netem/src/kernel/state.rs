//! What the kernel does not remember of an impairment: its aim, jitter distribution and lease.
//!
//! A record only describes. One without a qdisc means nothing, and a qdisc without one can still be removed.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::{env, io};

use netdoc_core::store::netem_state::State;
use netdoc_linux::{procfs, sockopts};

use crate::error::Obstacle;
use crate::spec::Spec;
use crate::{Error, Id, Result, control};

const WRITABLE_BY_OTHERS: u32 = 0o022;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Record {
    pub(super) link_index: u32,
    /// False while the steps are being applied, and permanently if netdoc was killed during them.
    pub(super) complete: bool,
    pub(super) spec: Spec,
}

/// Identifies this boot and this namespace. The inode alone is not enough, since inodes are reused.
fn namespace_key() -> String {
    let boot: String =
        procfs::sysctl("kernel.random.boot_id").unwrap_or_default().chars().take(8).collect();
    let inode = procfs::namespace_inode().unwrap_or(0);
    let cookie =
        UnixDatagram::unbound().and_then(|socket| sockopts::namespace_cookie(&socket)).unwrap_or(0);
    format!("{boot}-{inode}-{cookie}")
}

/// The directories after /run/netdoc are for a user who is root only inside a user namespace.
fn directories() -> impl Iterator<Item = PathBuf> {
    let own = env::var_os("XDG_RUNTIME_DIR").map(|directory| Path::new(&directory).join("netdoc"));
    let temporary = format!("/tmp/netdoc-{}", nix::unistd::geteuid()).into();
    [Some("/run/netdoc".into()), own.filter(|path| path.is_absolute()), Some(temporary)]
        .into_iter()
        .flatten()
}

fn is_trusted(path: &Path) -> bool {
    let is_safe = |found: fs::Metadata| {
        !found.is_symlink()
            && control::trusted(found.uid())
            && found.mode() & WRITABLE_BY_OTHERS == 0
    };
    fs::symlink_metadata(path).is_ok_and(is_safe)
}

fn file_name(id: Id) -> String {
    format!("netem-{}-{id}.json", namespace_key())
}

fn files(id: Id) -> impl Iterator<Item = PathBuf> {
    directories()
        .filter(|directory| is_trusted(directory))
        .map(move |directory| directory.join(file_name(id)))
}

impl Record {
    pub(super) fn new(link_index: u32, spec: &Spec, complete: bool) -> Self {
        Self { link_index, complete, spec: spec.clone() }
    }

    pub(super) fn load(id: Id) -> Option<Self> {
        let State { link_index, complete, spec, .. } = files(id)
            .filter(|file| is_trusted(file))
            .find_map(|file| State::open(&fs::read(file).ok()?))?;
        Some(Self { link_index, complete, spec: spec.into() })
    }

    pub(super) fn save(&self, id: Id) -> Result<()> {
        let state = State::new(self.link_index, self.complete, self.spec.clone().into());
        let save_in = |directory: PathBuf| -> io::Result<()> {
            if DirBuilder::new().mode(0o700).create(&directory).is_ok() {
                fs::set_permissions(&directory, Permissions::from_mode(0o755))?;
            }
            if !is_trusted(&directory) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            let file = directory.join(file_name(id));
            let draft = file.with_extension("new");
            let writer = fs::File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&draft)?;
            // Readable whatever the umask, since `show` needs no root.
            let written = writer
                .set_permissions(Permissions::from_mode(0o644))
                .and_then(|()| Ok(serde_json::to_writer(&writer, &state)?));
            written
                .and_then(|()| fs::rename(&draft, file))
                .inspect_err(|_| drop(fs::remove_file(&draft)))
        };
        directories()
            .find_map(|directory| save_in(directory).ok())
            .ok_or(Error::KernelEngine(Obstacle::NoStateDirectory))
    }

    pub(super) fn forget(id: Id) {
        files(id).for_each(|file| drop(fs::remove_file(file)));
    }
}
