//! One cause gives one finding: what it brings about becomes its evidence.

use std::net::SocketAddr;

use crate::evidence::impairment::Aim;
use crate::evidence::window::Window;
use crate::finding::{Finding, Severity, Subject};

/// Whether this cause (first) accounts for this effect (second). It must be specific enough that
/// two separate faults stay two findings.
type Link = fn(&Window, &Finding, &Finding) -> bool;

const UNANSWERED: &[&str] = &["connect-timeouts", "peer-not-acking"];
const LOCAL_LOSS: [&str; 5] =
    ["qdisc-drops", "interface-drops", "nic-throttled", "softnet-backlog", "tcp-receive-buffer"];

/// (causes, effects, link), from the far end of each chain to its root.
const CHAINS: &[(&[&str], &[&str], Link)] = &[
    (&["accept-queue-overflow", "syn-queue-overflow"], UNANSWERED, reaches_that_listener),
    (&["accept-queue-overflow"], &["syn-queue-overflow"], same_local),
    (&["fd-limit"], &["accept-queue-overflow"], process_is_out_of_files),
    (&["close-wait-leak"], &["fd-limit"], leak_fills_the_table),
    (
        &["neighbour-unreachable"],
        &["connect-timeouts", "peer-not-acking", "connection-refused"],
        behind_that_neighbour,
    ),
    (&["neighbour-table-full"], &["neighbour-unreachable"], cause_is_critical),
    (&["conntrack-full"], &["connect-timeouts"], cause_is_critical),
    (&["tcp-send-queue-stall"], &["peer-not-acking", "pmtu-blackhole"], same_local),
    (&LOCAL_LOSS, &["tcp-retransmits"], enough_to_explain),
    (
        &["netem-active"],
        &["tcp-retransmits", "connect-timeouts", "peer-not-acking"],
        impairment_loses_packets,
    ),
    (&["softnet-backlog"], &["interface-drops", "ip-reassembly"], enough_to_explain),
    (&["slow-reader"], &["slow-peer"], other_end),
    (&["slow-reader"], &["tcp-receive-buffer"], buffer_is_not_to_blame),
    (&["tcp-memory"], &["tcp-receive-buffer"], |_, _, _| true),
    (&["too-many-orphans"], &["slow-peer", "peer-not-acking"], holds_those_orphans),
    (&["port-exhaustion"], &["short-connections"], same_peer),
];

pub(super) fn side_effects(window: &Window, mut findings: Vec<Finding>) -> Vec<Finding> {
    for (causes, effects, link) in CHAINS {
        let (candidates, mut rest): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|finding| effects.contains(&finding.id));
        for effect in candidates {
            // Only the past explains the past.
            let in_step =
                |cause: &Finding| (cause.active == Some(false)) == (effect.active == Some(false));
            match rest.iter_mut().find(|cause| {
                causes.contains(&cause.id) && in_step(cause) && link(window, cause, &effect)
            }) {
                Some(cause) => absorb(cause, effect),
                None => rest.push(effect),
            }
        }
        findings = rest;
    }
    findings
}

fn absorb(cause: &mut Finding, effect: Finding) {
    if !cause.side_effects.contains(&effect.id) {
        let detail = effect.evidence.first().map(|line| format!(" ({line})")).unwrap_or_default();
        cause.evidence.push(format!("as a result, {}{detail}", effect.title));
    }
    for id in std::iter::once(effect.id).chain(effect.side_effects) {
        if !cause.side_effects.contains(&id) {
            cause.side_effects.push(id);
        }
    }
    // An impairment is as bad as it was meant to be.
    if cause.id != "netem-active" {
        cause.severity = cause.severity.max(effect.severity);
    }
}

/// Every subject of the effect goes with some subject of the cause.
fn covers(cause: &Finding, effect: &Finding, pair: impl Fn(&Subject, &Subject) -> bool) -> bool {
    !effect.subjects.is_empty()
        && effect.subjects.iter().all(|hit| cause.subjects.iter().any(|source| pair(source, hit)))
}

