//! Runs the rules on the evidence that a command has, and puts their findings in order.

use std::cmp::Reverse;

use super::failed_connect::FailedConnect;
use super::prelude::*;
use super::{logged, pcap_incidents, side_effects};
use crate::analysis::limits::Limit;
use crate::analysis::pcap::Conclusion;
use crate::analysis::ports::{Budget, Demand};
use crate::evidence::check::Check;
use crate::evidence::dns::NameLookup;
use crate::evidence::path::Path;
use crate::evidence::probes::{LoadResult, PathMtu};
use crate::finding::{Diagnosis, Site, Skipped};

/// The most findings with the same id that are shown. More would hide the other findings.
const MOST_FINDINGS: usize = 5;

/// A detector for a kind of evidence that is absent here is neither run nor listed as skipped.
#[derive(Default, Clone, Copy)]
pub struct Evidence<'a> {
    pub host: Option<&'a Window>,
    pub port_demand: Option<(&'a Budget, &'a Demand)>,
    /// Each limit, with the value that a planned number of connections needs.
    pub limits: Option<&'a [Limit]>,
    pub load: Option<&'a LoadResult>,
    pub path_mtu: Option<&'a PathMtu>,
    pub dns: Option<&'a NameLookup>,
    pub check: Option<&'a Check>,
    pub path: Option<&'a Path>,
    pub pcap: Option<&'a Conclusion>,
}

impl<'a> From<&'a Window> for Evidence<'a> {
    fn from(window: &'a Window) -> Self {
        Self { host: Some(window), ..Self::default() }
    }
}

impl Evidence<'_> {
    fn is_saved(&self) -> bool {
        self.host.is_some_and(|window| !window.now.is_fresh)
            || self.pcap.is_some_and(|capture| !capture.is_live)
            || self.path.is_some_and(|path| path.tool.is_some())
    }

    fn run(&self, detector: &Detector) -> Option<Known<Vec<Finding>>> {
        let at_most_one = |finding| Ok(Vec::from_iter(finding));
        Some(match *detector {
            Detector::Host(_, detect) | Detector::Live(_, detect) => detect(self.host?),
            Detector::KernelLog(_, detect) => self
                .host?
                .now
                .kernel_log
                .as_ref()
                .map_err(Clone::clone)
                .map(|_| self.host.map_or_else(Vec::new, detect)),
            Detector::Pasted(_, detect) => {
                Ok(detect(self.host.filter(|window| window.now.from_text)?)?)
            }
            Detector::PortDemand(detect) => {
                at_most_one(detect(self.port_demand?.0, self.port_demand?.1))
            }
            Detector::Limits(detect) => detect(&self.host?.now, self.limits?),
            Detector::Load(detect) => at_most_one(detect(self.load?)),
            Detector::PathMtu(detect) => detect(self.path_mtu?),
            Detector::Dns(detect) => detect(self.dns?),
            Detector::Check(detect) => detect(self.check?),
            Detector::Connect(detect) => {
                at_most_one(FailedConnect::of(self.check?).as_ref().and_then(detect))
            }
            Detector::Path(detect) => at_most_one(detect(self.path?)),
            Detector::Pcap(detect) => pcap_incidents::findings(self.pcap?, detect),
        })
    }
}

/// Runs every rule that there is evidence for, and keeps what this command shows.
///
/// The rules of other commands run too, since one may find the cause of a finding that is shown.
pub fn diagnose<'a>(evidence: impl Into<Evidence<'a>>, command: Command) -> Diagnosis {
    let evidence = evidence.into();
    let (mut diagnosis, mut findings, mut shown) = (Diagnosis::default(), Vec::new(), Vec::new());
    let is_paste = evidence.host.is_some_and(|window| window.now.from_text);
    for &id in RuleId::ALL {
        let (rule, mut has_run, mut reason, mut of_rule) = (id.rule(), false, None, Vec::new());
        let applies = |detector: &&Detector| !(is_paste && matches!(detector, Detector::Live(..)));
        for (place, detector) in rule.detectors.iter().filter(applies).enumerate() {
            let Some(outcome) = evidence.run(detector) else { continue };
            let is_extra = matches!(detector, Detector::KernelLog(..) | Detector::Pasted(..));
            let has_found = outcome.as_ref().is_ok_and(|found| !found.is_empty());
            if detector.commands().any(|each| each == command) {
                shown.push(id);
                if is_extra && place > 0 {
                    // A log that shows nothing does not replace the rule's main evidence.
                    has_run |= has_found || outcome.is_ok() && is_paste;
                    reason = reason.filter(|_| !has_found);
                } else {
                    has_run |= outcome.is_ok();
                    reason = reason.or_else(|| match &outcome {
                        Ok(_) => rule.not_checked?(evidence.host?),
                        Err(missing) => Some(missing.to_string()),
                    });
                }
            }
            let found = outcome.into_iter().flatten().map(|found| Finding { id, ..found });
            match evidence.host.filter(|_| is_extra) {
                Some(window) => logged::merge(window, &mut of_rule, found),
                None => of_rule.extend(found),
            }
        }
        findings.append(&mut of_rule);
        diagnosis.checks += usize::from(has_run);
        diagnosis.checked.extend(has_run.then_some(id));
        diagnosis.skipped.extend(reason.map(|reason| Skipped { id, reason }));
    }
    if let Some(window) = evidence.host {
        side_effects::fold(window, &mut findings);
        for finding in &mut findings {
            if finding.id.rule().is_host_wide && window.now.is_of_namespace() {
                let note = "these figures are for the whole host, not only for this namespace";
                finding.evidence.push(note.into());
            }
        }
    }
    findings.retain(|finding| shown.iter().any(|id| finding.is_or_causes(*id)));
    let site = Site { namespace: None, is_saved: evidence.is_saved() };
    for finding in &mut findings {
        finding.locate(&site);
    }
    findings.sort_by_key(|finding| {
        let may_be_side_effect =
            evidence.host.is_some() && finding.id.rule().folds_into().next().is_some();
        let is_past = finding.active == Some(false);
        (Reverse(finding.severity), is_past, may_be_side_effect, finding.rank, finding.id)
    });
    Diagnosis { findings: without_repeats(findings), ..diagnosis }
}

fn without_repeats(findings: Vec<Finding>) -> Vec<Finding> {
    let ids: Vec<RuleId> = findings.iter().map(|finding| finding.id).collect();
    let mut kept: Vec<Finding> = Vec::new();
    for finding in findings {
        let place = kept.iter().filter(|other| other.id == finding.id).count() + 1;
        if place < MOST_FINDINGS {
            kept.push(finding);
        } else if place == MOST_FINDINGS {
            let more = ids.iter().filter(|id| **id == finding.id).count() - MOST_FINDINGS;
            kept.push(finding.evidence((more > 0).then(|| {
                format!(
                    "netdoc left out {} of this kind",
                    show::plural(more as u64, "more finding")
                )
            })));
        }
    }
    kept
}
