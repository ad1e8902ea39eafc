//! The one place that decides whether a fault goes on, has ended, or may only be pausing.

use std::time::Duration;

use super::{Finding, Severity};

/// A fault that comes in bursts is taken to be over after this long without one.
pub const LONG_QUIET: Duration = Duration::from_secs(30);

impl Finding {
    /// True if the sample itself shows the fault, and false if only what happened before does.
    pub fn is_current(&self) -> bool {
        self.active != Some(false) && self.ends_after.is_none()
    }

    /// The sample does not show the fault, and does not show that it has ended either.
    pub fn may_be_pausing(&self) -> bool {
        self.active.is_none() && self.ends_after.is_some()
    }

    /// For a fault that happened before the sample, and is known not to have happened for `quiet`.
    pub(crate) fn earlier(self, quiet: Duration, ends_after: Duration) -> Self {
        let mut finding = Self { active: None, ends_after: Some(ends_after), ..self };
        finding.note_quiet(quiet);
        finding
    }

    /// Like `earlier`, where nothing ties the fault to a socket or an interface that is in use.
    pub(crate) fn only_earlier(self, quiet: Duration) -> Self {
        Self { severity: Severity::Info, ..self.earlier(quiet, LONG_QUIET) }
    }

    pub(crate) fn note_quiet(&mut self, quiet: Duration) {
        if self.ends_after.is_some_and(|needed| quiet >= needed) {
            (self.active, self.severity) = (Some(false), Severity::Info);
        }
    }

    /// Whether this fault is over, `quiet` after the last sample that showed it. `now` has the
    /// findings about the same fault in the latest sample, none of which is current.
    pub fn has_ended<'a>(&self, quiet: Duration, now: impl IntoIterator<Item = &'a Self>) -> bool {
        let needed = |now: &Self| now.ends_after.filter(|_| now.may_be_pausing());
        let usual = if self.comes_in_bursts { LONG_QUIET } else { Duration::ZERO };
        quiet >= now.into_iter().map(needed).max().map_or(usual, Option::unwrap_or_default)
    }
}
