//! What the admin of a host with firewalld types.

use super::flow::{Address, Flow};
use super::{Remedy, fail2ban, for_invalid_packets};
use crate::evidence::firewall::tool::FIREWALLD_POLICY;
use crate::evidence::firewall::{Blocker, Hook, Tool, Tracking};
use crate::finding::{Place, Text, Words};
use crate::{change, look, text, words};

/// firewalld's limit for the name of a policy.
const LONGEST_NAME: usize = 18;
/// A rich rule with this priority stands before all others.
const FIRST: i16 = i16::MIN;

pub(super) fn remedy(blocker: &Blocker, flow: &Flow, place: Place) -> Remedy {
    let rule = &blocker.rule;
    if rule.is_for_invalid() || blocker.packet.tracking == Tracking::Invalid {
        return for_invalid_packets(Tool::Firewalld);
    }
    if rule.chain == "filter_PREROUTING" {
        return Remedy::say(text!(
            "firewalld drops an IPv6 packet if the route back to its source leaves by another \
             interface. Correct that route. If it is intended, set {} in \
             /etc/firewalld/firewalld.conf and restart firewalld",
            Text::code("IPv6_rpfilter=no")
        ));
    }
    let is_in_zone_or_policy = rule.section.is_some() || rule.conditions.is_empty();
    if flow.is_reply || !is_in_zone_or_policy {
        return Remedy::say(text!(
            "firewalld manages this rule, and opening a port does not get past it. {} and {} show \
             its settings",
            look!(place.clone(), "firewall-cmd --list-all-zones"),
            look!(place, "firewall-cmd --list-all-policies")
        ));
    }
    let section = rule.section.as_deref();
    let is_in = |part| section.is_some_and(|name| rule.chain.ends_with(&format!("_{name}_{part}")));
    // Among rich rules without a priority, those that deny come first.
    let priority = if is_in("pre") { Some(FIRST) } else { is_in("deny").then_some(-1) };
    let ban = priority.and_then(|_| fail2ban::perhaps(blocker, place.clone()));
    allow(section, priority, flow, place).after(ban)
}

/// Adds the rule to the saved and to the running settings. A reload would also discard every
/// setting that is not saved, such as the bans of fail2ban.
pub(super) fn allow(
    section: Option<&str>,
    priority: Option<i16>,
    flow: &Flow,
    place: Place,
) -> Remedy {
    let rule = rich_rule(priority, flow);
    let policy = section.and_then(|name| name.strip_prefix(FIREWALLD_POLICY));
    let zone = Words::or_blank(section, "ZONE");
    let mut remedy = if policy.is_none() && flow.hook == Hook::Forward {
        new_policy(section, rule, &place)
    } else {
        let to = match policy {
            None if flow.hook != Hook::Output => words!("--zone={}", zone),
            _ => words!("--policy={}", Words::or_blank(policy, "POLICY")),
        };
        let add = words!("{} --add-rich-rule={}", to, rule);
        Remedy::run([
            change!(place.clone(), "firewall-cmd --permanent {}", add.clone()),
            change!(place.clone(), "firewall-cmd {}", add),
        ])
    };
    if priority.is_some() {
        remedy = remedy.note("The new rule comes before the rich rules that deny, also later ones");
    }
    if section.is_none() {
        let list = if flow.hook == Hook::Output { "policies" } else { "zones" };
        let list = look!(place, "firewall-cmd --get-active-{}", list);
        remedy = remedy.note(text!("{} shows which name to fill in", list));
    }
    if flow.source == Some(Address::AnyClient) && flow.hook == Hook::Input && priority.is_none() {
        remedy = remedy.note(text!(
            "To open the port to every client of the zone, use {} in place of the rich rule",
            Text::code(format!("--add-port={}/{}", flow.port_name(), flow.protocol))
        ));
    }
    remedy
}

/// A zone's own rules are only for traffic to this host.
fn new_policy(zone: Option<&str>, rule: Words, place: &Place) -> Remedy {
    let name: String =
        format!("from-{}", zone.unwrap_or("zone")).chars().take(LONGEST_NAME).collect();
    let change = |options: Words| change!(place.clone(), "firewall-cmd --permanent {}", options);
    Remedy::run([
        change(words!("--new-policy={}", &name)),
        change(words!("--policy={} --add-ingress-zone={}", &name, Words::or_blank(zone, "ZONE"))),
        change(words!("--policy={} --add-egress-zone=ANY", &name)),
        change(words!("--policy={} --add-rich-rule={}", &name, rule)),
        change!(place.clone(), "firewall-cmd --reload"),
    ])
    .note(format!(
        "firewalld needs a policy to forward between zones. If the policy {name} exists already, \
         leave out the command that creates it. The reload discards all settings that were made \
         without --permanent"
    ))
}

fn rich_rule(priority: Option<i16>, flow: &Flow) -> Words {
    let rule = format!(
        "rule {}family={} {}destination address={} port port={} protocol={} accept",
        priority.map(|priority| format!("priority={priority} ")).unwrap_or_default(),
        if flow.is_ipv6 { "ipv6" } else { "ipv4" },
        flow.source.map(|source| format!("source address={} ", source.name())).unwrap_or_default(),
        flow.destination.name(),
        flow.port_name(),
        flow.protocol
    );
    Words::from(rule).with_blank_if(flow.has_blank())
}
