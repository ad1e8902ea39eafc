//! What a rule concludes: the cause, the culprit and the fix.

use std::net::SocketAddr;

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Finding {
    pub id: &'static str,
    pub severity: Severity,
    /// True if it happens now, false if it lies in the past, none if one capture cannot tell.
    pub active: Option<bool>,
    pub title: String,
    pub evidence: Vec<String>,
    pub subjects: Vec<Subject>,
    pub fix: Vec<String>,
}

/// Who or what a finding is about.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Subject {
    pub local: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
    pub interface: Option<String>,
    pub pid: Option<u32>,
    pub process: Option<String>,
}

impl Subject {
    pub(crate) fn interface(name: &str) -> Self {
        Self { interface: Some(name.to_owned()), ..Self::default() }
    }
}

/// A check that lacked data or rights.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Skipped {
    pub id: &'static str,
    pub reason: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Diagnosis {
    /// Worst first.
    pub findings: Vec<Finding>,
    pub skipped: Vec<Skipped>,
}

impl Finding {
    /// What lies in the past is `info`, whatever it would be today. The registry fills in the id.
    pub(crate) fn new(severity: Severity, active: Option<bool>, title: impl Into<String>) -> Self {
        Self {
            id: "",
            severity: if active == Some(false) { Severity::Info } else { severity },
            active,
            title: title.into(),
            evidence: Vec::new(),
            subjects: Vec::new(),
            fix: Vec::new(),
        }
    }

    pub(crate) fn evidence(mut self, line: impl Into<Option<String>>) -> Self {
        self.evidence.extend(line.into());
        self
    }

    pub(crate) fn subject(mut self, subject: Subject) -> Self {
        if !self.subjects.contains(&subject) {
            self.subjects.push(subject);
        }
        self
    }

    pub(crate) fn fix(mut self, line: impl Into<String>) -> Self {
        self.fix.push(line.into());
        self
    }
}
