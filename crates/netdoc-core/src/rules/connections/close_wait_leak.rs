use crate::evidence::socket::State;
use std::time::Duration;

use crate::evidence::tcp_summary::{Service, Tally};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A process does not close connections that its peers have closed.",
    fires_when: "A process holds eight or more idle sockets in CLOSE_WAIT, or it holds three and \
                 the oldest has waited ten minutes. No kernel counter shows this fault.",
    remedy: "Fix the program, because no sysctl removes sockets in CLOSE_WAIT. Until then, a \
             restart frees them.",
    detectors: &[
        Detector::Host(&[Command::Conns], on_host),
        Detector::Pasted(&[], in_state_counts),
    ],
    not_checked: Some(|window| window.now.tcp.as_ref().ok()?.mptcp_error.clone()),
    ..Rule::DEFAULT
};

/// A healthy connection pool keeps a few sockets in `CLOSE_WAIT` until it next uses them.
const FEWEST_LEAKED: u32 = 8;
/// This many at one moment are a leak, however briefly they have waited.
const LEAKED_IN_ONE_SAMPLE: u32 = 30;
/// A healthy pool does not keep this many for this long.
const LEAKED_FOR_LONG: (u32, Duration) = (3, Duration::from_mins(10));

pub(in crate::rules) fn is_leak(window: &Window, tally: &Tally) -> bool {
    tally.stale_close_wait >= FEWEST_LEAKED
        || window.earlier_tcp().is_none() && tally.close_wait >= LEAKED_IN_ONE_SAMPLE
        || tally.stale_close_wait >= LEAKED_FOR_LONG.0
            && tally.longest_close_wait >= LEAKED_FOR_LONG.1
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let summary = window.now.tcp_showing(|unseen| unseen.state)?;
    let groups = summary.groups();
    // Sockets whose process is unknown are grouped by their service.
    let culprit = |service: Service, tally: &Tally| {
        (tally.close_wait > 0).then(|| tally.owner.clone().ok_or(service))
    };
    let mut findings = Vec::new();
    for (key, tally) in summary.merged(|group, tally| culprit(group.service, tally)) {
        let leaking = is_leak(window, &tally);
        // A paste without -i does not show how long they have waited, and is often an excerpt.
        let is_probable = summary.unseen.details && tally.close_wait >= FEWEST_LEAKED;
        if !leaking && !is_probable {
            continue;
        }
        let mut parts: Vec<_> = groups
            .iter()
            .filter(|(group, part)| culprit(group.service, part).as_ref() == Some(&key))
            .collect();
        parts.sort_by_key(|(_, part)| std::cmp::Reverse(part.close_wait));
        let owner = tally.owner.as_ref();
        let doubt = if leaking { "" } else { " probably" };
        let title =
            format!("{}{doubt} does not close connections that its peers have closed", who(owner));
        let finding = Finding::new(Severity::Warning, window.ongoing(), title)
            .evidence_lines(parts.iter().take(3).map(|(group, part)| {
                let sockets = show::plural(part.close_wait, "connection");
                format!("it has {sockets} in CLOSE_WAIT {}", group.service)
            }))
            .evidence((!summary.unseen.details).then(|| {
                format!(
                    "the oldest of them has waited {}",
                    show::duration(tally.longest_close_wait)
                )
            }))
            .subjects(parts.iter().map(|(group, _)| Subject::service(group.service, owner)))
            .fix(CLOSE_THEM)
            .fix("Until then, restart the program to free the sockets");
        findings.push(finding);
    }
    Ok(findings)
}

const CLOSE_THEM: &str = "Change the program to close a socket once a read returns 0, also on \
                          its error paths. No sysctl removes sockets in CLOSE_WAIT";

fn in_state_counts(window: &Window) -> Option<Vec<Finding>> {
    let counts = &window.now.excerpts;
    let (waiting, established) =
        (counts.sockets_in(State::CloseWait)?, counts.sockets_in(State::Established));
    let is_leak = waiting >= LEAKED_IN_ONE_SAMPLE.into()
        && waiting.saturating_mul(10) >= established.unwrap_or(0);
    let beside = established.map(|count| format!(", and {} established", show::count(count)));
    let finding = Finding::new(
        Severity::Warning,
        None,
        "some process probably does not close connections that its peers have closed",
    )
    .evidence(format!(
        "the host has {} in CLOSE_WAIT{}",
        show::plural(waiting, "socket"),
        beside.unwrap_or_default()
    ))
    .fix(text!(
        "Find the process: {}",
        look!(Examined, "netdoc conns --state close-wait --group-by process")
    ));
    Some(Vec::from_iter(is_leak.then(|| finding.fix(CLOSE_THEM))))
}
