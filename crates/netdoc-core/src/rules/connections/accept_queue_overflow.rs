use std::collections::BTreeSet;
use std::time::Duration;

use crate::analysis::check::ConnectCause;
use crate::evidence::socket::Socket;
use crate::evidence::tcp_summary::Listener;
use crate::rules::culprit::how_to_inspect;
use crate::rules::failed_connect::FailedConnect;
use crate::rules::kernel_table::refusals_unknown;
use crate::rules::listener_samples::{ListenerSamples, half_open_is_full, listener_samples};
use crate::rules::prelude::*;
use crate::rules::side_effects::same_process;

pub(crate) static RULE: Rule = Rule {
    cause: "A listener's accept queue is full, so new connections wait or time out.",
    fires_when: "The queue holds more connections than its backlog in both samples, or the \
                 listener's own drop counter rises together with ListenOverflows. If the same \
                 connections are waiting in both samples, the program has stopped accepting.",
    remedy: "Raise the application's backlog, or net.core.somaxconn if that limits the backlog. \
             Neither helps if the program has stopped accepting.",
    detectors: &[
        Detector::Host(&[Command::Drops, Command::Conns, Command::Load], on_host),
        Detector::Pasted(&[Command::Conns], without_backlogs),
        Detector::Connect(in_connect),
    ],
    caused_by: &[(RuleId::FdLimit, process_is_out_of_files)],
    not_checked: Some(|window| {
        refusals_unknown(window, OVERFLOWS).filter(|_| window.earlier.is_some())
    }),
    ..Rule::DEFAULT
};

const OVERFLOWS: &str = "TcpExtListenOverflows";
/// If a connection has waited this long, a longer queue does not help.
const LONG_WAIT: Duration = Duration::from_secs(5);

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let overflows = window.counter(OVERFLOWS).or_else(|missing| {
        window.now.tcp_showing(|unseen| unseen.backlog).map(|_| Reading::default()).or(Err(missing))
    })?;
    let listeners = listener_samples(window);
    let mut addresses = BTreeSet::new();
    let mut findings = Vec::new();
    for listener in &listeners {
        let stays_full = listener.now.is_full()
            && listener.before.map_or(window.earlier_tcp().is_none(), Listener::is_full);
        let is_seen_once = window.earlier_tcp().is_none();
        // A listener's drop counter also rises when its SYN queue is full.
        let overflowing = (listener.drops.is_rising() || is_seen_once && stays_full)
            && overflows.is_rising()
            && (listener.now.is_full() || !half_open_is_full(window, listener.now));
        if (stays_full || overflowing) && addresses.insert(listener.now.socket.local) {
            findings.push(full_accept_queue(window, listener, overflowing));
        }
    }
    let handshakes = window.traffic(&["TcpPassiveOpens"]).plus(overflows);
    if let (true, Some(verdict)) =
        (findings.is_empty(), judge(overflows, handshakes, Tolerance::NONE))
    {
        let mut finding = verdict
            .finding(
                "a listener's accept queue overflows",
                "a listener's accept queue has overflowed",
            )
            .evidence(overflows.describe(OVERFLOWS))
            .evidence(verdict.share_of("incoming handshakes"));
        let worst = listeners
            .iter()
            .filter(|listener| listener.drops.total > 0)
            .max_by_key(|listener| listener.drops.total);
        if let Some(listener) = worst {
            let socket = &listener.now.socket;
            let (limit, raise) = listener.limit(window);
            let dropped = show::plural(listener.drops.total, "packet");
            finding = finding.evidence(format!(
                "{} on {} has dropped {dropped}",
                who(socket.owner.as_ref()),
                socket.local
            ));
            finding = finding.evidence(limit).subject(Subject::socket(socket)).fixes(raise);
        }
        findings.push(finding.fix_if(
            worst.is_none(),
            text!(
                "To find the listener, run {} on that host while the queue overflows",
                look!(Examined, "netdoc doctor --watch")
            ),
        ));
    }
    Ok(findings)
}

