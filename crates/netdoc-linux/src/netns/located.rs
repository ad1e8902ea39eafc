//! A namespace that netdoc can find again, without keeping it alive.
//!
//! An open descriptor of a namespace, or a socket in it, keeps the kernel from removing it and its
//! interfaces. A container that is created again then fails, because its veth still exists.

use std::cell::RefCell;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use super::{Namespace, OpenNamespace, candidates};
use crate::{Context, Result};

pub struct Located {
    inode: u64,
    /// The names, processes and mounts that led to it when they were last listed.
    references: RefCell<Vec<Namespace>>,
}

impl Located {
    pub(super) fn new(inode: u64, references: Vec<Namespace>) -> Self {
        Self { inode, references: references.into() }
    }

    /// The calling thread's namespace, which it entered through `reference`. None if the kernel
    /// does not let namespaces be told apart.
    pub fn entered_through(reference: &Namespace) -> Option<Self> {
        let inode = crate::procfs::namespace_inode()?;
        candidates::inodes_identify_namespaces().then(|| Self::new(inode, vec![reference.clone()]))
    }

    /// None once nothing but netdoc refers to the namespace.
    pub(super) fn reference(&self) -> Option<Namespace> {
        let leads_here = |reference: &Namespace| {
            fs::metadata(reference.path()).is_ok_and(|file| file.ino() == self.inode)
        };
        let mut references = self.references.borrow_mut();
        let stale = references.iter().position(leads_here).unwrap_or(references.len());
        references.drain(..stale);
        if stale > 0 && references.is_empty() {
            // The processes that ended may have started others.
            *references = candidates::references_to(self.inode);
        }
        references.first().cloned()
    }

    pub fn is_deleted(&self) -> bool {
        self.reference().is_none()
    }

    /// None if it has been deleted.
    pub(super) fn open(&self) -> Result<Option<OpenNamespace>> {
        while let Some(reference) = self.reference() {
            match File::open(reference.path()).and_then(|file| Ok((file.metadata()?, file))) {
                Ok((opened, file)) if opened.ino() == self.inode => {
                    return Ok(Some(OpenNamespace(file)));
                }
                Err(error) if self.reference().as_ref() == Some(&reference) => {
                    return Err(error).doing("open a network namespace");
                }
                // The process ended or left just now.
                _ => {}
            }
        }
        Ok(None)
    }

    /// Runs `work` inside it. None if it has been deleted.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> Result<Option<T>> {
        self.open()?.map(|namespace| namespace.run(work)).transpose()
    }
}
