//! `--fail-on`, for every command that has findings.

use std::process::ExitCode;

use netdoc_core::finding::{Finding, Severity};

use super::values::one_of;

#[derive(Debug, clap::Args)]
pub(crate) struct FailOn {
    /// Exit 1 if a finding is at least this severe
    #[arg(long, value_name = "SEVERITY", value_parser = one_of(&[
        ("info", Severity::Info), ("warning", Severity::Warning), ("critical", Severity::Critical),
    ]))]
    fail_on: Option<Severity>,
}

impl FailOn {
    pub(crate) fn is_set(&self) -> bool {
        self.fail_on.is_some()
    }

    pub(crate) fn status<'a>(&self, findings: impl IntoIterator<Item = &'a Finding>) -> ExitCode {
        self.status_at(findings.into_iter().map(|finding| finding.severity).max())
    }

    pub(crate) fn status_at(&self, worst: Option<Severity>) -> ExitCode {
        crate::cmd::succeeded(self.fail_on.is_none() || worst < self.fail_on)
    }
}
