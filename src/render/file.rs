//! `-o FILE`: a reader sees the old file or the whole new one, never a part.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use netdoc_linux::{Context, signals};
use xattr::FileExt;

use super::remark;

const OWNER_ONLY: u32 = 0o600;

/// None for a device or a pipe, which is written to and must not be replaced.
pub(crate) struct Draft(Option<Replacement>);

struct Replacement {
    target: PathBuf,
    /// It has no name, so that Ctrl-C leaves nothing behind.
    content: File,
    /// The file that had the name at the start. One that gets the name later may be a stranger's.
    old: Option<File>,
    new_file_mode: u32,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

fn identity(found: &fs::Metadata) -> (u64, u64) {
    (found.dev(), found.ino())
}

fn is_same_file(path: &Path, stream: BorrowedFd<'_>) -> bool {
    let open = stream.try_clone_to_owned().and_then(|stream| File::from(stream).metadata());
    open.is_ok_and(|open| fs::metadata(path).is_ok_and(|named| identity(&named) == identity(&open)))
}

/// Whether the path is stdout under any name. Replacing that file would lose what the shell wrote to it.
pub(crate) fn is_stdout(path: &Path) -> bool {
    path == "-" || is_same_file(path, io::stdout().as_fd())
}

/// Whether it leads to a file that some process holds open, as `/dev/fd/3` does.
fn names_a_descriptor(path: &Path) -> bool {
    const MOST_LINKS: usize = 40;
    let next = |link: &PathBuf| Some(folder_of(link).join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), next).take(MOST_LINKS).any(|link| {
        fs::canonicalize(folder_of(&link))
            .is_ok_and(|folder| folder.starts_with("/proc") && folder.ends_with("fd"))
    })
}

/// Opens an existing file as the shell's `>>` does, so that the kernel refuses what it protects:
/// another user's link in a sticky folder, and, only with `O_CREAT`, that user's file or pipe.
fn open_existing(path: &Path) -> io::Result<Option<File>> {
    match fs::metadata(path) {
        Ok(_) => File::options().append(true).create(true).mode(OWNER_ONLY).open(path).map(Some),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// The path without links. `canonicalize` reads links that the kernel would not follow, so the
/// result must be the file that the kernel has opened.
fn real_path(path: &Path, opened: &File) -> io::Result<PathBuf> {
    let real = fs::canonicalize(path)?;
    if identity(&fs::symlink_metadata(&real)?) == identity(&opened.metadata()?) {
        Ok(real)
    } else {
        Err(io::ErrorKind::ResourceBusy.into())
    }
}

/// Gives the new file all that decides who may read the old one.
fn copy_access(old: &File, new: &File, path: &Path) -> io::Result<()> {
    let replaced = old.metadata()?;
    let group = fchown(new, None, Some(replaced.gid()));
    if let Err(error) = group.and(fchown(new, Some(replaced.uid()), None)) {
        remark(&format!(
            "note: {} does not keep its owner and group: {}",
            path.display(),
            error.kind()
        ));
    }
    new.set_permissions(replaced.permissions())?;
    for name in ["system.posix_acl_access", "security.selinux"] {
        if let Ok(Some(value)) = old.get_xattr(name) {
            new.set_xattr(name, &value).ok();
        }
    }
    Ok(())
}

impl Draft {
    pub(crate) fn begin(
        path: &Path,
        new_file_mode: u32,
    ) -> netdoc_linux::Result<(Self, Box<dyn Write>)> {
        let begin = || -> io::Result<(Self, Box<dyn Write>)> {
            let is_special =
                names_a_descriptor(path) || fs::metadata(path).is_ok_and(|found| !found.is_file());
            if is_special && is_same_file(path, io::stderr().as_fd()) {
                return Ok((Self(None), Box::new(io::stderr())));
            }
            let (target, old) = match open_existing(path)? {
                Some(special) if is_special || !special.metadata()?.is_file() => {
                    return Ok((Self(None), Box::new(special)));
                }
                Some(old) => (real_path(path, &old)?, Some(old)),
                None => (path.into(), None),
            };
            fs::metadata(folder_of(&target))?;
            let content = tempfile::tempfile_in(folder_of(&target))?;
            let writer = Box::new(content.try_clone()?);
            Ok((Self(Some(Replacement { target, content, old, new_file_mode })), writer))
        };
        // tempfile's own errors name the temporary file.
        begin()
            .map_err(
                |error| if error.raw_os_error().is_some() { error } else { error.kind().into() },
            )
            .doing(format!("write {}", path.display()))
    }

    /// A signal waits until the file has its name, so that no temporary one is left.
    pub(crate) fn finish(self) -> io::Result<()> {
        signals::postponed_during(|| self.0.map_or(Ok(()), Replacement::put_in_place))
    }
}

impl Replacement {
    fn put_in_place(mut self) -> io::Result<()> {
        let mode = if self.old.is_some() { OWNER_ONLY } else { self.new_file_mode };
        // node_exporter reads only names that end in .prom.
        let mut named = tempfile::Builder::new()
            .prefix(".netdoc-")
            .suffix(".tmp")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder_of(&self.target))?;
        if let Some(old) = &self.old {
            copy_access(old, named.as_file(), &self.target)?;
        }
        self.content.rewind()?;
        io::copy(&mut self.content, named.as_file_mut())?;
        named.as_file().sync_all()?;
        Ok(named.persist(&self.target).map(drop)?)
    }
}
