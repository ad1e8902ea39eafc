use crate::advice::firewall::{accept, effect, fixes_by};
use crate::evidence::containers::StuckConnects;
use crate::evidence::excerpts::{Chain, FirewallRule};
use crate::evidence::firewall::RuleName;
use crate::evidence::log::Occurrences;
use crate::rules::firewall_in_check::{after_connect, in_connect, what_is_unknown};
use crate::rules::prelude::*;
use crate::rules::stuck::origin_words;

pub(crate) static RULE: Rule = Rule {
    cause: "A rule or a policy of this host's firewall drops or rejects packets.",
    fires_when: "A pending connection from this host or one of its containers matches a rule \
                 that drops packets. If only the counter of such a rule rises, it is info. It \
                 is also reported when a pasted rule has counted dropped packets, or the kernel logs \
                 them. That is a warning if the drops are probably not intended: the packets are \
                 forwarded or outgoing, the same flow is dropped repeatedly, or the rule makes \
                 later rules unreachable. In `netdoc check`, it is reported when the probe or its reply \
                 matches such a rule. It is info if the rule would block only other hosts or \
                 other users.",
    remedy: "If that traffic is wanted, accept it in an earlier rule.",
    detectors: &[
        Detector::Live(&[Command::Drops], on_host),
        Detector::Pasted(&[Command::Drops], in_ruleset),
        Detector::KernelLog(&[Command::Drops], in_kernel_log),
        Detector::Pasted(&[], in_program_log),
        Detector::Connect(in_connect),
        Detector::Check(what_is_unknown),
        Detector::Check(after_connect),
    ],
    not_checked: Some(uncounted),
    ..Rule::DEFAULT
};

/// A rule must have dropped this many packets to give a warning.
const FEWEST_PACKETS: u64 = 10;
/// A scanner tries each port once, and a real client tries again.
const RETRIES: u64 = 3;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let drops = window.firewall_drops.as_ref()?;
    let blocked =
        window.stuck_connects.iter().flatten().filter(|stuck| stuck.unforwarded_on.is_none());
    let mut by_rule: Vec<Vec<&StuckConnects>> = Vec::new();
    for stuck in blocked.filter(|stuck| !stuck.blockers.is_empty()) {
        match by_rule.iter_mut().find(|group| group[0].blockers[0].rule == stuck.blockers[0].rule) {
            Some(group) => group.push(stuck),
            None => by_rule.push(vec![stuck]),
        }
    }
    let is_blamed = |rule: &RuleName| {
        by_rule.iter().any(|group| {
            group
                .iter()
                .flat_map(|stuck| &stuck.blockers)
                .any(|blocker| blocker.rule.to_string() == rule.to_string())
        })
    };
    let others: Vec<_> = drops.rising.iter().filter(|(rule, _)| !is_blamed(rule)).collect();
    let routine = (!others.is_empty()).then(|| {
        Finding::new(Severity::Info, Some(true), "this host's firewall is dropping packets")
            .evidence_lines(others.iter().take(3).map(|(rule, rise)| {
                format!("{rule} dropped {} while netdoc sampled", show::plural(*rise, "packet"))
            }))
            .evidence(
                "netdoc found no connection attempt from this host or its containers that these \
                 drops block. It does not see attempts that are rejected at once, or dropped \
                 packets of open connections"
                    .to_owned(),
            )
            .evidence(
                "it is normal for a firewall to drop unwanted packets from other hosts".to_owned(),
            )
            .fix_if(
                others.iter().any(|(rule, _)| rule.conditions.contains("state invalid")),
                text!("A rule for invalid packets also drops those of an idle connection that connection \
             tracking has forgotten. If open connections hang, run {} where the program runs", look!(Examined, "netdoc keepalive")),
            )
            .fix(
                text!("If a connection fails, {} tests it against the rules. For a container, add --netns \
             with its name or pid", look!(Examined, "netdoc check <HOST>:<PORT>")),
            )
    });
    Ok(by_rule.iter().map(|group| blocks_connects(window, group)).chain(routine).collect())
}

fn blocks_connects(window: &Window, group: &[&StuckConnects]) -> Finding {
    let (first, blocker) = (group[0], &group[0].blockers[0]);
    let more = if group.len() > 1 { ", among others" } else { "" };
    let title = format!(
        "this host's firewall drops connection attempts from {} to {}{more}",
        origin_words(first),
        first.to
    );
    let counter = match first.counter_rise {
        Some(0) | None => None,
        Some(rise) => {
            Some(format!("its counter rose by {} while netdoc sampled", show::count(rise)))
        }
    };
    let further = first.blockers[1..].iter().map(|other| accept(other, Examined));
    let fix = fixes_by(blocker, accept(blocker, Examined), further);
    Finding::new(Severity::Warning, window.ongoing(), title)
        .evidence(format!("{} {}", blocker.rule, effect(blocker)))
        .evidence(counter)
        .evidence_lines(
            first.blockers[1..]
                .iter()
                .map(|other| format!("in addition, {} {}", other.rule, effect(other))),
        )
        .with_stuck_connects(group)
        .fixes(fix)
}

fn uncounted(window: &Window) -> Option<String> {
    let count = window.firewall_drops.as_ref().ok()?.uncounted;
    (count > 0).then(|| {
        format!(
            "the firewall has {} without a counter, so netdoc could only compare pending \
             connections with such rules",
            show::plural(count, "drop rule")
        )
    })
}

