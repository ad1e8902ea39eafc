//! Findings, as every command shows them.

use std::io;

use netdoc_core::finding::{Finding, Severity, Skipped};
use netdoc_core::util::units::show;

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

    /// For a paste, which lacks the evidence of most checks: the commands that most of those need.
    pub(crate) fn most_helpful_commands(&mut self, skipped: &[Skipped]) -> io::Result<()> {
        const MOST_LISTED_IN_FULL: usize = 4;
        if skipped.len() <= MOST_LISTED_IN_FULL {
            return self.skipped(skipped);
        }
        let mut wanted = std::collections::BTreeMap::<&str, usize>::new();
        for command in skipped.iter().filter_map(|skipped| skipped.reason.split('`').nth(1)) {
            *wanted.entry(command).or_default() += usize::from(!command.starts_with("netdoc"));
        }
        let mut wanted: Vec<_> = wanted.into_iter().filter(|(_, checks)| *checks > 0).collect();
        wanted.sort_by_key(|(_, checks)| std::cmp::Reverse(*checks));
        let commands: Vec<String> =
            wanted.iter().take(2).map(|(command, _)| format!("`{command}`")).collect();
        let help = if commands.is_empty() {
            String::new()
        } else {
            format!(" The output of {} would help most.", show::list(&commands))
        };
        let text = format!(
            "{} lack evidence; --json lists them.{help} `netdoc snapshot` on that host gives all of it.",
            show::plural(skipped.len() as u64, "check")
        );
        self.hanging((Tone::Faint, "skipped  "), Tone::Faint, &text)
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
