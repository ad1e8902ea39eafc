use crate::analysis::check::ConnectCause;
use crate::analysis::check::Side;
use crate::evidence::check::{Check, Ending};
use crate::evidence::excerpts::{Chain, FirewallRule};
use crate::evidence::firewall::{Blocker, Frontend, Proof};
use crate::evidence::log::Occurrences;
use crate::rules::failed_connect::FailedConnect;
use crate::rules::firewall_advice::{accept_command, effect, fixes};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A rule or a policy of this host's firewall drops or rejects packets.",
    fires_when: "A pasted rule has counted such packets, or the kernel logs them. It is a warning where that is probably not meant: for forwarded or outgoing packets, for the same flow again and again, or where a rule hides later ones. \
                 In a check: the probe or its reply meets such a rule.",
    remedy: "If that traffic is wanted, accept it in a rule that stands earlier.",
    detectors: &[
        Detector::Pasted(&[Command::Drops], in_ruleset),
        Detector::KernelLog(&[Command::Drops], in_kernel_log),
        Detector::Pasted(&[], in_program_log),
        Detector::Connect(in_connect),
        Detector::Check(what_is_unknown),
    ],
    ..Rule::DEFAULT
};

/// For a warning.
const FEWEST_PACKETS: u64 = 10;
/// A scanner tries each port once, and a real client tries again.
const RETRIES: u64 = 3;

fn in_ruleset(window: &Window) -> Option<Vec<Finding>> {
    let chains = Some(&window.now.excerpts.firewall).filter(|chains| !chains.is_empty())?;
    let mut found = Vec::new();
    for chain in chains {
        let numbered = (1..).zip(&chain.rules).map(|(number, rule)| (Some(number), rule));
        let all = numbered.chain(chain.policy.iter().map(|policy| (None, policy)));
        found.extend(all.filter_map(|(number, rule)| judge_rule(chain, number, rule)));
    }
    found.sort_by_key(|(packets, finding)| std::cmp::Reverse((finding.severity, *packets)));
    Some(found.into_iter().map(|(_, finding)| finding).collect())
}

/// `number` is none for the chain's policy.
fn judge_rule(chain: &Chain, number: Option<usize>, rule: &FirewallRule) -> Option<(u64, Finding)> {
    let later = number.and_then(|number| chain.rules.get(number..)).unwrap_or_default();
    let hidden =
        later.iter().filter(|later| rule.matches_all && later.verdict == "ACCEPT").count() as u64;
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
        None => format!("{which} discards every packet that gets that far"),
    };
    let what = match number {
        None => "those packets matched no rule that accepts".to_owned(),
        Some(_) if rule.text.is_empty() => "it matches every packet".to_owned(),
        Some(_) => format!("the rule is '{}'", rule.text),
    };
    let finding = Finding::new(severity, None, title)
        .evidence(what)
        .evidence((hidden > 0).then(|| format!("{} after it can never match", show::plural(hidden, "ACCEPT rule"))))
        .evidence((hidden == 0).then(|| "the text does not say whether that is meant, or whether it still goes on".to_owned()))
        .fix_if(hidden > 0, "Move those rules before it. `iptables -A` adds a rule at the end, and `iptables -I` at the start")
        .fix_if(hidden == 0, "List the rules again while the failing program tries. If this count rises, accept its traffic in an earlier rule");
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
    vec![finding.fix("If that traffic is wanted, accept it in a rule before the one that logs it. `nft list ruleset` or `iptables-save -c` shows that rule by its prefix")]
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::SendNotPermitted])?;
    let title = format!(
        "this host refused to send packets{}, probably because of its firewall",
        logged.addresses_after("to")
    );
    let finding = logged.finding(Severity::Warning, title, "'operation not permitted' for a send");
    Some(vec![finding.fix("Look for a rule or a policy that drops outgoing packets: `nft list ruleset` or `iptables -nvL OUTPUT`").fix("A full connection tracking table gives the same error: `dmesg | grep conntrack`")])
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    match failed.cause {
        ConnectCause::FirewallRule(side, blocker, proof) => {
            Some(by_rule(failed, side, blocker, proof))
        }
        ConnectCause::DiscardedHere => Some(by_unknown_rule(failed)),
        _ => None,
    }
}

