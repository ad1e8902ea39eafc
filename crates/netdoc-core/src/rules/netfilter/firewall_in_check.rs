//! The findings of `firewall-drop` in `netdoc check`.

use super::failed_connect::FailedConnect;
use super::prelude::*;
use crate::advice::firewall::{accept, accept_some_client, effect, fixes, fixes_by};
use crate::analysis::check::{ConnectCause, Fault, Side};
use crate::evidence::check::{Attempt, Check, Ending, OtherClient};
use crate::evidence::firewall::{Blocker, FirewallVerdict, Frontend, Proof};

pub(super) fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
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
        None => "no rule in that chain accepts the packet".to_owned(),
        Some(_) if rule.conditions.is_empty() => {
            "that rule matches every packet that reaches it".to_owned()
        }
        Some(_) => format!("the conditions of that rule are: {}", rule.conditions),
    };
    let proof = match proof {
        Proof::Match => None,
        Proof::Counter { probes } => Some(format!(
            "the rule's counter rose with each of {probes} probes, and did not rise before or \
             after them"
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
    let commands = further.iter().map(|(side, other)| accept(other, side.place()));
    let fix = fixes_by(blocker, accept(blocker, side.place()), commands);
    failed
        .finding(title)
        .evidence(format!("{rule} {}", effect(blocker)))
        .evidence(matches)
        .evidence(proof)
        .evidence_lines(
            further
                .iter()
                .map(|(_, other)| format!("in addition, {} {}", other.rule, effect(other))),
        )
        .fixes(fix)
}

fn by_unknown_rule(failed: &FailedConnect<'_>) -> Finding {
    let side = failed.attempt.own_side();
    let (place, firewall) = (failed.place(side), &side.view.firewall);
    let verb = if failed.attempt.ending == Ending::NeverSent { "drops" } else { "rejects" };
    let finding = failed
        .finding(format!("{place} itself {verb} the connection to {}", failed.to()))
        .evidence_lines(suspects(firewall));
    match (undecided(failed.check, side), &failed.attempt.ending) {
        (_, Ending::Forbidden) => finding.fix(
            "Look for what forbids the connection: SELinux, AppArmor, IPAddressDeny in a systemd \
             unit, or a BPF program of the cgroup",
        ),
        (Some(_), _) if !firewall.unread.is_empty() => {
            finding.fix("Run the same check with sudo, so that netdoc can name the rule")
        }
        (Some(_), _) if !failed.check.has_traced_firewall => finding.fix(
            "Run the same check with --trace-firewall, so that the kernel's trace names the rule",
        ),
        _ => finding
            .evidence(firewall.suspects.is_empty().then(|| {
                "netdoc found no nftables or iptables rule that blocks the connection".to_owned()
            }))
            .fix(text!(
                "Look at the qdisc and the tc filters of the interface, at IPsec policies, and \
                 at BPF programs. {} shows where the kernel drops packets",
                look!(Examined, "netdoc drops --trace")
            )),
    }
}

/// Why netdoc cannot tell whether this side's firewall is the cause.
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
            if can_trace { ". Add --trace-firewall to find out" } else { "" }
        )))
    };
    firewall.unread.first().cloned().or_else(suspect)
}

/// Lists the check as skipped where the firewall could be the cause of a failed connect.
pub(super) fn what_is_unknown(check: &Check) -> Known<Vec<Finding>> {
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

fn suspects(firewall: &FirewallVerdict) -> impl Iterator<Item = String> {
    firewall.suspects.iter().take(3).map(|suspect| {
        format!(
            "the cause may be {}, but whether it applies depends on {}",
            suspect.rule,
            suspect.depends_on.as_deref().unwrap_or("something that netdoc cannot see")
        )
    })
}

#[expect(clippy::unnecessary_wraps, reason = "the type of a detector")]
pub(super) fn after_connect(check: &Check) -> Known<Vec<Finding>> {
    let of_data = match check.fault() {
        Some(Fault::DataNotSent(attempt)) => Some(data_not_sent(check, attempt)),
        _ => None,
    };
    let of_others = check
        .blocked_clients
        .iter()
        .map(|(client, blocker)| for_other_client(check, *client, blocker));
    Ok(of_data.into_iter().chain(of_others).collect())
}

fn data_not_sent(check: &Check, attempt: &Attempt) -> Finding {
    let firewall = &attempt.investigation.own.firewall;
    let finding = check
        .finding(format!(
            "{} lets the connection to {} open, and then drops its data",
            check.place(false),
            attempt.to
        ))
        .evidence(
            "the handshake worked, but the kernel could not send the data that followed".to_owned(),
        );
    match &firewall.culprit {
        Some((blocker, _)) => finding
            .evidence(format!("{} {}", blocker.rule, effect(blocker)))
            .fixes(fixes(blocker, Examined)),
        None if !firewall.unread.is_empty() => {
            finding.fix("Run the same check with sudo, so that netdoc can name the rule")
        }
        None => finding.evidence_lines(suspects(firewall)).fix(text!(
            "Look for a rule that matches the content or the size of packets. {} shows where the \
             kernel drops them",
            look!(Examined, "netdoc drops --trace")
        )),
    }
}

fn for_other_client(check: &Check, client: OtherClient, blocker: &Blocker) -> Finding {
    let (who, why) = match client {
        OtherClient::OtherHost => (
            "from other hosts".to_owned(),
            "this check connected over loopback, so netdoc also tested the rules for a remote \
             client whose address no rule names",
        ),
        OtherClient::User(user) => (
            format!("by user {user}"),
            "this check ran as root, so netdoc also tested the rules for the user who called sudo",
        ),
    };
    let command = match client {
        OtherClient::OtherHost => accept_some_client(blocker, Examined),
        OtherClient::User(_) => accept(blocker, Examined),
    };
    let title = format!("{}'s firewall would block a connection {who}", check.place(false));
    Finding { severity: Severity::Info, ..check.finding(title) }
        .evidence(format!("{} {}", blocker.rule, effect(blocker)))
        .evidence(why.to_owned())
        .fixes(fixes_by(blocker, command, []))
}
