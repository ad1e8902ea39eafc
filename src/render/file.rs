//! `-o FILE`: a reader sees the old file or the whole new one, never a part.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use netdoc_linux::{Context, signals};
use xattr::FileExt;

use super::remark;

pub(crate) struct Draft {
    target: PathBuf,
    /// It has no name, so that Ctrl-C leaves nothing behind. None for a device or a pipe, which must not be replaced.
    file: Option<File>,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

fn is_same_file(path: &Path, stream: BorrowedFd<'_>) -> bool {
    let identity = |found: fs::Metadata| (found.dev(), found.ino());
    let open = stream.try_clone_to_owned().and_then(|stream| File::from(stream).metadata());
    open.is_ok_and(|open| fs::metadata(path).is_ok_and(|named| identity(named) == identity(open)))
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

/// Gives the new file all that decides who may read the old one.
fn copy_access(old: &Path, new: &File) -> io::Result<()> {
    let Ok(replaced) = fs::metadata(old) else { return Ok(()) };
    let group = fchown(new, None, Some(replaced.gid()));
    if let Err(error) = group.and(fchown(new, Some(replaced.uid()), None)) {
        remark(&format!(
            "note: {} does not keep its owner and group: {}",
            old.display(),
            error.kind()
        ));
    }
    new.set_permissions(replaced.permissions())?;
    for name in ["system.posix_acl_access", "security.selinux"] {
        if let Ok(Some(value)) = xattr::get(old, name) {
            new.set_xattr(name, &value).ok();
        }
    }
    Ok(())
}

impl Draft {
    pub(crate) fn begin(path: &Path) -> netdoc_linux::Result<(Self, Box<dyn Write>)> {
        let begin = || -> io::Result<(Self, Box<dyn Write>)> {
            if names_a_descriptor(path) || fs::metadata(path).is_ok_and(|found| !found.is_file()) {
                let device = if is_same_file(path, io::stderr().as_fd()) {
                    io::stderr().as_fd().try_clone_to_owned()?.into()
                } else {
                    File::options().append(true).open(path)?
                };
                return Ok((Self { target: path.into(), file: None }, Box::new(device)));
            }
            let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
            fs::metadata(folder_of(&target))?;
            let file = tempfile::tempfile_in(folder_of(&target))?;
            let writer = Box::new(file.try_clone()?);
            Ok((Self { target, file: Some(file) }, writer))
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
        signals::postponed_during(|| self.replace_target())
    }

    fn replace_target(self) -> io::Result<()> {
        let Some(mut draft) = self.file else { return Ok(()) };
        // node_exporter runs as another user, and reads only names that end in .prom.
        let mut named = tempfile::Builder::new()
            .prefix(".netdoc-")
            .suffix(".tmp")
            .permissions(Permissions::from_mode(0o644))
            .tempfile_in(folder_of(&self.target))?;
        copy_access(&self.target, named.as_file())?;
        draft.rewind()?;
        io::copy(&mut draft, named.as_file_mut())?;
        named.as_file().sync_all()?;
        Ok(named.persist(&self.target).map(drop)?)
    }
}
