//! What the file of a rule declares.

use std::collections::BTreeSet;

use super::failed_connect::FailedConnect;
use super::pcap_incidents::ServiceIncidents;
use super::prelude::*;
use super::side_effects::Explains;
use crate::analysis::limits::Limit;
use crate::analysis::ports::{Budget, Demand};
use crate::evidence::check::Check;
use crate::evidence::dns::NameLookup;
use crate::evidence::path::Path;
use crate::evidence::probes::{LoadResult, PathMtu};
use crate::evidence::snapshot::Snapshot;

/// The three texts are its entry in `netdoc explain` and in the manual.
pub struct Rule {
    pub cause: &'static str,
    pub fires_when: &'static str,
    pub remedy: &'static str,
    pub(super) detectors: &'static [Detector],
    /// The faults that can cause this one. Its finding is merged into the first that explains it.
    pub(super) caused_by: &'static [(RuleId, Explains)],
    /// The more serious faults that this one can cause. Its finding is merged into such a finding.
    pub(super) leads_to: &'static [(RuleId, Explains)],
    /// Says which part of a host could not be checked, though the detector ran.
    pub(super) not_checked: Option<fn(&Window) -> Option<String>>,
    /// Its figures are the whole host's, even when they are read inside a namespace.
    pub(super) is_host_wide: bool,
    /// Where all namespaces are sampled, its evidence is read only once, for all of them.
    pub(super) is_read_once: bool,
    /// Someone set this fault up on purpose, so its side effects do not make it more severe.
    pub(super) is_deliberate: bool,
}

/// A way to find a fault, by the kind of evidence that it reads.
pub(super) enum Detector {
    /// Reads the host's samples. The list has the commands that show its findings besides `doctor`.
    Host(&'static [Command], fn(&Window) -> Known<Vec<Finding>>),
    /// Like `Host`, for evidence that no paste has. On a paste it is neither run nor skipped.
    Live(&'static [Command], fn(&Window) -> Known<Vec<Finding>>),
    /// For a rule that also has other detectors, a missing log does not make it skipped.
    KernelLog(&'static [Command], fn(&Window) -> Vec<Finding>),
    /// None if the paste has no evidence of this kind. The check is then neither run nor skipped.
    Pasted(&'static [Command], fn(&Window) -> Option<Vec<Finding>>),
    PortDemand(fn(&Budget, &Demand) -> Option<Finding>),
    Limits(fn(&Snapshot, &[Limit]) -> Known<Vec<Finding>>),
    Load(fn(&LoadResult) -> Option<Finding>),
    PathMtu(fn(&PathMtu) -> Known<Vec<Finding>>),
    Dns(fn(&NameLookup) -> Known<Vec<Finding>>),
    Check(fn(&Check) -> Known<Vec<Finding>>),
    /// For a check in which no address accepted the connection.
    Connect(fn(&FailedConnect<'_>) -> Option<Finding>),
    Path(fn(&Path) -> Option<Finding>),
    Pcap(fn(&ServiceIncidents<'_>) -> Option<Finding>),
}

/// The commands that show findings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Command {
    Doctor,
    Drops,
    Conns,
    UdpConns,
    Keepalive,
    Portcalc,
    Cpu,
    Limits,
    Load,
    Check,
    Path,
    Mtu,
    Dns,
    Pcap,
}

impl Command {
    pub fn name(self) -> String {
        match self {
            Self::UdpConns => "conns -u".into(),
            other => format!("{other:?}").to_lowercase(),
        }
    }
}

impl Detector {
    pub(super) fn commands(&self) -> impl Iterator<Item = Command> {
        let (first, others): (_, &[Command]) = match self {
            Self::Host(others, _)
            | Self::Live(others, _)
            | Self::KernelLog(others, _)
            | Self::Pasted(others, _) => (Command::Doctor, others),
            Self::PortDemand(_) => (Command::Portcalc, &[]),
            Self::Limits(_) => (Command::Limits, &[]),
            Self::Load(_) => (Command::Load, &[]),
            Self::PathMtu(_) => (Command::Mtu, &[]),
            Self::Dns(_) => (Command::Dns, &[]),
            Self::Check(_) | Self::Connect(_) => (Command::Check, &[]),
            Self::Path(_) => (Command::Path, &[]),
            Self::Pcap(_) => (Command::Pcap, &[]),
        };
        others.iter().copied().chain([first])
    }
}

impl Rule {
    pub(super) const DEFAULT: Self = Self {
        cause: "",
        fires_when: "",
        remedy: "",
        detectors: &[],
        caused_by: &[],
        leads_to: &[],
        not_checked: None,
        is_host_wide: false,
        is_read_once: false,
        is_deliberate: false,
    };

    /// The faults into whose findings this rule's findings can be merged.
    pub(super) fn folds_into(&self) -> impl Iterator<Item = &(RuleId, Explains)> {
        self.caused_by.iter().chain(self.leads_to)
    }

    /// Its evidence is the same in every namespace, or is read for the whole host at once.
    pub(super) fn is_of_whole_host(&self) -> bool {
        self.is_host_wide || self.is_read_once
    }

    /// The names of the commands that can show its findings.
    pub fn shown_by(&self) -> Vec<String> {
        let commands_of = |with_pasted: bool| -> BTreeSet<Command> {
            let detectors = self
                .detectors
                .iter()
                .filter(|detector| with_pasted || !matches!(detector, Detector::Pasted(..)));
            detectors.flat_map(Detector::commands).collect()
        };
        let needs_paste = matches!(self.detectors, [Detector::Pasted(..), ..]);
        let live = if needs_paste { BTreeSet::new() } else { commands_of(false) };
        let name = |command: Command| {
            command.name() + if live.contains(&command) { "" } else { " --from" }
        };
        commands_of(true).into_iter().map(name).collect()
    }
}