fn in_ruleset(window: &Window) -> Option<Vec<Finding>> {
    let chains = Some(&window.now.excerpts.firewall).filter(|chains| !chains.is_empty())?;
    let mut found = Vec::new();
    for chain in chains {
        let numbered = (1..).zip(&chain.rules).map(|(number, rule)| (Some(number), rule));
        let all = numbered.chain(chain.policy.iter().map(|policy| (None, policy)));
        let mut accepts_left = chain.rules.iter().filter(|rule| rule.verdict == "ACCEPT").count();
        for (number, rule) in all {
            accepts_left -= usize::from(number.is_some() && rule.verdict == "ACCEPT");
            found.extend(judge_rule(chain, number, rule, accepts_left));
        }
    }
    found.sort_by_key(|(packets, finding)| std::cmp::Reverse((finding.severity, *packets)));
    // A rule without a counter may have dropped any number of packets.
    let is_judged = !found.is_empty() || window.now.excerpts.uncounted_drop_rules() == 0;
    is_judged.then(|| found.into_iter().map(|(_, finding)| finding).collect())
}

/// `number` is none for the chain's policy.
fn judge_rule(
    chain: &Chain,
    number: Option<usize>,
    rule: &FirewallRule,
    later_accepts: usize,
) -> Option<(u64, Finding)> {
    let hidden = if rule.matches_all { later_accepts as u64 } else { 0 };
    if !rule.discards() || hidden == 0 && rule.packets.unwrap_or(0) == 0 {
        return None;
    }
    let is_routine = rule.text.to_lowercase().contains("invalid")
        || !matches!(chain.hook.as_deref(), Some("forward" | "output"));
    let severity = if hidden > 0 && rule.packets != Some(0)
        || !is_routine && rule.packets >= Some(FEWEST_PACKETS)
    {
        Severity::Warning
    } else {
        Severity::Info
    };
    let place = format!("chain {} of table {}", chain.name, chain.table);
    let which = number.map_or(format!("the {} policy of {place}", rule.verdict), |number| {
        format!("the {} in rule {number} of {place}", rule.verdict)
    });
    let title = match rule.packets.filter(|&packets| packets > 0) {
        Some(packets) => format!("{which} has discarded {}", show::plural(packets, "packet")),
        None => format!("{which} discards every packet that reaches it"),
    };
    let what = match number {
        None => "those packets matched no rule that accepts them".to_owned(),
        Some(_) if rule.text.is_empty() => "the rule matches every packet".to_owned(),
        Some(_) => format!("the rule is '{}'", rule.text),
    };
    let finding =
        Finding::new(severity, None, title)
            .evidence(what)
            .evidence((hidden > 0).then(|| {
                format!("{} after it can never match", show::plural(hidden, "ACCEPT rule"))
            }))
            .evidence((hidden == 0).then(|| {
                "the pasted text does not show whether these drops are intended, or whether they \
                 are still happening"
                    .to_owned()
            }))
            .fix_if(
                hidden > 0,
                text!("Move those ACCEPT rules before this rule. {} adds a rule at the end, and {} at the \
             start", Text::code("iptables -A"), Text::code("iptables -I")),
            )
            .fix_if(
                hidden == 0,
                "List the rules again while the failing program tries. If this count rises, \
                 accept the program's traffic in an earlier rule",
            );
    Some((rule.packets.unwrap_or(0), finding))
}

fn in_kernel_log(window: &Window) -> Vec<Finding> {
    let Some(logged) = Logged::by_kernel(window, &[KernelMessage::FirewallDrop]) else {
        return Vec::new();
    };
    let is_probably_wanted = |lines: &&Occurrences| {
        let packet = lines.details.more.as_deref().unwrap_or_default();
        let is_broadcast =
            [" to 224.", " to 239.", " to ff0", ".255"].iter().any(|mark| packet.contains(mark));
        !packet.is_empty()
            && !is_broadcast
            && (lines.most_in_an_hour >= RETRIES || !packet.starts_with("incoming"))
    };
    let severity = if logged.lines.iter().any(is_probably_wanted) {
        Severity::Warning
    } else {
        Severity::Info
    };
    let finding = logged.finding(
        severity,
        format!("this host's firewall has dropped packets{}", logged.addresses_after("from")),
        "a dropped packet",
    );
    vec![finding.fix(text!(
        "If that traffic is wanted, accept it in a rule before the one that logs it. {} or {} \
             lists the rules. Look for the prefix of the log line",
        look!(Examined, "nft list ruleset"),
        look!(Examined, "iptables-save -c")
    ))]
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::SendNotPermitted])?;
    let title = format!(
        "this host refused to send packets{}, probably because of its firewall",
        logged.addresses_after("to")
    );
    let finding = logged.finding(Severity::Warning, title, "'operation not permitted' for a send");
    Some(vec![
        finding
            .fix(text!(
                "Look for a rule or a policy that drops outgoing packets: {} or {}",
                look!(Examined, "nft list ruleset"),
                look!(Examined, "iptables -nvL OUTPUT")
            ))
            .fix(text!(
                "A full connection tracking table gives the same error: {}",
                look!(ItsHost, "sh -c {}", "dmesg | grep conntrack")
            )),
    ])
}
