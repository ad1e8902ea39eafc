use crate::analysis::limits::{self, Limit};
use crate::evidence::snapshot::Snapshot;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A limit is too low for the planned number of connections.",
    fires_when: "`limits --connections` marks it as short.",
    remedy: "Raise it. `--emit sysctl` prints a file that does.",
    detectors: &[Detector::Limits(for_plan)],
    ..Rule::DEFAULT
};

fn for_plan(host: &Snapshot, all: &[Limit]) -> Known<Vec<Finding>> {
    if all.iter().all(|limit| limit.ok.is_none()) {
        return Err(Missing::new("no limit is known; `sysctl -a` gives them"));
    }
    let finding = |limit: &Limit| {
        let (name, current, needed) = (limit.name, limit.current?, limit.needed?);
        let title =
            format!("{name} is {}, and {} is needed", limit.show(current), limit.show(needed));
        let allowed =
            limit.allows.map(|most| format!("it allows {}", show::plural(most, "more connection")));
        let finding = Finding::new(Severity::Warning, Some(true), title).evidence(allowed);
        (current < needed).then(|| finding.fix(limits::advice(host, limit)))
    };
    Ok(all.iter().filter_map(finding).collect())
}
