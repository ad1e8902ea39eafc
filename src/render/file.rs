//! `-o FILE`: a reader sees the old file or the whole new one, never a part.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use netdoc_linux::Context;
use tempfile::NamedTempFile;

pub(crate) struct Draft {
    target: PathBuf,
    /// None for a device or a pipe, which must not be replaced.
    file: Option<NamedTempFile>,
}

impl Draft {
    pub(crate) fn begin(path: &Path) -> netdoc_linux::Result<(Self, Box<dyn Write>)> {
        let begin = || -> io::Result<(Self, Box<dyn Write>)> {
            let existing = fs::metadata(path).ok();
            if existing.as_ref().is_some_and(|found| !found.is_file()) {
                return Ok((
                    Self { target: path.into(), file: None },
                    Box::new(fs::File::options().write(true).open(path)?),
                ));
            }
            let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
            let folder = target.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
            // node_exporter runs as another user, and reads only names that end in .prom.
            let file = tempfile::Builder::new()
                .prefix(".netdoc-")
                .suffix(".tmp")
                .permissions(Permissions::from_mode(0o644))
                .tempfile_in(folder)?;
            existing.map_or(Ok(()), |found| file.as_file().set_permissions(found.permissions()))?;
            let writer = Box::new(file.as_file().try_clone()?);
            Ok((Self { target, file: Some(file) }, writer))
        };
        begin()
            .map_err(|error| io::Error::from(error.kind()))
            .doing(format!("write {}", path.display()))
    }

    pub(crate) fn finish(self) -> io::Result<()> {
        let Some(file) = self.file else { return Ok(()) };
        file.as_file().sync_all()?;
        Ok(file.persist(&self.target).map(drop)?)
    }
}
