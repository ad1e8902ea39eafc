//! Findings from the lines of a log, and how they join those from other evidence of the same fault.

use std::net::{IpAddr, SocketAddr};

use crate::evidence::log::{Details, Log, Occurrences};
use crate::rules::prelude::*;

const MOST_LINES_SHOWN: usize = 5;

/// The log lines that match any of the wanted messages. There is at least one line.
pub(super) struct Logged<'a> {
    pub(super) lines: Vec<&'a Occurrences>,
    is_pasted: bool,
    is_of_kernel: bool,
}

fn having<'a, Message: PartialEq>(
    log: &'a Log<Message>,
    messages: &[Message],
) -> Vec<&'a Occurrences> {
    log.iter().filter(|(message, _)| messages.contains(message)).map(|(_, lines)| lines).collect()
}

pub(super) fn program_errors<'a>(
    window: &'a Window,
    errors: &[ProgramError],
) -> Option<Logged<'a>> {
    let lines = having(&window.now.excerpts.program_errors, errors);
    (!lines.is_empty()).then_some(Logged { lines, is_pasted: true, is_of_kernel: false })
}

impl<'a> Logged<'a> {
    pub(super) fn by_kernel(window: &'a Window, messages: &[KernelMessage]) -> Option<Self> {
        let lines = having(window.now.kernel_log.as_ref().ok()?, messages);
        (!lines.is_empty()).then_some(Self {
            lines,
            is_pasted: window.now.from_text,
            is_of_kernel: true,
        })
    }

    /// One for each set of details.
    pub(super) fn each(&self) -> impl Iterator<Item = Self> {
        self.lines.iter().map(|lines| Self { lines: vec![lines], ..*self })
    }

    /// The details of the most frequent line.
    pub(super) fn details(&self) -> &'a Details {
        &self.lines[0].details
    }

    /// The addresses that the lines name, after a word such as "to". Empty if they name none.
    pub(super) fn addresses_after(&self, word: &str) -> String {
        let mut addresses: Vec<&str> = Vec::new();
        for address in self.lines.iter().filter_map(|lines| lines.details.address.as_deref()) {
            if !addresses.contains(&address) && addresses.len() < 3 {
                addresses.push(address);
            }
        }
        if addresses.is_empty() {
            String::new()
        } else {
            format!(" {word} {}", show::list(&addresses))
        }
    }

    /// The host and the port of the most frequent line.
    fn end(&self) -> Option<(&'a str, &'a str)> {
        let (host, port) = self.details().address.as_deref()?.rsplit_once(':')?;
        Some((host.trim_matches(['[', ']']), port))
    }

    pub(super) fn host(&self) -> Option<&'a str> {
        self.end().map(|(host, _)| host)
    }

    /// For a command.
    pub(super) fn host_and_port(&self) -> (Words, Words) {
        let (host, port) = self.end().unzip();
        (Words::or_blank(host, "HOST"), Words::or_blank(port, "PORT"))
    }

    /// `message` is what the lines say. On a live host, a finding from the log is about the past.
    pub(super) fn finding(
        &self,
        severity: Severity,
        title: impl Into<String>,
        message: &str,
    ) -> Finding {
        let describe = |lines: &&Occurrences| {
            let Details { interface, address, more, owner } = &lines.details;
            let writer = if self.is_of_kernel {
                "the kernel".into()
            } else {
                owner.as_ref().map_or("a program".into(), ToString::to_string)
            };
            let about: Vec<&str> =
                [address, more, interface].into_iter().flatten().map(String::as_str).collect();
            let about =
                if about.is_empty() { String::new() } else { format!(" ({})", about.join(", ")) };
            let when = lines.first_and_last_time.as_ref().map(|(first, last)| {
                if first == last {
                    format!(", at {first}")
                } else {
                    format!(", from {first} to {last}")
                }
            });
            let more = (lines.suppressed > 0).then(|| {
                format!(
                    "; rate limiting kept {} more out of the log",
                    show::count(lines.suppressed)
                )
            });
            let times =
                if lines.count == 1 { "once".into() } else { show::plural(lines.count, "time") };
            format!(
                "{writer} logged {message}{about} {times}{}{}",
                when.unwrap_or_default(),
                more.unwrap_or_default()
            )
        };
        let hidden = self.lines.len().saturating_sub(MOST_LINES_SHOWN) as u64;
        let subjects = self
            .lines
            .iter()
            .map(|lines| subject(&lines.details))
            .filter(|subject| *subject != Subject::default());
        Finding::new(severity, (!self.is_pasted).then_some(false), title)
            .evidence_lines(self.lines.iter().take(MOST_LINES_SHOWN).map(describe))
            .evidence(
                (hidden > 0).then(|| {
                    format!("the log has {} of this kind", show::plural(hidden, "more line"))
                }),
            )
            .subjects(subjects)
    }

    /// Like `finding`, for lines whose addresses are this host's own.
    pub(super) fn finding_about_local(
        &self,
        severity: Severity,
        title: impl Into<String>,
        message: &str,
    ) -> Finding {
        let mut finding = self.finding(severity, title, message);
        finding.subjects.iter_mut().for_each(|subject| subject.local = subject.peer.take());
        finding
    }
}

fn subject(details: &Details) -> Subject {
    let end = |text: &str| {
        let port_alone = || Some(SocketAddr::from(([0; 4], text.parse().ok()?)));
        text.parse()
            .ok()
            .or_else(|| Some((text.parse::<IpAddr>().ok()?, 0).into()))
            .or_else(port_alone)
    };
    Subject {
        peer: details.address.as_deref().and_then(end),
        interface: details.interface.clone(),
        ..Subject::process(details.owner.as_ref())
    }
}

fn may_be_the_same(one: &Finding, other: &Finding) -> bool {
    let port = |subject: &Subject| subject.local.map(|local| local.port());
    let agree = |a: &Subject, b: &Subject| {
        a.interface.is_some() && a.interface == b.interface
            || a.peer.is_some() && a.peer == b.peer
            || a.pid.is_some() && a.pid == b.pid
            || port(a).is_some() && port(a) == port(b)
    };
    one.subjects.is_empty()
        || other.subjects.is_empty()
        || one.subjects.iter().any(|a| other.subjects.iter().any(|b| agree(a, b)))
}

/// Adds findings from logs and excerpts to those that a rule has. One fault stays one finding.
pub(super) fn merge(
    window: &Window,
    findings: &mut Vec<Finding>,
    extras: impl Iterator<Item = Finding>,
) {
    let known = findings.len();
    for mut extra in extras {
        match findings[..known].iter_mut().find(|finding| may_be_the_same(finding, &extra)) {
            Some(finding) => {
                let worth = |finding: &Finding| {
                    (finding.severity, finding.active == Some(true), !finding.subjects.is_empty())
                };
                if worth(&extra) > worth(finding) {
                    std::mem::swap(finding, &mut extra);
                }
                finding.evidence.append(&mut extra.evidence);
                if finding.subjects.is_empty() {
                    finding.subjects = extra.subjects;
                }
            }
            None if window.now.from_text || extra.id.rule().is_host_wide => findings.push(extra),
            // Inside a namespace, a line that no other evidence confirms is probably about another.
            None if window.now.is_of_namespace() => {}
            None => findings.push(
                extra.evidence("the kernel's log covers all namespaces of this host".to_owned()),
            ),
        }
    }
}
