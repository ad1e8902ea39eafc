//! Why a rule treats one client differently from others. A jump to the rule often holds the reason.

use crate::evidence::firewall::{Blocker, Tool};

/// A long way through the chains of a tool says little, so only its last jumps are shown.
const MOST_JUMPS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    RateLimit,
    Ban,
    /// A rule or a zone names the client's address or network.
    Address,
}

impl Reason {
    /// None for a rule that keeps out everyone whom no other rule lets in.
    pub(super) fn of(blocker: &Blocker) -> Option<Self> {
        let rules = || blocker.via.iter().chain([&blocker.rule]);
        let conditions = || rules().flat_map(|rule| rule.conditions.split(", "));
        // A `recent` list in which one hit is enough is a list of blocked addresses.
        let is_listed = |it: &str| it.starts_with("1 or more hits");
        let counts =
            |it: &str| it.contains("rate limit") || it.contains(" or more hits") && !is_listed(it);
        let names_source = |it: &str| {
            it.starts_with("source ") && !it.starts_with("source port") && !it.contains(" not ")
                || is_listed(it)
        };
        if rules().any(|rule| rule.tool() == Some(Tool::Fail2ban)) {
            Some(Self::Ban)
        } else if conditions().chain(blocker.depends_on.as_deref()).any(counts) {
            Some(Self::RateLimit)
        } else {
            conditions().any(names_source).then_some(Self::Address)
        }
    }

    /// The end of a title.
    pub(super) fn words(reason: Option<Self>) -> &'static str {
        match reason {
            Some(Self::RateLimit) => ", because of a rate limit",
            Some(Self::Ban) => ", because of a ban by fail2ban",
            Some(Self::Address) => ", because of a rule for that source",
            None => "",
        }
    }
}

/// A line for each jump with conditions that leads to the rule.
pub(super) fn jump_lines(blocker: &Blocker) -> Vec<String> {
    let jumps = blocker.via.iter().filter(|jump| !jump.conditions.is_empty());
    let mut lines: Vec<String> = jumps
        .map(|jump| format!("the way to that rule is {jump}, which matches {}", jump.conditions))
        .collect();
    lines.split_off(lines.len().saturating_sub(MOST_JUMPS))
}
