//! `--fail-on`, for every command that has findings.

use std::process::ExitCode;

use netdoc_core::evidence::capture::NotExamined;
use netdoc_core::finding::{Diagnosis, Severity};

use super::values::one_of;
use crate::failure::{Incomplete, NoEvidence};

#[derive(Debug, clap::Args)]
pub(crate) struct FailOn {
    /// Exit 1 if a finding is at least this severe, and 2 if no check could run
    #[arg(long, value_name = "SEVERITY", value_parser = one_of(&[
        ("info", Severity::Info), ("warning", Severity::Warning), ("critical", Severity::Critical),
    ]))]
    fail_on: Option<Severity>,
}

impl FailOn {
    pub(crate) fn is_set(&self) -> bool {
        self.fail_on.is_some()
    }

    pub(crate) fn status(&self, diagnosis: &Diagnosis) -> anyhow::Result<ExitCode> {
        self.status_at(diagnosis.worst(), diagnosis.checks > 0)
    }

    /// For a report on saved input.
    pub(crate) fn status_of_input(
        &self,
        diagnosis: &Diagnosis,
        not_examined: &[NotExamined],
    ) -> anyhow::Result<ExitCode> {
        self.status_of_parts(diagnosis.worst(), diagnosis.checks > 0, not_examined)
    }

    /// A finding that reaches `--fail-on` gives 1. Without one, a part that was not examined gives 2.
    pub(crate) fn status_of_parts(
        &self,
        worst: Option<Severity>,
        had_evidence: bool,
        not_examined: &[NotExamined],
    ) -> anyhow::Result<ExitCode> {
        if worst < self.fail_on && !not_examined.is_empty() {
            return Err(Incomplete(not_examined.to_vec()).into());
        }
        self.status_at(worst, had_evidence)
    }

    /// With `--fail-on`, a run in which no check could run must not succeed.
    pub(crate) fn status_at(
        &self,
        worst: Option<Severity>,
        had_evidence: bool,
    ) -> anyhow::Result<ExitCode> {
        let passes = self.fail_on.is_none() || worst < self.fail_on;
        if passes && self.is_set() && !had_evidence {
            return Err(NoEvidence.into());
        }
        Ok(crate::cmd::succeeded(passes))
    }
}
