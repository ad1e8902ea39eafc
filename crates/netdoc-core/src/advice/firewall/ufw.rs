//! What the admin of a host with ufw types.

use super::flow::{Address, Flow};
use super::{Remedy, fail2ban, for_invalid_packets};
use crate::evidence::firewall::{Blocker, Hook, RuleName, Tool, Tracking};
use crate::finding::{Place, ShellCommand, Text, Words};
use crate::{change, look, text, words};

pub(super) fn remedy(blocker: &Blocker, flow: &Flow, place: Place) -> Remedy {
    let rule = &blocker.rule;
    let six = if flow.is_ipv6 { "6" } else { "" };
    let reload = change!(place.clone(), "ufw reload");
    if rule.is_for_invalid() || blocker.packet.tracking == Tracking::Invalid {
        return for_invalid_packets(Tool::Ufw);
    }
    if flow.is_reply && !part(rule).starts_with("before-") {
        let chain = match flow.hook {
            Hook::Output => "output",
            Hook::Forward => "forward",
            _ => "input",
        };
        return Remedy::say(text!(
            "ufw normally accepts all replies. Make sure that /etc/ufw/before{six}.rules has the \
             line {}, and run {}",
            Text::code(format!(
                "-A ufw{six}-before-{chain} -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"
            )),
            reload
        ));
    }
    let mut path = blocker.via.iter().chain([rule]);
    let is_users =
        |rule: &&RuleName| matches!(part(rule), "user-input" | "user-output" | "user-forward");
    match path.find(is_users) {
        Some(users) if part(rule) == "user-limit" => limited(Some(users), flow, place),
        None if part(rule) == "user-limit" => limited(None, flow, place),
        Some(users) => {
            ahead_of(Some(users), flow, place.clone()).after(fail2ban::perhaps(blocker, place))
        }
        None if part(rule).starts_with("before-") || part(rule) == "not-local" => {
            Remedy::say(text!(
                "ufw applies this rule before those of its commands, so allowing the port does not \
             help. If this traffic is meant to pass, change the rule in /etc/ufw/before{six}.rules \
             and run {}",
                reload
            ))
        }
        None => before_default(flow, place),
    }
}

/// The new rule is the last one, so every `deny` rule still holds.
pub(super) fn before_default(flow: &Flow, place: Place) -> Remedy {
    Remedy::run([allow(Words::default(), flow, place)])
}

/// The name of the chain without `ufw-` or `ufw6-`.
fn part(rule: &RuleName) -> &str {
    rule.chain.split_once('-').map_or("", |(_, part)| part)
}

pub(super) fn limited(rule: Option<&RuleName>, flow: &Flow, place: Place) -> Remedy {
    ahead_of(rule, flow, place).after(Some(text!(
        "A {} rule rejects a client that opens 6 or more connections in 30 seconds, and each \
         further attempt counts too. Let the client pause for 30 seconds and reuse its \
         connections, or exempt it as follows",
        Text::code("ufw limit")
    )))
}

/// The first rule that matches decides. `insert 1` would fail for an IPv6 rule.
pub(super) fn ahead_of(rule: Option<&RuleName>, flow: &Flow, place: Place) -> Remedy {
    if rule.is_some_and(|rule| is_for_exactly(rule, flow)) {
        // The kernel's rules do not show whether ufw's rule names the protocol.
        let both = [words!("prepend"), Words::default()].map(|it| allow(it, flow, place.clone()));
        return Remedy::run(both).note(
            "ufw skips one of these commands. The second replaces a rule for exactly this \
             traffic, and the first goes ahead of a rule for both TCP and UDP",
        );
    }
    Remedy::run([allow(words!("prepend"), flow, place.clone())]).note(text!(
        "If ufw says that it skips an existing rule, find that rule with {}, remove it with {}, \
         and run the command again",
        look!(place.clone(), "ufw status numbered"),
        change!(place, "ufw delete <NUMBER>")
    ))
}

/// ufw holds only one rule for the same addresses and port. A comment names an application, which
/// makes it another rule.
fn is_for_exactly(rule: &RuleName, flow: &Flow) -> bool {
    let has = |name, value: Option<String>| rule.value_of(name) == value.as_deref();
    has("source", flow.source.map(Address::name))
        && has("destination", Some(flow.destination.name()))
        && has("destination port", Some(flow.port_name()))
        && ["source port", "input interface", "output interface"]
            .into_iter()
            .all(|it| has(it, None))
        && rule.comment.is_none()
}

fn allow(position: Words, flow: &Flow, place: Place) -> ShellCommand {
    change!(
        place,
        "ufw {} {} allow {} proto {} {} to {} port {}",
        if flow.hook == Hook::Forward { words!("route") } else { Words::default() },
        position,
        if flow.hook == Hook::Output { words!("out") } else { Words::default() },
        flow.protocol,
        flow.source.map(|source| words!("from {}", source.word())).unwrap_or_default(),
        flow.destination.word(),
        flow.port_word()
    )
}