fn full_accept_queue(
    window: &Window,
    listener: &ListenerSamples<'_>,
    overflowing: bool,
) -> Finding {
    let socket = &listener.now.socket;
    let (name, port) = (who(socket.owner.as_ref()), socket.local);
    let stopped = listener.stopped_for(window);
    let (limit, raise) = listener.limit(window);
    let title = match stopped {
        Some(_) => format!("{name} has stopped accepting connections on {port}"),
        None => format!("{name} is not accepting connections on {port} fast enough"),
    };
    let wait = listener.now.longest_wait;
    let severity =
        if overflowing || stopped.is_some() { Severity::Critical } else { Severity::Warning };
    let finding =
        Finding::new(severity, overflowing.then_some(true).or(window.lasting()), title)
            .evidence(queue_line(socket))
            .evidence_lines(counter_lines(window, &[OVERFLOWS]))
            .evidence(stopped.map(|time| {
                format!("the program accepted no connection in {}", show::duration(time))
            }))
            .evidence((!wait.is_zero()).then(|| {
                format!("the oldest connection in the queue has waited {}", show::duration(wait))
            }))
            .evidence(limit)
            .subject(Subject::socket(socket));
    let inspect = how_to_inspect(socket.owner.as_ref());
    if stopped.is_some() {
        finding.fix(text!(
            "Find what the program is waiting for{}, or restart it. Its accept loop has \
             ended or is blocked, so no sysctl or larger backlog helps",
            inspect
        ))
    } else if wait >= LONG_WAIT {
        finding.fix(text!(
            "Find why the program accepts so slowly{}, or add workers. A larger backlog \
             would only make clients wait longer",
            inspect
        ))
    } else {
        finding
            .fixes(raise)
            .fix(
                "If the queue stays full, add workers. A larger backlog helps with bursts, but \
                 under steady overload it only makes clients wait longer",
            )
            .fix_if(
                listener.before.is_none(),
                text!("Run {} on that host to see whether the program has stopped accepting, which a single \
             sample cannot show. If it has, a larger backlog does not help", look!(Examined, "netdoc doctor")),
            )
    }
}

fn queue_line(listener: &Socket) -> String {
    let waiting = show::plural(listener.recv_q, "connection");
    format!("the accept queue holds {waiting}, and its limit is {}", show::count(listener.send_q))
}

fn process_is_out_of_files(_: &Window, cause: &Finding, effect: &Finding) -> bool {
    cause.severity == Severity::Critical && same_process(cause, effect)
}

/// netstat shows the queue but not its limit. A full queue holds one more than the backlog.
fn without_backlogs(window: &Window) -> Option<Vec<Finding>> {
    const SMALL_BACKLOGS: [u32; 4] = [5, 10, 16, 32];
    /// A program that accepts fast enough has an empty queue.
    const LONG_QUEUE: u32 = 50;
    let listeners =
        &window.now.tcp.as_ref().ok().filter(|summary| summary.unseen.backlog)?.services.listeners;
    let is_long =
        |waiting: u32| waiting >= LONG_QUEUE || SMALL_BACKLOGS.contains(&waiting.wrapping_sub(1));
    let finding = |listener: &Listener| {
        let socket = &listener.socket;
        let title = format!(
            "{} is probably not accepting connections on {} fast enough",
            who(socket.owner.as_ref()),
            socket.local
        );
        let finding = Finding::new(Severity::Warning, None, title)
            .evidence(format!(
                "the accept queue holds {}, and the listing does not show its limit",
                show::plural(socket.recv_q, "connection")
            ))
            .subject(Subject::socket(socket))
            .fix(
                text!("Run {}, which shows the limit as Send-Q. If the number of waiting connections stays \
             the same, the program has stopped accepting: find what it is waiting for, or restart \
             it", look!(Examined, "ss -ltn")),
            )
            .fix(
                "If the queue fills only in bursts, raise the program's backlog. Also raise \
                 net.core.somaxconn if that limits the backlog",
            );
        is_long(socket.recv_q).then_some(finding)
    };
    Some(listeners.iter().filter_map(finding).collect::<Vec<_>>())
        .filter(|findings| !findings.is_empty())
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::QueueFull(side, socket) = failed.cause else { return None };
    let finding = failed
        .finding(format!(
            "the accept queue of {} on {} is full, so the kernel drops new connections",
            who(socket.owner.as_ref()),
            socket.local
        ))
        .evidence(queue_line(socket))
        .subject(Subject::socket(socket))
        .fix(text!(
            "If the program has stopped accepting, find what it is waiting for, or restart it. \
             If it is only too slow, raise its backlog or add workers. {} shows which is the \
             case",
            look!(side.place(), "netdoc doctor")
        ));
    Some(finding)
}
