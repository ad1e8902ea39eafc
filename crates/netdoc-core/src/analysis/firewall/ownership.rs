//! Which tool wrote a rule, from its names and from the rules around it.

use super::describe;
use crate::evidence::firewall::tool::{FIREWALLD_POLICY, docker_network, firewalld_section};
use crate::evidence::firewall::{
    Action, Chain, Condition, Field, Frontend, Packet, Place, Rule, RuleName, Ruleset, Step, Table,
    Tool, left_aligned,
};

/// Tools put their jumps at the start or the end of a built-in chain. This keeps the work for one
/// rule small in a chain of any length.
const RULES_AT_EACH_END: usize = 16;
/// firewalld has rules for ICMP, invalid packets and logging between a jump and its target's rule.
const RULES_BEFORE_TARGET: usize = 5;

/// Fills in the fields of `name` that say who owns the rule.
pub(super) fn add_owner(name: &mut RuleName, ruleset: &Ruleset, place: Place, packet: &Packet) {
    let table = &ruleset.tables[place.table];
    let chain = &table.chains[place.chain];
    if let Some(jail) = fail2ban_jail(name, packet) {
        (name.tool, name.section) = (Some(Tool::Fail2ban), Some(jail));
    } else if is_of_firewalld(table, chain, place.rule) {
        (name.tool, name.section) =
            (Some(Tool::Firewalld), zone_or_policy(table, chain, place.rule));
    } else if chain.base.is_some() && table.frontend != Frontend::Nft {
        let around = tools_in(table, chain, packet);
        let is_before = |index: usize| place.rule.is_none_or(|own| index < own);
        let first = |before: bool| {
            around.iter().find(|(index, _)| is_before(*index) == before).map(|(_, tool)| *tool)
        };
        name.tool = match place.rule {
            None => policy_owner(chain, &around),
            Some(_) => is_of_docker(ruleset, name).then_some(Tool::Docker),
        };
        (name.tool_before, name.tool_after) = (first(true), first(false));
    }
}

fn target<'a>(table: &'a Table, rule: &Rule) -> Option<&'a Chain> {
    rule.steps.iter().find_map(|step| match step {
        Step::Do(Action::Jump(chain) | Action::Goto(chain)) => table.chains.get(*chain),
        _ => None,
    })
}

fn chain_named<'a>(table: &'a Table, name: &str) -> Option<&'a Chain> {
    table.chains.iter().find(|chain| chain.name == name)
}

/// The tools that have rules in a built-in chain, each with the index of its rule.
fn tools_in(table: &Table, chain: &Chain, packet: &Packet) -> Vec<(usize, Tool)> {
    let tool = |rule: &Rule| match target(table, rule) {
        // `ufw disable` empties its chains, and leaves the jumps to them.
        Some(to) => Tool::named(&table.name, &to.name)
            .filter(|tool| *tool != Tool::Ufw || !to.rules.is_empty()),
        None if rule.steps.iter().any(|step| matches!(step, Step::Do(Action::Reject))) => {
            ban_list(&describe::conditions(rule, packet)).map(|_| Tool::Fail2ban)
        }
        None => None,
    };
    let count = chain.rules.len();
    let start = RULES_AT_EACH_END.min(count);
    let ends = (0..start).chain(count.saturating_sub(RULES_AT_EACH_END).max(start)..count);
    ends.filter_map(|index| Some((index, tool(&chain.rules[index])?))).collect()
}

/// ufw sets the policy of all three chains, and Docker that of FORWARD.
fn policy_owner(chain: &Chain, around: &[(usize, Tool)]) -> Option<Tool> {
    let has = |wanted| around.iter().any(|(_, tool)| *tool == wanted);
    // An accept in DOCKER-USER could stand ahead of another tool's rules.
    let has_only_docker = around.iter().all(|(_, tool)| *tool == Tool::Docker);
    if has(Tool::Ufw) {
        Some(Tool::Ufw)
    } else {
        (chain.name == "FORWARD" && has(Tool::Docker) && has_only_docker).then_some(Tool::Docker)
    }
}

/// What follows `f2b-` in the name of an ipset or a recent list.
fn ban_list(conditions: &str) -> Option<&str> {
    let after = |words| conditions.split_once(words)?.1.split([',', ' ']).next();
    after("ipset f2b-").or_else(|| after("recent list f2b-"))
}

