//! The fixes for a tool's rule that is known only from a listing or from a log.

use super::flow::{Address, Flow};
use super::{
    Remedy, containers, fail2ban, firewalld, for_invalid_packets, kubernetes, lines_of, ufw,
};
use crate::evidence::excerpts::{Chain, FirewallRule};
use crate::evidence::firewall::tool::firewalld_section;
use crate::evidence::firewall::{Hook, Tool};
use crate::evidence::log::{self, Details, Direction};
use crate::finding::{Place, Text};
use crate::text;

/// The tool that owns a pasted rule, or the chain's policy if `is_policy`.
pub(crate) fn tool_of(chain: &Chain, is_policy: bool) -> Option<Tool> {
    // nft prints the family before the name of a table.
    let table = chain.table.rsplit(' ').next().unwrap_or_default();
    let jumps_to = |tool: &Tool| {
        let is_its = |name: &str| Tool::named("", name) == Some(*tool);
        chain.rules.iter().any(|it| is_its(&it.verdict) || is_its(&it.verdict.to_lowercase()))
    };
    let by_jumps = || [Tool::Ufw, Tool::Docker].into_iter().find(jumps_to).filter(|_| is_policy);
    Tool::named(table, &chain.name).or_else(by_jumps)
}

/// None if no tool owns the rule, or its admin writes it by hand.
pub(crate) fn for_rule(chain: &Chain, rule: &FirewallRule, is_policy: bool) -> Option<Vec<Text>> {
    let name = chain.name.to_lowercase();
    let has = |parts: [&str; 2]| parts.iter().any(|part| name.contains(part));
    let flow = Flow::blank(if has(["forward", "filter_fwd"]) {
        Hook::Forward
    } else if has(["output", "filter_out_"]) {
        Hook::Output
    } else {
        Hook::Input
    });
    let place = Place::ItsSystem;
    let remedy = match tool_of(chain, is_policy)? {
        Tool::Docker if chain.name == containers::ADMINS_CHAIN => return None,
        tool if rule.text.to_lowercase().contains("invalid") && tool != Tool::KubeProxy => {
            for_invalid_packets(tool)
        }
        Tool::Ufw if name.ends_with("-user-limit") => ufw::limited(None, &flow, place),
        Tool::Ufw if name.contains("-user-") => ufw::ahead_of(None, &flow, place),
        Tool::Ufw => ufw::before_default(&flow, place),
        Tool::Firewalld => {
            let section = firewalld_section(&chain.name);
            let denying =
                section.and_then(|it| it.strip_suffix("_deny").or(it.strip_suffix("_pre")));
            let other = section.map(|it| it.strip_suffix("_post").unwrap_or(it));
            firewalld::allow(denying.or(other), denying.map(|_| i16::MIN), &flow, place)
        }
        Tool::Fail2ban => {
            let jail = chain.name.strip_prefix("f2b-").filter(|jail| *jail != "chain");
            fail2ban::unban(jail, Address::AnyClient.word(), place)
        }
        Tool::Docker if is_policy => Remedy::say(
            "Docker sets this policy. To reach a container, publish its port. Accept other \
             forwarded traffic in the chain DOCKER-USER",
        ),
        Tool::Docker => containers::protected("docker", None),
        Tool::Podman => containers::podman(),
        Tool::Libvirt => containers::libvirt(),
        Tool::KubeProxy => kubernetes::proxy(&chain.name, service_comment(&rule.text)),
        plugin => kubernetes::network_policy(plugin),
    };
    Some(lines_of([remedy]))
}

/// `iptables-save` and nft put a comment in quotes, and `iptables -L` between `/*` and `*/`.
fn service_comment(rule: &str) -> Option<&str> {
    let marked = || Some(rule.split_once("/* ")?.1.split_once(" */")?.0);
    rule.split('"').nth(1).or_else(marked)
}

/// The tool that logs with this prefix, and firewalld's zone or policy.
fn logger(prefix: &str) -> Option<(Tool, Option<&str>)> {
    let prefix = prefix.trim_matches([' ', ':', '"']);
    let chain = prefix.strip_suffix("_REJECT").or(prefix.strip_suffix("_DROP"));
    match chain {
        _ if prefix.starts_with("[UFW ") => Some((Tool::Ufw, None)),
        Some("FINAL" | "STATE_INVALID") => Some((Tool::Firewalld, None)),
        Some(chain) if chain.starts_with("filter_") => {
            Some((Tool::Firewalld, Some(firewalld_section(chain)?)))
        }
        _ => None,
    }
}

/// The tool that logged the first of these lines that any tool logged.
pub(crate) fn tool_of_log<'a>(lines: impl IntoIterator<Item = &'a Details>) -> Option<Tool> {
    lines
        .into_iter()
        .find_map(|line| Some(logger(&line.packet.as_ref()?.dropped.as_ref()?.prefix)?.0))
}

/// The command is for the first line of a tool. It has blanks unless `is_wanted` says that this
/// traffic is probably meant to pass, since most lines of such a log are about scanners.
pub(crate) fn for_log<'a>(
    lines: impl IntoIterator<Item = &'a Details>,
    is_wanted: bool,
) -> Option<Vec<Text>> {
    let lines: Vec<&Details> = lines.into_iter().collect();
    let (line, packet, dropped, (tool, section)) = lines.iter().find_map(|line| {
        let packet = line.packet.as_ref()?;
        let dropped = packet.dropped.as_ref()?;
        Some((line, packet, dropped, logger(&dropped.prefix)?))
    })?;
    let mut flow = Flow::blank(match dropped.direction {
        Direction::Incoming => Hook::Input,
        Direction::Forwarded => Hook::Forward,
        Direction::Outgoing => Hook::Output,
    });
    let protocol = ["tcp", "udp"].into_iter().find(|it| dropped.protocol.eq_ignore_ascii_case(it));
    let ends = line.address.as_ref().and_then(log::Address::ip).zip(packet.destination.ip());
    if let (Some(protocol), Some((source, destination))) = (protocol, ends) {
        (flow.protocol, flow.is_ipv6) = (protocol, destination.is_ipv6());
        if is_wanted && lines.len() == 1 {
            flow.source = flow.source.and(Some(Address::Known(source)));
            (flow.destination, flow.port) =
                (Address::Known(destination), dropped.port.unwrap_or(0));
        }
    }
    let place = Place::ItsSystem;
    let remedy = match tool {
        _ if dropped.prefix.contains("INVALID") => for_invalid_packets(tool),
        Tool::Ufw if dropped.prefix.contains("LIMIT") => ufw::limited(None, &flow, place),
        // Unless it is told to, ufw does not log what a `deny` rule drops.
        Tool::Ufw => ufw::before_default(&flow, place).note(text!(
            "ufw also logs late packets of closed connections in this way. A TCP line without {} \
             needs no rule",
            Text::code("SYN")
        )),
        _ => firewalld::allow(section, None, &flow, place),
    };
    Some(lines_of([remedy]))
}
