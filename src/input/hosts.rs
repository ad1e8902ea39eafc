//! The evidence that one file, folder or archive holds.

use std::path::{Path, PathBuf};

use netdoc_core::evidence::capture::{Capture, NotExamined};

use crate::failure::Unreadable;

/// What one `--from` holds.
pub(crate) struct Hosts {
    /// Each host's evidence, with the file or folder that it is from. There is at least one.
    pub(crate) captures: Vec<(PathBuf, Capture)>,
    /// The files that could not be read, which may be of any of the hosts.
    pub(crate) not_examined: Vec<NotExamined>,
}

impl Hosts {
    pub(super) fn one(path: &Path, capture: Capture) -> Self {
        Self { captures: vec![(path.into(), capture)], not_examined: Vec::new() }
    }

    /// `path` is what they were read from.
    pub(crate) fn into_only(mut self, path: &Path) -> anyhow::Result<Capture> {
        if let [(first, _), (second, _), ..] = &self.captures[..] {
            let reason = format!(
                "it has several snapshots, or files from several hosts or moments, such as {} and \
                 {}. Give one of them, or compare them with `netdoc doctor --from`",
                first.display(),
                second.display()
            );
            return Err(Unreadable::new(path, reason).into());
        }
        let (_, mut capture) = self.captures.remove(0);
        capture.not_examined.append(&mut self.not_examined);
        Ok(capture)
    }
}
