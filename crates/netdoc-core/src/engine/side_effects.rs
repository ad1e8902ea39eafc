//! One cause gives one finding: the findings that it causes become lines of its evidence.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use crate::evidence::impairment::Aim;
use crate::rules::prelude::*;

/// Whether this cause (first) accounts for this effect (second). It must be specific enough that
/// two separate faults stay two findings.
pub(super) type Explains = fn(&Window, &Finding, &Finding) -> bool;

/// Each effect is compared with this many causes of one kind. A paste can give any number of both.
const MOST_CAUSES: usize = 1000;

pub(super) fn fold(window: &Window, findings: &mut Vec<Finding>) {
    let mut visited = BTreeSet::new();
    for &id in RuleId::ALL {
        fold_into_causes(id, window, findings, &mut visited);
    }
}

/// Merges a finding's own side effects into it first, so that a whole chain ends at its root cause.
fn fold_into_causes(
    id: RuleId,
    window: &Window,
    findings: &mut Vec<Finding>,
    visited: &mut BTreeSet<RuleId>,
) {
    if !visited.insert(id) {
        return;
    }
    for &effect in RuleId::ALL {
        if effect.rule().folds_into().any(|&(cause, _)| cause == id) {
            fold_into_causes(effect, window, findings, visited);
        }
    }
    let effects: Vec<_> = findings.extract_if(.., |finding| finding.id == id).collect();
    let places_of = |cause_id: RuleId| -> Vec<usize> {
        (0..findings.len())
            .filter(|&index| findings[index].id == cause_id)
            .take(MOST_CAUSES)
            .collect()
    };
    let causes: Vec<_> = id
        .rule()
        .folds_into()
        .map(|&(cause_id, explains)| (places_of(cause_id), explains))
        .collect();
    for effect in effects {
        // A cause and its effect must both be in the past, or neither.
        let same_time =
            |cause: &Finding| (cause.active == Some(false)) == (effect.active == Some(false));
        let cause = causes.iter().find_map(|(places, explains)| {
            places.iter().copied().find(|&index| {
                same_time(&findings[index]) && explains(window, &findings[index], &effect)
            })
        });
        match cause {
            Some(index) => absorb(&mut findings[index], effect),
            None => findings.push(effect),
        }
    }
}

fn absorb(cause: &mut Finding, effect: Finding) {
    if !cause.side_effects.contains(&effect.id) {
        let detail =
            effect.evidence.first().map(|line| text!(" ({})", line.clone())).unwrap_or_default();
        let is_origin = effect.id.rule().leads_to.iter().any(|&(id, _)| id == cause.id);
        let link = if is_origin { "this is because" } else { "as a result," };
        cause.evidence.push(text!("{link} {}{}", effect.title, detail));
    }
    for id in std::iter::once(effect.id).chain(effect.side_effects) {
        if !cause.side_effects.contains(&id) {
            cause.side_effects.push(id);
        }
    }
    if !cause.id.rule().is_deliberate {
        cause.severity = cause.severity.max(effect.severity);
    }
}

/// Whether every subject of the effect matches some subject of the cause.
pub(super) fn covers(
    cause: &Finding,
    effect: &Finding,
    pair: impl Fn(&Subject, &Subject) -> bool,
) -> bool {
    !effect.subjects.is_empty()
        && effect.subjects.iter().all(|hit| cause.subjects.iter().any(|source| pair(source, hit)))
}

pub(super) fn same_local(_: &Window, cause: &Finding, effect: &Finding) -> bool {
    covers(cause, effect, |source, hit| source.local.is_some() && source.local == hit.local)
}

pub(super) fn same_process(cause: &Finding, effect: &Finding) -> bool {
    covers(cause, effect, |source, hit| source.pid.is_some() && source.pid == hit.pid)
}

pub(super) fn holds_those_orphans(_: &Window, cause: &Finding, effect: &Finding) -> bool {
    let port = |subject: &Subject| subject.local.map(|local| local.port());
    covers(cause, effect, |source, hit| {
        hit.pid.is_none() && (source.peer == hit.peer || port(source) == port(hit))
    })
}

pub(super) fn reaches_that_listener(window: &Window, cause: &Finding, effect: &Finding) -> bool {
    let is_ours = |peer: SocketAddr| {
        peer.ip().is_loopback()
            || window.now.tcp.as_ref().is_ok_and(|summary| summary.sources.contains_key(&peer.ip()))
    };
    covers(cause, effect, |source, hit| {
        source.local.zip(hit.peer).is_some_and(|(listener, peer)| {
            listener == peer
                || listener.port() == peer.port() && listener.ip().is_unspecified() && is_ours(peer)
        })
    })
}

pub(super) fn behind_that_neighbour(window: &Window, cause: &Finding, effect: &Finding) -> bool {
    let is_gateway = |address| {
        window.now.default_routes.iter().flatten().any(|route| route.gateway == Some(address))
    };
    covers(cause, effect, |source, hit| {
        source.peer.zip(hit.peer).is_some_and(|(silent, peer)| {
            silent.ip() == peer.ip()
                || is_gateway(silent.ip())
                    && silent.is_ipv4() == peer.is_ipv4()
                    && !peer.ip().is_loopback()
        })
    })
}

pub(super) fn cause_is_critical(_: &Window, cause: &Finding, _: &Finding) -> bool {
    cause.severity == Severity::Critical
}

/// One dropped buffer can hold many segments, so the cause may count fewer than the effect.
pub(super) fn enough_to_explain(_: &Window, cause: &Finding, effect: &Finding) -> bool {
    cause.per_s * 10.0 >= effect.per_s
}

pub(super) fn impairment_loses_packets(window: &Window, cause: &Finding, effect: &Finding) -> bool {
    let on_that_device =
        |dev: &String| cause.subjects.iter().any(|subject| subject.interface.as_ref() == Some(dev));
    window
        .now
        .impairments
        .iter()
        .flatten()
        .filter(|impairment| on_that_device(&impairment.dev))
        .filter(|impairment| impairment.aim.as_ref().is_none_or(|aim| is_aimed_at(aim, effect)))
        .any(|impairment| {
            // Light loss resends data; it does not silence a peer.
            let heavy = impairment.effects.loss.fraction() >= 0.2 || impairment.effects.loss_model;
            heavy || effect.id == RuleId::TcpRetransmits && impairment.dropped_packets > 0
        })
}

fn is_aimed_at(aim: &Aim, effect: &Finding) -> bool {
    let covers = |subject: &Subject| {
        let ports = [subject.local, subject.peer]
            .map(|end| end.map(|end| end.port()).filter(|&port| port != 0));
        aim.may_cover_tcp(subject.peer.map(|peer| peer.ip()), ports)
    };
    effect.subjects.iter().all(covers)
}
