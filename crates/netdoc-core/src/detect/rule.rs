//! What the file of a rule declares.

use std::collections::BTreeSet;

use super::Command;
use super::claims::Claim;
use super::relations::Explains;
use super::source::Detector;
use crate::Missing;
use crate::evidence::window::Window;
use crate::finding::RuleId;

/// The three texts are its entry in `netdoc explain` and in the manual.
pub struct Rule {
    pub cause: &'static str,
    pub fires_when: &'static str,
    pub remedy: &'static str,
    /// In any order.
    pub(crate) detectors: &'static [&'static dyn Detector],
    /// The commands besides `doctor` that show its findings about a host.
    pub(crate) also_in: &'static [Command],
    /// The symptoms that its findings account for.
    pub(crate) explains: &'static [Claim],
    /// The faults that can cause this one. Its finding is merged into the first that explains it.
    pub(crate) caused_by: &'static [(RuleId, Explains)],
    /// The more serious faults that this one can cause. Its finding is merged into such a finding.
    pub(crate) leads_to: &'static [(RuleId, Explains)],
    /// Says which part of a host could not be checked, though the detector ran.
    pub(crate) not_checked: Option<fn(&Window) -> Option<Missing>>,
    /// Its figures are the whole host's, even when they are read inside a namespace.
    pub(crate) is_host_wide: bool,
    /// Where all namespaces are sampled, its evidence is read only once, for all of them.
    pub(crate) is_read_once: bool,
    /// Someone set this fault up on purpose, so its side effects do not make it more severe.
    pub(crate) is_deliberate: bool,
}

impl Rule {
    pub(crate) const DEFAULT: Self = Self {
        cause: "",
        fires_when: "",
        remedy: "",
        detectors: &[],
        also_in: &[],
        explains: &[],
        caused_by: &[],
        leads_to: &[],
        not_checked: None,
        is_host_wide: false,
        is_read_once: false,
        is_deliberate: false,
    };

    /// The faults into whose findings this rule's findings can be merged.
    pub(crate) fn folds_into(&self) -> impl Iterator<Item = &(RuleId, Explains)> {
        self.caused_by.iter().chain(self.leads_to)
    }

    pub(crate) fn commands(&self, detector: &dyn Detector) -> Vec<Command> {
        let first = detector.command();
        [&[first][..], if first == Command::Doctor { self.also_in } else { &[] }].concat()
    }

    /// The names of the commands that can show its findings.
    pub fn shown_by(&self) -> Vec<String> {
        let commands_of = |with_pastes: bool| -> BTreeSet<Command> {
            let detectors = self.detectors.iter().filter(|each| with_pastes || !each.needs_paste());
            detectors.flat_map(|detector| self.commands(*detector)).collect()
        };
        let live = commands_of(false);
        let name = |command: Command| {
            command.name() + if live.contains(&command) { "" } else { " --from" }
        };
        commands_of(true).into_iter().map(name).collect()
    }
}
