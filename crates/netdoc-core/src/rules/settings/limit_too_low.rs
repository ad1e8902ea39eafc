use crate::analysis::limits::{self, Limit};
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A limit is too low for the planned number of connections.",
    fires_when: "`netdoc limits --connections` finds that the limit is lower than that number of \
                 connections needs.",
    remedy: "Raise the limit. With `--emit sysctl`, netdoc prints a sysctl file with the needed \
             values.",
    detectors: &[&on(both::<Window, Vec<Limit>>(), for_plan)],
    ..Rule::DEFAULT
};

/// With the current value and the one that is needed.
struct TooLow<'a>(&'a Window, &'a Limit, [u64; 2]);

impl Fault for TooLow<'_> {
    fn harm(&self) -> Harm {
        Harm::Imminent
    }

    fn title(&self) -> String {
        let [current, needed] = self.2.map(|value| self.1.show(value));
        format!("{} is {current}, and {needed} is needed", self.1.name)
    }

    fn fixes(&self) -> Vec<Text> {
        lines![limits::advice(&self.0.now, self.1)]
    }
}

fn for_plan(&(window, all): &(&Window, &Vec<Limit>)) -> Known<Vec<Finding>> {
    if all.iter().all(|limit| limit.ok.is_none()) {
        let reason = "no limit is known; the output of `sysctl -a` has them";
        return Err(Missing::of(Lack::Output("sysctl -a"), reason));
    }
    let finding = |limit: &Limit| {
        let values = Some([limit.current?, limit.needed?]).filter(|[now, needed]| now < needed)?;
        let allowed = limit.allows.map(|most| show::plural(most, "more connection"));
        let finding = TooLow(window, limit, values).seen(Some(true));
        Some(finding.evidence(allowed.map(|more| format!("the current value allows {more}"))))
    };
    Ok(all.iter().filter_map(finding).collect())
}
