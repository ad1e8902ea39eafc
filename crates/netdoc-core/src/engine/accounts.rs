//! Accounts for every symptom: a finding explains it, or it is reported as it is.

use crate::analysis::symptoms::SIGNS_OF_LOAD;
use crate::detect::prelude::*;

/// The most symptoms that are added to the evidence of one finding.
const MOST_QUOTED: usize = 3;

/// Marks the symptoms that these findings explain, and returns the place of each one's finding.
pub(super) fn claim(findings: &[Finding], symptoms: &mut [Symptom]) -> Vec<Option<usize>> {
    let claimant = |symptom: &Symptom| {
        findings.iter().position(|finding| {
            let ids = [&finding.id].into_iter().chain(&finding.side_effects);
            // Counters are read just after the events, so a burst at the end of one round of a watch
            // has its events in the next. Only the kernel's reason ties them to the quiet finding.
            let applies =
                |claim: &&Claim| finding.is_current() || matches!(claim, Claim::Reasons(_));
            let mut claims = ids.flat_map(|id| id.rule().explains).filter(applies);
            finding.severity > Severity::Info && claims.any(|claim| claim.holds(finding, symptom))
        })
    };
    let mut places: Vec<_> = symptoms.iter().map(claimant).collect();
    // What explains the drops of a service also explains what their loss does to it.
    let drops: Vec<_> = (0..symptoms.len())
        .filter(|&index| symptoms[index].kind == SymptomKind::Dropped && places[index].is_some())
        .collect();
    for index in
        (0..symptoms.len()).filter(|&index| EFFECTS_OF_LOSS.contains(&symptoms[index].kind))
    {
        let cause = drops.iter().find(|&&drop| symptoms[drop].is_of_same_service(&symptoms[index]));
        places[index] = places[index].or(cause.and_then(|&drop| places[drop]));
    }
    for (symptom, place) in symptoms.iter_mut().zip(&places) {
        symptom.explained_by = place.map(|place| findings[place].id).or(symptom.explained_by);
    }
    places
}

/// After side effects are merged: each finding says whom it harms.
pub(super) fn settle(findings: &mut [Finding], symptoms: &mut [Symptom]) {
    let places = claim(findings, symptoms);
    let mut quoted = vec![0; findings.len()];
    for (symptom, place) in symptoms.iter_mut().zip(places) {
        let Some(place) = place else {
            let merged_into = |id| findings.iter().find(|finding| finding.is_or_causes(id));
            symptom.explained_by = symptom.explained_by.and_then(merged_into).map(|it| it.id);
            continue;
        };
        let (finding, line) = (&mut findings[place], symptom.describe());
        // The rule has judged the share of these, and found it harmful.
        let is_judged = symptom.has_reason(SIGNS_OF_LOAD) || symptom.has_reason("TC_INGRESS");
        let is_harmful = symptom.is_harmful() || is_judged && symptom.count > 1;
        let is_the_finding = matches!(symptom.kind, SymptomKind::Unread | SymptomKind::Queued);
        if finding.id == RuleId::UnexplainedFailures {
            symptom.explained_by = None;
        } else if is_harmful
            && !is_the_finding
            && symptom.service.is_some()
            && quoted[place] < MOST_QUOTED
        {
            quoted[place] += 1;
            finding.evidence.push(line.into());
            finding.add_subject(symptom.subject.clone());
        }
    }
}
