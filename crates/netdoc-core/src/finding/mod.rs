//! What a rule concludes: the cause, the culprit and the fix.

mod id;

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Serialize;

use crate::evidence::socket::{Owner, Socket};
use crate::evidence::tcp_summary::Service;
pub use id::RuleId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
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

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Finding {
    pub id: RuleId,
    pub severity: Severity,
    /// True if it happens now, false if it lies in the past, null if one capture cannot tell.
    pub active: Option<bool>,
    pub title: String,
    pub evidence: Vec<String>,
    pub subjects: Vec<Subject>,
    pub fix: Vec<String>,
    /// The ids of the findings that were folded into this one. Its evidence says how each is related.
    pub side_effects: Vec<RuleId>,
    /// Of a packet capture: the packets to look at, numbered from 1 as Wireshark does.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packets: Vec<u64>,
    /// In a list that mixes namespaces: the one that it was found in, unless that is netdoc's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The other namespaces whose connections it breaks.
    #[serde(skip)]
    pub(crate) affected: Vec<String>,
    /// How many events a second it stands for, to tell whether it can explain another finding.
    #[serde(skip)]
    pub(crate) per_s: f64,
    /// Orders the findings of equal severity: in a packet capture, the busiest service comes first.
    #[serde(skip)]
    pub(crate) rank: usize,
}

/// Who or what a finding is about.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Subject {
    pub local: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
    pub interface: Option<String>,
    pub pid: Option<u32>,
    pub process: Option<String>,
}

impl Subject {
    pub(crate) fn process(owner: Option<&Owner>) -> Self {
        Self {
            pid: owner.map(|owner| owner.pid),
            process: owner.map(|owner| owner.name.to_string()),
            ..Self::default()
        }
    }

    pub(crate) fn socket(socket: &Socket) -> Self {
        Self {
            local: Some(socket.local),
            peer: socket.connected_peer(),
            ..Self::process(socket.owner.as_ref())
        }
    }

    pub(crate) fn service(service: Service, owner: Option<&Owner>) -> Self {
        match service {
            Service::Inbound(local) => Self { local: Some(local), ..Self::process(owner) },
            Service::Outbound(peer) => Self { peer: Some(peer), ..Self::process(owner) },
        }
    }

    pub(crate) fn peer(peer: SocketAddr) -> Self {
        Self { peer: Some(peer), ..Self::default() }
    }

    pub(crate) fn interface(name: &str) -> Self {
        Self { interface: Some(name.to_owned()), ..Self::default() }
    }
}

/// A check that lacked data or rights.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Skipped {
    pub id: RuleId,
    pub reason: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
pub struct Diagnosis {
    /// Worst first.
    pub findings: Vec<Finding>,
    pub skipped: Vec<Skipped>,
    /// How many checks ran.
    pub checks: usize,
    #[serde(skip)]
    pub checked: Vec<RuleId>,
}

impl Diagnosis {
    pub fn worst(&self) -> Option<Severity> {
        self.findings.iter().map(|finding| finding.severity).max()
    }
}

impl Finding {
    /// What lies in the past is `info`, whatever it would be today. The engine sets the id.
    pub(crate) fn new(severity: Severity, active: Option<bool>, title: impl Into<String>) -> Self {
        Self {
            id: RuleId::ALL[0],
            severity: if active == Some(false) { Severity::Info } else { severity },
            active,
            title: title.into(),
            evidence: Vec::new(),
            subjects: Vec::new(),
            fix: Vec::new(),
            side_effects: Vec::new(),
            packets: Vec::new(),
            namespace: None,
            affected: Vec::new(),
            per_s: 0.0,
            rank: 0,
        }
    }

    /// For a list that mixes namespaces.
    #[must_use]
    pub fn found_in(self, namespace: &str) -> Self {
        Self {
            title: format!("in {namespace}: {}", self.title),
            namespace: Some(namespace.into()),
            ..self
        }
    }

    pub fn is_or_causes(&self, id: RuleId) -> bool {
        self.id == id || self.side_effects.contains(&id)
    }

    pub(crate) fn evidence(mut self, line: impl Into<Option<String>>) -> Self {
        self.evidence.extend(line.into());
        self
    }

    pub(crate) fn evidence_lines(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(lines);
        self
    }

    pub(crate) fn subject(self, subject: Subject) -> Self {
        self.subjects([subject])
    }

    pub(crate) fn subjects(mut self, subjects: impl IntoIterator<Item = Subject>) -> Self {
        const MOST: usize = 10;
        for subject in subjects {
            if self.subjects.len() < MOST && !self.subjects.contains(&subject) {
                self.subjects.push(subject);
            }
        }
        self
    }

    pub(crate) fn fixes(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.fix.extend(lines);
        self
    }

    pub(crate) fn fix_if(self, applies: bool, line: impl Into<String>) -> Self {
        if applies { self.fix(line) } else { self }
    }

    pub(crate) fn fix(mut self, line: impl Into<String>) -> Self {
        self.fix.push(line.into());
        self
    }
}
