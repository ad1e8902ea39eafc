//! Findings, as every command shows them.

use std::io;

use netdoc_core::finding::{Finding, Severity, Skipped};

use super::{Output, Tone};

impl Tone {
    pub(crate) fn of(severity: Severity) -> Self {
        match severity {
            Severity::Critical => Self::Bad,
            Severity::Warning => Self::Warn,
            Severity::Info => Self::Strong,
        }
    }
}

impl Output {
    /// Each finding is followed by an empty line.
    pub(crate) fn findings<'a>(
        &mut self,
        findings: impl IntoIterator<Item = &'a Finding>,
    ) -> io::Result<()> {
        for finding in findings {
            let label = format!("{:<9}", finding.severity.name().to_uppercase());
            let when = if finding.active == Some(false) { ", not now" } else { "" };
            self.hanging(
                (Tone::of(finding.severity), &label),
                Tone::Strong,
                &format!("{} [{}{when}]", finding.title, finding.id),
            )?;
            for line in &finding.evidence {
                self.hanging((Tone::Plain, "       - "), Tone::Plain, line)?;
            }
            for line in &finding.fix {
                self.hanging((Tone::Good, "    fix: "), Tone::Plain, line)?;
            }
            self.blank()?;
        }
        Ok(())
    }

    pub(crate) fn notes(&mut self, notes: &[String]) -> io::Result<()> {
        notes.iter().try_for_each(|note| self.hanging((Tone::Warn, "note     "), Tone::Plain, note))
    }

    /// Checks with the same reason share a line.
    pub(crate) fn skipped(&mut self, skipped: &[Skipped]) -> io::Result<()> {
        let mut reasons: Vec<(&str, Vec<&str>)> = Vec::new();
        for Skipped { id, reason } in skipped {
            match reasons.iter_mut().find(|(known, _)| known == reason) {
                Some((_, ids)) => ids.push(id.name()),
                None => reasons.push((reason, vec![id.name()])),
            }
        }
        reasons.iter().try_for_each(|(reason, ids)| {
            self.hanging(
                (Tone::Faint, "skipped  "),
                Tone::Faint,
                &format!("{}: {reason}", ids.join(", ")),
            )
        })
    }
}
