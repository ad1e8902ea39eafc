//! `-o FILE`: a reader sees the old file or the whole new one, never a part.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use netdoc_linux::Context;

pub(crate) struct Draft {
    target: PathBuf,
    /// It has no name, so that Ctrl-C leaves nothing behind. None for a device or a pipe, which must not be replaced.
    file: Option<File>,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

impl Draft {
    pub(crate) fn begin(path: &Path) -> netdoc_linux::Result<(Self, Box<dyn Write>)> {
        let begin = || -> io::Result<(Self, Box<dyn Write>)> {
            if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
                let device = File::options().write(true).open(path)?;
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

    pub(crate) fn finish(self) -> io::Result<()> {
        let Some(mut draft) = self.file else { return Ok(()) };
        // node_exporter runs as another user, and reads only names that end in .prom.
        let mut named = tempfile::Builder::new()
            .prefix(".netdoc-")
            .suffix(".tmp")
            .permissions(Permissions::from_mode(0o644))
            .tempfile_in(folder_of(&self.target))?;
        if let Ok(replaced) = fs::metadata(&self.target) {
            named.as_file().set_permissions(replaced.permissions())?;
        }
        draft.rewind()?;
        io::copy(&mut draft, named.as_file_mut())?;
        named.as_file().sync_all()?;
        Ok(named.persist(&self.target).map(drop)?)
    }
}