fn by_rule(failed: &FailedConnect<'_>, side: Side<'_>, blocker: &Blocker, proof: Proof) -> Finding {
    let Blocker { rule, packet, rejects, .. } = blocker;
    let what = if packet.is_reply { "the reply from" } else { "the connection to" };
    let title = format!(
        "{}'s firewall {} {what} {}",
        failed.place(side),
        if *rejects { "rejects" } else { "drops" },
        failed.to()
    );
    let matches = match rule.number {
        None => "no rule of that chain accepts it".to_owned(),
        Some(_) if rule.conditions.is_empty() => {
            "that rule matches every packet that reaches it".to_owned()
        }
        Some(_) => format!("that rule matches: {}", rule.conditions),
    };
    let proof = match proof {
        Proof::Match => None,
        Proof::Counter { probes } => Some(format!(
            "its counter rose with each of {probes} probes, and stood still before and after them"
        )),
        Proof::Trace => Some("the kernel's trace of a probe ends there".to_owned()),
    };
    let is_later = |other: &Side<'_>| other.is_outer != side.is_outer;
    let elsewhere = failed
        .attempt
        .sides()
        .filter(is_later)
        .filter_map(|other| Some((other, &other.view.firewall.culprit.as_ref()?.0)));
    let further: Vec<_> = failed
        .attempt
        .sides()
        .flat_map(|side| side.view.firewall.further.iter().map(move |other| (side, other)))
        .chain(elsewhere)
        .collect();
    let mut fix = fixes(blocker, |command| failed.command(side, command));
    if fix.len() > 1 {
        fix.splice(
            1..1,
            further.iter().map(|(side, other)| {
                format!("And: {}", failed.command(*side, &accept_command(other)))
            }),
        );
    }
    failed
        .finding(title)
        .evidence(format!("{rule} {}", effect(blocker)))
        .evidence(matches)
        .evidence(proof)
        .evidence_lines(
            further
                .iter()
                .map(|(_, other)| format!("also in the way: {} {}", other.rule, effect(other))),
        )
        .fixes(fix)
}

fn by_unknown_rule(failed: &FailedConnect<'_>) -> Finding {
    let side = failed.attempt.own_side();
    let (place, firewall) = (failed.place(side), &side.view.firewall);
    let verb = if failed.attempt.ending == Ending::NeverSent { "drops" } else { "rejects" };
    let finding = failed
        .finding(format!("{place} itself {verb} the connection to {}", failed.to()))
        .evidence_lines(firewall.suspects.iter().take(3).map(|suspect| {
            format!(
                "it may be {}, which depends on {}",
                suspect.rule,
                suspect.depends_on.as_deref().unwrap_or("more than netdoc can see")
            )
        }));
    match (undecided(failed.check, side), &failed.attempt.ending) {
        (_, Ending::Forbidden) => finding.fix("Look for what forbids it: SELinux, AppArmor, IPAddressDeny in a systemd unit, or a BPF program of the cgroup"),
        (Some(_), _) if !firewall.unread.is_empty() => finding.fix("Run the same check with sudo, to have the rule named"),
        (Some(_), _) if !failed.check.has_traced_firewall => finding.fix("Run the same check with --trace-firewall, to have the kernel name the rule"),
        _ => finding
            .evidence(firewall.suspects.is_empty().then(|| "no rule of nftables or iptables was found to do it".to_owned()))
            .fix(format!("Look at the qdisc and the tc filters of the interface, at IPsec policies, and at BPF programs. {} shows where the kernel drops packets", failed.check.command("netdoc drops --trace"))),
    }
}

/// Why this side's firewall can be neither blamed nor cleared.
fn undecided(check: &Check, side: Side<'_>) -> Option<Missing> {
    let firewall = &side.view.firewall;
    let suspect = || {
        let suspect = firewall.suspects.first()?;
        let can_trace =
            !check.has_traced_firewall && suspect.rule.frontend != Frontend::IptablesLegacy;
        Some(Missing::new(format!(
            "netdoc cannot tell whether {} {}. That depends on {}{}",
            suspect.rule,
            effect(suspect),
            suspect.depends_on.as_deref()?,
            if can_trace { ". --trace-firewall decides it" } else { "" }
        )))
    };
    firewall.unread.first().cloned().or_else(suspect)
}

/// Lists the check as skipped where the firewall could be the cause of a failed connect.
fn what_is_unknown(check: &Check) -> Known<Vec<Finding>> {
    let unknown = check.visit.most_telling_failure().and_then(|index| {
        let attempt = &check.visit.attempts[index];
        let is_open = matches!(
            attempt.cause(),
            ConnectCause::NoAnswer | ConnectCause::Refused | ConnectCause::DiscardedHere
        );
        attempt.sides().filter(|_| is_open).find_map(|side| undecided(check, side))
    });
    unknown.map_or(Ok(Vec::new()), Err)
}
