//! The checks. Each is a pure function of a window that passes, fires, or is skipped with a reason.

mod connects;
mod cpus;
mod devices;
mod flow;
mod fold;
mod host_limits;
mod ip;
mod judge;
mod listeners;
mod loss;
mod netem;
mod ports;
mod processes;
mod registry;
mod stalls;
mod udp;

use std::cmp::Reverse;

pub use registry::{RULES, Rule, Topic};

use crate::evidence::window::Window;
use crate::finding::{Diagnosis, Finding, Skipped, without_repeats};

const HOST_WIDE: [&str; 5] = [
    "softirq-imbalance",
    "tcp-memory",
    "too-many-orphans",
    "neighbour-table-full",
    "softnet-backlog",
];

/// Runs the rules, and keeps what belongs to the topic, or everything.
///
/// Rules outside the topic run too, since one of them may hold the cause of a finding inside it.
pub fn diagnose(window: &Window, topic: Option<Topic>) -> Diagnosis {
    let wanted = |id: &str| {
        topic.is_none_or(|topic| {
            RULES.iter().any(|rule| rule.id == id && rule.topics.contains(&topic))
        })
    };
    let mut diagnosis = Diagnosis::default();
    for rule in RULES {
        let gap = match (rule.check)(window) {
            Ok(findings) => {
                diagnosis
                    .findings
                    .extend(findings.into_iter().map(|found| Finding { id: rule.id, ..found }));
                diagnosis.checks += usize::from(wanted(rule.id));
                rule.blind_spot.and_then(|blind_spot| blind_spot(window))
            }
            Err(missing) => Some(missing.to_string()),
        };
        diagnosis
            .skipped
            .extend(gap.filter(|_| wanted(rule.id)).map(|reason| Skipped { id: rule.id, reason }));
    }
    let mut findings = fold::side_effects(window, diagnosis.findings);
    findings
        .retain(|finding| wanted(finding.id) || finding.side_effects.iter().any(|id| wanted(id)));
    for finding in findings
        .iter_mut()
        .filter(|finding| window.now.is_of_namespace() && HOST_WIDE.contains(&finding.id))
    {
        finding
            .evidence
            .push("these figures are the whole host's, not this namespace's alone".into());
    }
    findings.sort_by_key(|finding| (Reverse(finding.severity), finding.active == Some(false)));
    diagnosis.findings = without_repeats(findings);
    diagnosis
}
