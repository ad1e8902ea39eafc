//! A file for each kind of finding, and the one engine that runs them for every command.
//!
//! A detector is a pure function. It finds nothing, gives findings, or fails with the reason why
//! its evidence is missing; the check is then listed as skipped.
#![expect(clippy::unnecessary_wraps, reason = "all detectors of one kind have one type")]

#[path = "../rules/dns/behind_resolved.rs"]
mod behind_resolved;
#[path = "../detect/checks.rs"]
mod checked;
#[path = "../detect/culprit.rs"]
mod culprit;
#[path = "../engine/mod.rs"]
mod engine;
#[path = "../detect/failed_connect.rs"]
mod failed_connect;

#[path = "../rules/netfilter/firewall_in_check.rs"]
mod firewall_in_check;

#[path = "../rules/host_limits/kernel_table.rs"]
mod kernel_table;
#[path = "../rules/connections/listener_samples.rs"]
mod listener_samples;
#[path = "../detect/logged.rs"]
mod logged;
#[path = "../engine/missing_owners.rs"]
mod missing_owners;
#[path = "../engine/other_namespace.rs"]
mod other_namespace;
#[path = "../detect/paths.rs"]
mod path_words;
#[path = "../detect/pcap_incidents.rs"]
mod pcap_incidents;

#[path = "../rules/tcp/queue_drain.rs"]
mod queue_drain;
#[path = "../detect/rule.rs"]
mod rule;
#[path = "../engine/side_effects.rs"]
mod side_effects;
#[path = "../rules/tcp/stalls.rs"]
mod stalls;
#[path = "../detect/stuck.rs"]
mod stuck;
#[path = "../detect/tolerance.rs"]
mod tolerance;

pub use engine::{Evidence, diagnose};
pub use missing_owners::{MissingOwners, missing_owners};
pub use other_namespace::diagnose_other_namespace;
pub use rule::{Command, Rule};

/// What nearly every rule uses.
mod prelude {
    pub(super) use super::culprit::{counter_lines, who};
    pub(super) use super::logged::{Logged, program_errors};
    pub(super) use super::rule::{Command, Detector, Rule};
    pub(super) use super::tolerance::{Tolerance, judge};
    pub(super) use crate::advice::programs::{Setting, own_setting};
    pub(super) use crate::advice::sysctl::{self, raise, with_headroom};
    pub(super) use crate::evidence::log::{KernelMessage, ProgramError};
    pub(super) use crate::evidence::window::{Reading, Window};
    pub(super) use crate::finding::Place::{self, Examined, ItsHost, OtherHost};
    pub(super) use crate::finding::{Finding, RuleId, Severity, Subject, Text, Words};
    pub(super) use crate::util::units::show;
    pub(super) use crate::{Known, Missing, change, look, text, words};
}

macro_rules! declare_rules {
    ($($folder:ident { $($variant:ident = $name:literal in $file:ident,)* })*) => {
        $(mod $folder { $(pub(super) mod $file;)* })*

        impl crate::finding::RuleId {
            pub fn rule(self) -> &'static Rule {
                match self { $($(Self::$variant => &$folder::$file::RULE,)*)* }
            }
        }
    };
}

crate::registry::with_all_rules!(declare_rules);
