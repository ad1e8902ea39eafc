//! Which processes are still to be looked up, for sockets that were listed without them.
//!
//! Finding the process of every socket costs twice as much as listing the sockets.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::connections::close_wait_leak;
use super::diagnose;
use super::prelude::*;
use crate::evidence::socket::Socket;

/// `portcalc` names the process of a destination with this many sockets, also without a finding.
const LARGE_GROUP: u32 = 1000;

#[derive(Debug, PartialEq, Eq)]
pub enum MissingOwners {
    /// All owners are needed, because a rule counts the sockets of each process.
    All,
    /// Only the owners of the sockets with these inodes are needed.
    Of(BTreeSet<u32>),
}

/// What the findings of this command need, to name their culprits.
pub fn missing_owners(window: &Window, command: Command) -> MissingOwners {
    let has_findings = !diagnose(window, command).findings.is_empty();
    let tcp = window.now.tcp.as_ref().ok();
    // One process can leak a few connections to each of many services.
    let may_leak = tcp.is_some_and(|summary| {
        let all = summary.merged(|_, _| Some(()));
        all.values().any(|all| close_wait_leak::is_leak(window, all))
    });
    let findings = if has_findings { before_folding(window) } else { Vec::new() };
    let is_of_bound_ports = |(id, subject): &(RuleId, Subject)| {
        *id == RuleId::PortExhaustion && subject.local.or(subject.peer).is_none()
    };
    if may_leak && (has_findings || command == Command::Doctor)
        || findings.iter().any(is_of_bound_ports)
    {
        return MissingOwners::All;
    }

    let named: BTreeSet<SocketAddr> =
        findings.iter().flat_map(|(_, subject)| [subject.local, subject.peer]).flatten().collect();
    let is_named = |socket: &&Socket| named.contains(&socket.local) || named.contains(&socket.peer);
    let listeners = tcp.iter().flat_map(|summary| &summary.services.listeners);
    let udp = window.now.udp.iter().flat_map(|udp| &udp.troubled);
    let mut sockets: Vec<&Socket> =
        listeners.map(|listener| &listener.socket).chain(udp).filter(is_named).collect();
    // A finding names only the first of its connections, and the others may be another process's.
    let suspects = tcp.iter().flat_map(|summary| &summary.suspects);
    for kind in suspects.filter(|kind| kind.values().any(|socket| is_named(&socket))) {
        sockets.extend(kind.values());
    }
    let groups = tcp.iter().flat_map(|summary| &summary.groups).filter(|(group, tally)| {
        named.contains(&group.service.address())
            || command == Command::Portcalc
                && group.source.is_some()
                && tally.sockets >= LARGE_GROUP
    });
    let inodes = sockets
        .into_iter()
        .map(|socket| (&socket.owner, socket.inode))
        .chain(groups.map(|(_, tally)| (&tally.owner, tally.example_inode)))
        .filter_map(|(owner, inode)| (owner.is_none() && inode != 0).then_some(inode));
    MissingOwners::Of(inodes.collect())
}

/// The subjects of all findings, since a side effect names its process in the evidence of its cause.
fn before_folding(window: &Window) -> Vec<(RuleId, Subject)> {
    let mut subjects = Vec::new();
    for &id in RuleId::ALL {
        for detector in id.rule().detectors {
            if let Detector::Host(_, detect) | Detector::Live(_, detect) = detector {
                let found = detect(window).into_iter().flatten();
                subjects.extend(found.flat_map(|found| found.subjects).map(|each| (id, each)));
            }
        }
    }
    subjects
}