fn fail2ban_jail(name: &RuleName, packet: &Packet) -> Option<String> {
    let in_list = || {
        let list = ban_list(&name.conditions)?;
        list.strip_suffix('6').filter(|_| packet.source.is_ipv6()).or(Some(list))
    };
    let in_set = || {
        let (_, set) = name.conditions.split_once("the set @addr")?;
        set.split_once("-set-")?.1.split(',').next().filter(|_| name.table == "f2b-table")
    };
    in_set().or_else(in_list).or_else(|| name.chain.strip_prefix("f2b-")).map(str::to_owned)
}

/// The chain that the nearest earlier rule jumps to.
fn earlier_jump<'a>(table: &'a Table, chain: &Chain, rule: Option<usize>) -> Option<&'a Chain> {
    let earlier = chain.rules[..rule?].iter().rev().take(RULES_BEFORE_TARGET);
    earlier.into_iter().find_map(|rule| target(table, rule))
}

/// With its iptables backend, firewalld has no table of its own.
fn is_of_firewalld(table: &Table, chain: &Chain, rule: Option<usize>) -> bool {
    let is_dispatch =
        |chain: &Chain| ["_ZONES", "_POLICIES"].iter().any(|it| chain.name.contains(it));
    let is_like_it = || {
        firewalld_section(&chain.name).is_some()
            || is_dispatch(chain)
            || chain.base.is_some() && earlier_jump(table, chain, rule).is_some_and(is_dispatch)
    };
    table.name == "firewalld" || is_like_it() && chain_named(table, "INPUT_direct").is_some()
}

fn zone_or_policy(table: &Table, chain: &Chain, rule: Option<usize>) -> Option<String> {
    // From firewalld 2.0, a zone's target stands after the jump to its chain, and not in it.
    let own =
        if chain.name.ends_with("_POLICIES") { earlier_jump(table, chain, rule)? } else { chain };
    // A zone's own name may end as the names of these parts do.
    let parent = |part| chain_named(table, own.name.strip_suffix(part)?);
    let main = ["_pre", "_deny", "_allow", "_post"].into_iter().find_map(parent).unwrap_or(own);
    let section = firewalld_section(&main.name)?;
    if table.frontend == Frontend::Nft {
        return Some(section.to_owned());
    }
    // With iptables, the chains of zones and of policies are named alike.
    let is_entered_from = |ending: &&str| {
        let mut rules =
            table.chains.iter().filter(|it| it.name.ends_with(ending)).flat_map(|it| &it.rules);
        rules.any(|rule| target(table, rule).is_some_and(|to| to.name == main.name))
    };
    let is_policy = ["_POLICIES_pre", "_POLICIES_post"].iter().any(is_entered_from);
    (is_entered_from(&"_ZONES").then(|| section.to_owned()))
        .or_else(|| is_policy.then(|| format!("{FIREWALLD_POLICY}{section}")))
}

/// Docker writes two kinds of rule into built-in chains. One in the raw table protects a
/// container's address, and one in FORWARD separates the containers of a network.
fn is_of_docker(ruleset: &Ruleset, name: &RuleName) -> bool {
    let own_chains = || ruleset.tables.iter().filter_map(|table| chain_named(table, "DOCKER"));
    let is_own_bridge = |bridge: &str| {
        let wanted = left_aligned(bridge.as_bytes());
        let mut steps = own_chains().flat_map(|chain| &chain.rules).flat_map(|rule| &rule.steps);
        docker_network(bridge).is_some()
            || steps.any(|step| {
                matches!(step, Step::If(Condition::Range { operand, low, .. })
                    if operand.field == Field::OutputName && *low == wanted)
            })
    };
    match (name.table.as_str(), name.chain.as_str()) {
        ("raw", "PREROUTING") => {
            match (name.value_of("destination"), name.value_of("input interface not")) {
                (Some(address), Some("lo")) => {
                    address.starts_with("127.")
                        && name.value_of("destination port").is_some()
                        && own_chains().next().is_some()
                }
                (Some(_), Some(bridge)) => is_own_bridge(bridge),
                _ => false,
            }
        }
        ("filter", "FORWARD") => name.value_of("input interface").is_some_and(|bridge| {
            name.value_of("output interface") == Some(bridge)
                && name.conditions.split(", ").count() == 2
                && docker_network(bridge).is_some()
        }),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::ban_list;

    #[test]
    fn only_a_list_of_fail2ban_names_a_jail() {
        for (conditions, jail) in [
            ("protocol tcp, source in the ipset f2b-sshd, destination port 22", Some("sshd")),
            ("source in the recent list f2b-web-2", Some("web-2")),
            ("source in the ipset blocked", None),
            ("input interface f2b-0", None),
        ] {
            assert_eq!(ban_list(conditions), jail);
        }
    }
}
