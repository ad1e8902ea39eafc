//! Decides which of the rules that may block a flow is the cause, from what its probes did.

use super::{Journey, describe};
use crate::Missing;
use crate::evidence::firewall::{
    Action, Blocker, Family, FirewallVerdict, Frontend, Hook, Packet, Place, Proof, Ruleset, Step,
};

/// Enough that other traffic is unlikely to raise a counter by just as much at just that time.
pub const PROBES: u64 = 5;

/// How the flow failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Observed {
    Silence,
    /// A reset or an ICMP error came back.
    Rejection,
}

/// A counter's rise while [`PROBES`] probes were sent, and in a quiet time before and after them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Probed {
    pub during: u64,
    pub beside: u64,
}

impl Probed {
    /// For a flow that was sent before the rules were read: a counter of 0 has not counted it.
    pub fn if_never_counted(ruleset: &Ruleset, place: Place) -> Option<Self> {
        (ruleset.packets_at(place) == Some(0)).then_some(Self { during: 0, beside: 0 })
    }

    /// A server may repeat its reply to an earlier probe at any moment, so one more is allowed for.
    pub fn follows_the_probes(self) -> bool {
        self.during >= PROBES && self.during + self.beside <= PROBES + 1
    }
}

/// The rule or policy at which the kernel's trace shows a probe being dropped.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Traced {
    pub family: Family,
    pub table: String,
    pub chain: String,
    /// None for the policy.
    pub handle: Option<u64>,
    pub is_reply: bool,
}

/// `probed` is none for a rule without a counter, or if no probes were sent.
pub fn judge(
    ruleset: &Ruleset,
    journey: Journey,
    observed: Observed,
    probed: impl Fn(Place) -> Option<Probed>,
) -> FirewallVerdict {
    let mut verdict = FirewallVerdict {
        translation: journey.translation,
        source_nat: journey.source_nat,
        mark: journey.mark.map(|(mark, _)| mark),
        unread: ruleset.unread.clone(),
        ..FirewallVerdict::default()
    };
    verdict.unread.extend(journey.is_cut_short.then(|| {
        Missing::new("the firewall has too many rules whose conditions netdoc cannot evaluate")
    }));
    for blocker in journey.blockers {
        let counted = probed(blocker.place);
        let can_be_the_cause = verdict.culprit.is_none()
            && counted.is_none_or(|counted| counted.during > 0)
            && (observed == Observed::Silence || blocker.rejects && !blocker.packet.is_reply);
        match (can_be_the_cause, &blocker.depends_on) {
            (true, None) => verdict.culprit = Some((blocker, Proof::Match)),
            (true, Some(_)) if counted.is_some_and(Probed::follows_the_probes) => {
                verdict.culprit = Some((blocker, Proof::Counter { probes: PROBES }))
            }
            (true, Some(_)) => verdict.suspects.push(blocker),
            (false, None) if verdict.culprit.is_some() || observed == Observed::Silence => {
                verdict.further.push(blocker)
            }
            (false, _) => {}
        }
    }
    verdict
}

impl FirewallVerdict {
    /// A trace covers nftables and iptables-nft. It settles all but the rules of iptables-legacy.
    pub fn add_trace(&mut self, ruleset: &Ruleset, first: &Packet, traced: Option<&Traced>) {
        let is_legacy = |blocker: &Blocker| blocker.rule.frontend == Frontend::IptablesLegacy;
        let predicted: Vec<Blocker> = self
            .culprit
            .iter()
            .map(|(blocker, _)| blocker)
            .chain(&self.suspects)
            .cloned()
            .collect();
        self.suspects.retain(is_legacy);
        let earlier = self.culprit.take();
        let found = traced.and_then(|traced| Some((traced, find(ruleset, traced)?)));
        let Some((traced, place)) = found else {
            match earlier {
                Some(culprit) if is_legacy(&culprit.0) => self.culprit = Some(culprit),
                earlier => self.further.extend(
                    earlier.map(|(blocker, _)| blocker).filter(|blocker| blocker.packet.is_reply),
                ),
            }
            return;
        };
        let blocker =
            predicted.into_iter().find(|blocker| blocker.place == place).unwrap_or_else(|| {
                let packet = if traced.is_reply { first.reply() } else { first.clone() };
                let chain = &ruleset.tables[place.table].chains[place.chain];
                let mut steps = place.rule.iter().flat_map(|&index| &chain.rules[index].steps);
                Blocker {
                    place,
                    rule: describe::rule_name(ruleset, place, &packet),
                    via: Vec::new(),
                    hook: chain
                        .base
                        .as_ref()
                        .map_or(if traced.is_reply { Hook::Input } else { Hook::Output }, |base| {
                            base.hook
                        }),
                    rejects: steps.any(|step| matches!(step, Step::Do(Action::Reject))),
                    packet,
                    depends_on: None,
                    allowed_output: None,
                }
            });
        self.further.extend(earlier.map(|(blocker, _)| blocker));
        self.further.retain(|other| other.place != place);
        self.culprit = Some((blocker, Proof::Trace));
    }
}

fn find(ruleset: &Ruleset, traced: &Traced) -> Option<Place> {
    let table = ruleset.tables.iter().position(|table| {
        table.frontend != Frontend::IptablesLegacy
            && table.family == traced.family
            && table.name == traced.table
    })?;
    let chains = &ruleset.tables[table].chains;
    let chain = chains.iter().position(|chain| chain.name == traced.chain)?;
    let rule = match traced.handle {
        Some(_) => Some(chains[chain].rules.iter().position(|rule| rule.handle == traced.handle)?),
        None => None,
    };
    Some(Place { table, chain, rule })
}
