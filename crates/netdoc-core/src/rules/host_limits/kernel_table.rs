//! A table of limited size that all the namespaces of a host share.

use crate::evidence::tcp_summary::Tally;
use crate::rules::prelude::*;

/// A table this full is nearly full. That leaves time to act, and a well-sized table stays below it.
const NEAR: f64 = 0.9;

/// How full a table is, and how often it has refused an entry.
pub(super) struct Table<'a> {
    pub(super) name: &'a str,
    /// The level and the limit.
    pub(super) fill: Known<(u64, u64)>,
    pub(super) refusals: Reading,
}

impl Table<'_> {
    /// The check is skipped if the limit is hidden and the kernel has counted too few refusals.
    pub(super) fn judge(&self, window: &Window) -> Known<Option<Finding>> {
        let name = self.name;
        let verdict = judge(self.refusals, Reading::default(), Tolerance::NONE);
        Ok(match (&self.fill, verdict) {
            (_, Some(verdict)) if verdict.active == Some(true) => {
                Some(Finding::new(Severity::Critical, Some(true), format!("{name} is full")))
            }
            (&Ok((level, limit)), _) if limit > 0 && level as f64 >= NEAR * limit as f64 => {
                Some(if level >= limit {
                    Finding::new(Severity::Critical, window.ongoing(), format!("{name} is full"))
                } else {
                    Finding::new(
                        Severity::Warning,
                        window.ongoing(),
                        format!("{name} is nearly full"),
                    )
                })
            }
            (_, Some(verdict)) => {
                Some(Finding::new(Severity::Info, verdict.active, format!("{name} has been full")))
            }
            (fill, None) => fill.clone().map(|_| None)?,
        })
    }

    /// Such as "the table holds 50 entries, and `nf_conntrack_max` is 50".
    pub(super) fn line(&self, start: &str, unit: &str, limit_name: &str) -> Option<String> {
        self.fill.as_ref().ok().map(|&(level, limit)| {
            format!(
                "{start} {} {unit}, and {limit_name} is {}",
                show::count(level),
                show::count(limit)
            )
        })
    }

    /// A higher limit to suggest. None if the current limit is not known.
    pub(super) fn raised(&self, at_least: u64) -> Option<u64> {
        let &(level, limit) = self.fill.as_ref().ok()?;
        Some(level.max(limit).saturating_mul(2).max(at_least))
    }
}

/// For `not_checked`: the level was judged, but the table may have been full a moment before.
pub(super) fn refusals_unknown(window: &Window, counter: &str) -> Option<String> {
    window.counter(counter).err().map(|missing| {
        format!("only the current usage was checked, and not earlier failures: {missing}")
    })
}

/// Adds the services of this namespace that have the most of something.
pub(super) fn with_largest(
    finding: Finding,
    window: &Window,
    amount: fn(&Tally) -> u64,
    show: fn(u64) -> String,
) -> Finding {
    let groups = window.now.tcp.iter().flat_map(|summary| {
        summary.merged(|group, tally| Some((group.service, tally.owner.clone())))
    });
    let mut largest: Vec<_> =
        groups.filter(|(_, tally)| amount(tally) > 0 && finding.active != Some(false)).collect();
    largest.sort_by_key(|(_, tally)| std::cmp::Reverse(amount(tally)));
    largest.into_iter().take(3).fold(finding, |finding, ((service, owner), tally)| {
        let line = format!("{} {service} has {}", who(owner.as_ref()), show(amount(&tally)));
        finding.evidence(line).subject(Subject::service(service, owner.as_ref()))
    })
}

pub(super) fn both(level: Known<u64>, limit: Known<u64>) -> Known<(u64, u64)> {
    Ok((level?, limit?))
}