fn same_local(_: &Window, cause: &Finding, effect: &Finding) -> bool {
    covers(cause, effect, |source, hit| source.local.is_some() && source.local == hit.local)
}

fn same_peer(_: &Window, cause: &Finding, effect: &Finding) -> bool {
    covers(cause, effect, |source, hit| source.peer.is_some() && source.peer == hit.peer)
}

fn same_process(cause: &Finding, effect: &Finding) -> bool {
    covers(cause, effect, |source, hit| source.pid.is_some() && source.pid == hit.pid)
}

fn holds_those_orphans(_: &Window, cause: &Finding, effect: &Finding) -> bool {
    let port = |subject: &Subject| subject.local.map(|local| local.port());
    covers(cause, effect, |source, hit| {
        hit.pid.is_none() && (source.peer == hit.peer || port(source) == port(hit))
    })
}

fn other_end(_: &Window, cause: &Finding, effect: &Finding) -> bool {
    let mirrors = |hit: &Subject| {
        cause.subjects.iter().any(|source| source.local == hit.peer && source.peer == hit.local)
    };
    effect.subjects.iter().any(mirrors)
}

fn reaches_that_listener(window: &Window, cause: &Finding, effect: &Finding) -> bool {
    let is_ours = |peer: SocketAddr| {
        peer.ip().is_loopback()
            || window.now.tcp.as_ref().is_ok_and(|census| census.sources.contains_key(&peer.ip()))
    };
    covers(cause, effect, |source, hit| {
        source.local.zip(hit.peer).is_some_and(|(listener, peer)| {
            listener == peer
                || listener.port() == peer.port() && listener.ip().is_unspecified() && is_ours(peer)
        })
    })
}

fn process_is_out_of_files(_: &Window, cause: &Finding, effect: &Finding) -> bool {
    cause.severity == Severity::Critical && same_process(cause, effect)
}

fn leak_fills_the_table(window: &Window, cause: &Finding, effect: &Finding) -> bool {
    let pid = effect.subjects.first().and_then(|subject| subject.pid);
    let leaked = window
        .now
        .tcp
        .iter()
        .flat_map(crate::evidence::tcp_summary::Census::groups)
        .filter(|(group, _)| group.pid == pid);
    let leaked: u64 = leaked.map(|(_, tally)| u64::from(tally.close_wait)).sum();
    let mut processes = window.now.processes.iter().flat_map(|processes| &processes.visible);
    same_process(cause, effect)
        && processes
            .any(|process| Some(process.owner.pid) == pid && leaked * 2 > process.open_files)
}

fn behind_that_neighbour(window: &Window, cause: &Finding, effect: &Finding) -> bool {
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

fn cause_is_critical(_: &Window, cause: &Finding, _: &Finding) -> bool {
    cause.severity == Severity::Critical
}

/// One dropped buffer can hold many segments, so the cause may count fewer than the effect.
fn enough_to_explain(_: &Window, cause: &Finding, effect: &Finding) -> bool {
    cause.per_s * 10.0 >= effect.per_s
}

fn impairment_loses_packets(window: &Window, cause: &Finding, effect: &Finding) -> bool {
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
            heavy || effect.id == "tcp-retransmits" && impairment.dropped_packets > 0
        })
}

fn buffer_is_not_to_blame(window: &Window, cause: &Finding, effect: &Finding) -> bool {
    same_local(window, cause, effect) && super::loss::small_receive_buffers(window).is_empty()
}

fn is_aimed_at(aim: &Aim, effect: &Finding) -> bool {
    let covers = |subject: &Subject| {
        let ports = [subject.local, subject.peer]
            .map(|end| end.map(|end| end.port()).filter(|&port| port != 0));
        aim.may_cover_tcp(subject.peer.map(|peer| peer.ip()), ports)
    };
    effect.subjects.iter().all(covers)
}
