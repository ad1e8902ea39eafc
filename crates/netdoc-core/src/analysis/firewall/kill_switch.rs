//! Finds rules that keep this host's traffic on one interface, such as that of a VPN.

use super::matching::Matcher;
use crate::evidence::firewall::{Action, Condition, Field, Rule, Step};

impl Matcher<'_> {
    /// The interface, if the packet's output interface is the only reason why this rule does not
    /// accept it, or why it discards it.
    pub(super) fn output_that_passes(&self, rule: &Rule) -> Option<String> {
        let mut tests = rule.steps.iter().enumerate();
        let (place, wanted, is_negated) = tests.find_map(|(place, step)| match step {
            Step::If(Condition::Range { operand, low, is_negated, .. })
                if operand.field == Field::OutputName =>
            {
                (self.value(operand).ok()? != *low).then_some((place, *low, *is_negated))
            }
            _ => None,
        })?;
        let applies = |(index, step): (usize, &Step)| match step {
            Step::If(condition) => index == place || self.meets(condition) == Ok(true),
            Step::Do(_) => true,
        };
        let decides = match rule.steps.last()? {
            Step::Do(Action::Accept) => !is_negated,
            Step::Do(Action::Drop | Action::Reject) => is_negated,
            _ => false,
        };
        let name = String::from_utf8_lossy(&wanted.to_be_bytes()).trim_end_matches('\0').to_owned();
        (decides && name != "lo" && rule.steps.iter().enumerate().all(applies)).then_some(name)
    }
}
