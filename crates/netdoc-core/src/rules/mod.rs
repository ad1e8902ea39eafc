//! The checks. Each is a pure function of a window that passes, fires, or is skipped with a reason.

mod netem;

use std::cmp::Reverse;

use crate::Known;
use crate::finding::{Diagnosis, Finding, Skipped};
use crate::window::Window;

struct Rule {
    id: &'static str,
    check: fn(&Window) -> Known<Vec<Finding>>,
}

static RULES: &[Rule] = &[Rule { id: "netem-active", check: netem::active }];

pub fn diagnose(window: &Window) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    for rule in RULES {
        match (rule.check)(window) {
            Ok(findings) => diagnosis
                .findings
                .extend(findings.into_iter().map(|found| Finding { id: rule.id, ..found })),
            Err(missing) => {
                diagnosis.skipped.push(Skipped { id: rule.id, reason: missing.to_string() })
            }
        }
    }
    diagnosis.findings.sort_by_key(|finding| Reverse(finding.severity));
    diagnosis
}
