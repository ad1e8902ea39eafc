//! Findings, as every command shows them.

use std::io;

use netdoc_core::finding::{Finding, Severity};

use super::{Output, Tone};

impl Output {
    /// Each finding is followed by an empty line.
    pub(crate) fn findings(&mut self, findings: &[Finding]) -> io::Result<()> {
        for finding in findings {
            let tone = match finding.severity {
                Severity::Critical => Tone::Bad,
                Severity::Warning => Tone::Warn,
                Severity::Info => Tone::Strong,
            };
            let label = format!("{:<9}", finding.severity.name().to_uppercase());
            self.hanging(
                (tone, &label),
                Tone::Strong,
                &format!("{} [{}]", finding.title, finding.id),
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
}
