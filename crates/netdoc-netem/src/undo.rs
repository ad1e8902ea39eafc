//! Undoes an `add` or a `change` that the user was not told of, even if netdoc is killed.

use netdoc_core::evidence::device::Link;
use netdoc_core::evidence::impairment::Engine;
use netdoc_linux::daemon::Standby;

use crate::actions::{replace, start, stop};
use crate::lock::Lock;
use crate::spec::Spec;
use crate::{Entry, Id, Result, entries, kernel};

#[derive(Debug, Clone)]
struct Action {
    link: Link,
    id: Id,
    /// That of the new settings.
    revision: Option<u64>,
    /// None for an `add`.
    before: Option<(Engine, Spec)>,
}

/// While this exists, the death of netdoc undoes the action. Dropping it makes the action final.
#[derive(Debug)]
pub(crate) struct Undo {
    action: Action,
    standby: Standby,
}

impl Undo {
    /// Call this before the first change to the system.
    pub(crate) fn prepare(
        link: &Link,
        id: Id,
        spec: &Spec,
        before: Option<(Engine, Spec)>,
    ) -> Result<Self> {
        let action = Action { link: link.clone(), id, revision: spec.revision, before };
        let standby = Standby::start(c"netdoc-undo", |is_applied| drop(action.undo(is_applied)))?;
        Ok(Self { action, standby })
    }

    /// Call this once the action is complete, and while the lock is still held.
    pub(crate) fn note_applied(&self) {
        self.standby.note_progress();
    }

    pub(crate) fn perform(&self) -> Result<()> {
        self.action.undo(true)
    }
}

impl Action {
    fn undo(&self, is_applied: bool) -> Result<()> {
        let (_lock, Self { link, id, before, .. }) = (Lock::take()?, self);
        if !is_applied {
            kernel::remove_overdue()?;
        }
        let current = entries()?.into_iter().find_map(|Entry { impairment, ours }| {
            Some((impairment.engine, ours.filter(|ours| ours.id == *id)?))
        });
        // Someone may have changed the impairment since, or given its id to another.
        let is_someone_elses = |found: &Spec| {
            found.revision.is_some()
                && found.revision != self.revision
                && (is_applied || before.as_ref().is_none_or(|it| it.1.revision != found.revision))
        };
        match (current, before) {
            (Some((_, ours)), _) if is_someone_elses(&ours.spec) => Ok(()),
            (Some((engine, _)), None) => stop(engine, *id),
            (Some((engine, ours)), Some((_, spec))) if is_applied => {
                replace(engine, link, &ours, spec).map(drop)
            }
            // The change was cut short, so any part of the impairment may be missing.
            (_, Some((engine, spec))) if !is_applied => {
                stop(*engine, *id)?;
                if spec.lease.is_over() {
                    Ok(())
                } else {
                    start(*engine, link, *id, spec).map(drop)
                }
            }
            _ => Ok(()),
        }
    }
}
