//! `doctor` with several hosts in `--from`, side by side.

use std::collections::BTreeMap;
use std::io;

use netdoc_core::engine;
use netdoc_core::evidence::capture::{Capture, NotExamined};
use netdoc_core::evidence::sysctls::SYSCTLS;
use netdoc_core::finding::{Diagnosis, Finding, RuleId, Severity, Skipped};
use netdoc_core::util::units::show;
use schemars::JsonSchema;
use serde::Serialize;

use crate::input::capture::{Hosts, Provenance, view_not_examined};
use crate::render::{Cell, Column, Output, Report, Tone};

/// They differ between any two hosts.
const NOT_SETTINGS: [&str; 4] =
    ["fs.file-nr", "kernel.hostname", "kernel.random.boot_id", "net.netfilter.nf_conntrack_count"];

#[derive(Serialize, JsonSchema)]
pub(super) struct Fleet {
    /// The report of each host, in the order of `--from`.
    hosts: Vec<Host>,
    /// For each kind of finding, which hosts have it. The worst comes first.
    comparison: Vec<Spread>,
    /// For each sysctl that differs between the hosts: its values, and the hosts that have each value.
    differing_settings: BTreeMap<&'static str, BTreeMap<String, Vec<String>>>,
    /// The findings of all hosts together.
    pub(super) findings: Vec<Finding>,
    /// The checks that could not run on any of the hosts.
    skipped: Vec<Skipped>,
    /// The files and the parts of hosts that netdoc could not examine. The report says nothing about them.
    pub(super) not_examined: Vec<NotExamined>,
}

#[derive(Serialize, JsonSchema)]
struct Host {
    /// The host's name. It is the file's name or path if the host's name is unknown or not unique.
    #[serde(rename = "host")]
    name: String,
    /// The path that was read.
    source: String,
    #[serde(flatten)]
    diagnosis: Diagnosis,
    #[serde(flatten)]
    provenance: Provenance,
}

#[derive(Serialize, JsonSchema)]
struct Spread {
    /// The finding's id.
    id: RuleId,
    /// The worst severity that it has on any host.
    severity: Severity,
    /// The hosts that have this finding.
    found_on: Vec<String>,
    /// The hosts where the check ran and found nothing.
    not_on: Vec<String>,
    /// The hosts where the check could not run.
    unknown_on: Vec<String>,
}

impl Host {
    fn not_examined(&self) -> impl Iterator<Item = NotExamined> {
        let parts = self.provenance.not_examined.iter().map(|NotExamined { part, reason }| {
            NotExamined::new(format!("{part} of {}", self.name), reason)
        });
        let whole = NotExamined::new(&self.name, "no check could run on its evidence");
        parts.chain((self.diagnosis.checks == 0).then_some(whole))
    }

    fn has(&self, id: RuleId) -> Option<bool> {
        let has = self.diagnosis.findings.iter().any(|finding| finding.is_or_causes(id));
        let is_skipped = self.diagnosis.skipped.iter().any(|skipped| skipped.id == id);
        (has || self.diagnosis.checked.contains(&id) && !is_skipped).then_some(has)
    }
}

/// Includes the findings of the other namespaces in a snapshot that was taken with `--all-netns`.
fn diagnose(capture: &Capture) -> Diagnosis {
    let mut diagnosis = engine::diagnose(&capture.window, engine::Command::Doctor);
    let mut of_namespaces = Vec::new();
    for (identity, window) in capture.namespaces.iter().flatten() {
        let found = engine::diagnose_other_namespace(
            identity,
            window,
            engine::Command::Doctor,
            &diagnosis.findings,
        );
        for mut finding in found.findings {
            finding
                .evidence
                .push(format!("this is in the network namespace {}", identity.name).into());
            of_namespaces.push(finding);
        }
    }
    diagnosis.findings.append(&mut of_namespaces);
    diagnosis.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    diagnosis
}

impl Fleet {
    fn view_verdict(&self, out: &mut Output) -> io::Result<()> {
        let has_fault = |host: &&Host| host.diagnosis.worst() > Some(Severity::Info);
        let (sick, all) = (self.hosts.iter().filter(has_fault).count(), self.hosts.len());
        view_not_examined(&self.not_examined, out)?;
        if sick > 0 {
            out.verdict(Tone::Bad, &format!("netdoc found a fault on {sick} of {all} hosts."))
        } else if self.findings.is_empty() && !self.not_examined.is_empty() {
            out.verdict(Tone::Warn, "The rest shows no fault on any of these hosts.")
        } else if self.findings.is_empty() {
            out.verdict(
                Tone::Strong,
                "The checks that could run found nothing on any of these hosts.",
            )
        } else {
            out.verdict(Tone::Strong, "These hosts have only informational findings.")
        }
    }

