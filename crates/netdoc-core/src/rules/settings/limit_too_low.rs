use crate::analysis::limits::{self, Limit};
use crate::evidence::snapshot::Snapshot;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A limit is too low for the planned number of connections.",
    fires_when: "`netdoc limits --connections` finds that the limit is lower than that number of \
                 connections needs.",
    remedy: "Raise the limit. With `--emit sysctl`, netdoc prints a sysctl file with the needed \
             values.",
    detectors: &[Detector::Limits(for_plan)],
    ..Rule::DEFAULT
};

fn for_plan(host: &Snapshot, all: &[Limit]) -> Known<Vec<Finding>> {
    if all.iter().all(|limit| limit.ok.is_none()) {
        return Err(Missing::new("no limit is known; the output of `sysctl -a` has them"));
    }
    let finding = |limit: &Limit| {
        let (name, current, needed) = (limit.name, limit.current?, limit.needed?);
        let title =
            format!("{name} is {}, and {} is needed", limit.show(current), limit.show(needed));
        let allowed = limit.allows.map(|most| {
            format!("the current value allows {}", show::plural(most, "more connection"))
        });
        let finding = Finding::new(Severity::Warning, Some(true), title).evidence(allowed);
        (current < needed).then(|| finding.fixes(limits::advice(host, limit)))
    };
    Ok(all.iter().filter_map(finding).collect())
}
