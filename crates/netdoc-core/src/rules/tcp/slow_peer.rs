use std::time::Duration;

use crate::evidence::tcp_summary::Suspicion;
use crate::rules::culprit::by_culprit;
use crate::rules::prelude::*;
use crate::rules::queue_drain::{NO_PROGRESS_FOR, drains_slowly, pace, pace_line, queued_line};
use crate::rules::side_effects::holds_those_orphans;

pub(crate) static RULE: Rule = Rule {
    cause: "The peer's receive window limits how fast this host can send.",
    fires_when: "The sender waited for the peer's receive window for 80% of the time, and its \
                 send queue would take over 200 ms to drain.",
    remedy: "Check whether the program on the peer reads fast enough. If the round-trip time is \
             long, also check the size of its receive buffer.",
    detectors: &[Detector::Host(&[Command::Conns], on_host)],
    caused_by: &[(RuleId::SlowReader, other_end)],
    leads_to: &[(RuleId::TooManyOrphans, holds_those_orphans)],
    not_checked: Some(|window| window.now.tcp.as_ref().ok()?.mptcp_error.clone()),
    ..Rule::DEFAULT
};

/// A sender that waits for the receive window for this share of the time is limited by it.
const WINDOW_LIMITED_SHARE: f64 = 0.8;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let summary = window.now.tcp_showing(|unseen| unseen.timer && unseen.details)?;
    let held = summary.suspects(Suspicion::HeldBack).into_iter().filter_map(|socket| {
        // Without TCP info, the socket is a suspect because its persist timer is running.
        let Some(info) = &socket.info else { return Some((socket, None)) };
        let pace = pace(window, socket, |_, info| info.bytes_acked);
        let waited = window.earlier_tcp().and_then(|earlier| {
            let before = earlier.suspect(socket.cookie)?.info.as_ref()?.window_limited?;
            Some(info.window_limited?.saturating_sub(before).div_duration_f64(window.interval()?))
        });
        match (pace, waited) {
            (Some(pace), Some(waited)) => {
                waited >= WINDOW_LIMITED_SHARE && drains_slowly(socket.send_q, pace)
            }
            _ => info.since_data_sent >= NO_PROGRESS_FOR,
        }
        .then_some((socket, pace))
    });
    let findings = by_culprit(summary, held).into_iter().map(|((owner, service), sockets)| {
        let (example, _) = sockets[0];
        let window_bytes = example.info.as_ref().and_then(|info| info.peer_window);
        let is_open = example
            .info
            .as_ref()
            .is_some_and(|info| info.unacked_segments > 0 && info.rtt >= Duration::from_millis(5));
        let title = format!(
            "{} is too slow to receive the data that {} sends {service}",
            example.peer.ip(),
            who(owner)
        );
        Finding::new(Severity::Warning, window.ongoing(), title)
            .evidence(queued_line("waiting to be sent", &sockets, |socket| socket.send_q))
            .evidence(
                window_bytes
                    .map(|bytes| format!("the peer's receive window is {}", show::bytes(bytes))),
            )
            .evidence(pace_line("the peer acknowledged", &sockets))
            .subjects(sockets.iter().map(|(socket, _)| Subject::socket(socket)))
            .fix(text!(
                "The bottleneck is the program at {}, not this host or the path. Run {} there",
                example.peer.to_string(),
                look!(OtherHost, "netdoc doctor")
            ))
            .fix_if(
                is_open,
                "If that program reads promptly, its receive buffer is too small for the \
                 round-trip time. Raise tcp_rmem on the peer, or remove SO_RCVBUF from the \
                 program",
            )
    });
    Ok(findings.collect())
}

fn other_end(_: &Window, cause: &Finding, effect: &Finding) -> bool {
    let mirrors = |hit: &Subject| {
        cause.subjects.iter().any(|source| source.local == hit.peer && source.peer == hit.local)
    };
    effect.subjects.iter().any(mirrors)
}