    pub(super) fn of(inputs: Vec<Hosts>) -> Self {
        let (mut hosts, mut settings, mut not_examined) = (Vec::new(), Vec::new(), Vec::new());
        let captures = inputs.into_iter().flat_map(|mut input| {
            not_examined.append(&mut input.not_examined);
            input.captures
        });
        for (path, mut capture) in captures {
            capture.note_uncounted_firewall_rules();
            let (sysctls, source) = (&capture.window.now.sysctls, path.display().to_string());
            let short =
                path.file_name().map_or(source.clone(), |name| name.to_string_lossy().into_owned());
            settings.push(SYSCTLS.iter().map(|key| sysctls.get(*key).cloned()).collect::<Vec<_>>());
            let (diagnosis, provenance) = (diagnose(&capture), Provenance::from(&capture));
            hosts.push(Host {
                name: sysctls.get("kernel.hostname").cloned().unwrap_or(short),
                source,
                diagnosis,
                provenance,
            });
        }
        if hosts.iter().map(|host| &host.name).collect::<std::collections::BTreeSet<_>>().len()
            < hosts.len()
        {
            for host in &mut hosts {
                host.name.clone_from(&host.source);
            }
        }
        not_examined.extend(hosts.iter().flat_map(Host::not_examined));
        let mut findings: Vec<Finding> =
            hosts.iter().flat_map(|host| host.diagnosis.findings.clone()).collect();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        let mut comparison: Vec<Spread> = Vec::new();
        for &Finding { id, severity, .. } in &findings {
            let on = |state| {
                hosts
                    .iter()
                    .filter(|host| host.has(id) == state)
                    .map(|host| host.name.clone())
                    .collect()
            };
            if comparison.iter().all(|known| known.id != id) {
                comparison.push(Spread {
                    id,
                    severity,
                    found_on: on(Some(true)),
                    not_on: on(Some(false)),
                    unknown_on: on(None),
                });
            }
        }
        let by_value = |(place, key): (usize, &&'static str)| {
            let mut values: BTreeMap<String, Vec<String>> = BTreeMap::new();
            for (host, value) in hosts
                .iter()
                .zip(&settings)
                .filter_map(|(host, settings)| Some((host, settings[place].clone()?)))
            {
                values.entry(value).or_default().push(host.name.clone());
            }
            (values.len() > 1 && !NOT_SETTINGS.contains(key)).then_some((*key, values))
        };
        let skipped = hosts.iter().take(1).flat_map(|first| &first.diagnosis.skipped);
        Self {
            not_examined,
            skipped: skipped
                .filter(|skipped| hosts.iter().all(|host| host.has(skipped.id).is_none()))
                .cloned()
                .collect(),
            differing_settings: SYSCTLS.iter().enumerate().filter_map(by_value).collect(),
            hosts,
            comparison,
            findings,
        }
    }
}

impl Report for Fleet {
    const COMMAND: &'static str = "doctor";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        self.view_verdict(out)?;
        for Host { name, diagnosis, provenance, .. } in &self.hosts {
            out.prose(
                Tone::Strong,
                &format!(
                    "== {name}: {} ran, {} skipped",
                    show::plural(diagnosis.checks as u64, "check"),
                    diagnosis.skipped.len()
                ),
            )?;
            provenance.view(out)?;
            out.blank()?;
            out.findings(&diagnosis.findings)?;
        }
        let names = |names: &[String]| Cell::new(names.join(" "));
        if !self.comparison.is_empty() {
            let row = |spread: &Spread| {
                [
                    Cell::new(spread.id.name()).tone(Tone::of(spread.severity)),
                    names(&spread.found_on),
                    names(&spread.not_on),
                    names(&spread.unknown_on),
                ]
            };
            out.table(
                [
                    Column::text("FINDING"),
                    Column::prose("FOUND ON"),
                    Column::prose("NOT ON"),
                    Column::prose("UNKNOWN ON"),
                ],
                self.comparison.iter().map(row),
            )?;
        }
        if !self.differing_settings.is_empty() {
            let rows = self.differing_settings.iter().flat_map(|(key, values)| {
                values
                    .iter()
                    .map(|(value, hosts)| [Cell::new(*key), Cell::new(value), names(hosts)])
            });
            out.blank()?;
            out.table(
                [Column::text("SETTING THAT DIFFERS"), Column::prose("VALUE"), Column::prose("ON")],
                rows,
            )?;
        }
        out.skipped(&self.skipped)
    }
}
