use std::collections::BTreeSet;
use std::time::Duration;

use crate::analysis::check::ConnectCause;
use crate::evidence::tcp_summary::Listener;
use crate::rules::failed_connect::FailedConnect;
use crate::rules::kernel_table::refusals_unknown;
use crate::rules::listener_samples::{ListenerSamples, half_open_is_full, listener_samples};
use crate::rules::prelude::*;
use crate::rules::side_effects::same_process;

pub(crate) static RULE: Rule = Rule {
    cause: "A listener's accept queue is full, so new connections wait or time out.",
    fires_when: "The queue is over its backlog in both samples, or the listener's own drop \
                 counter rises with ListenOverflows. If the same connections wait in both \
                 samples, the accept loop has stopped.",
    remedy: "Raise the application's backlog, or somaxconn if that is what caps it. Neither \
             helps a loop that has stopped.",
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
/// In one capture, a wait that no working accept loop allows.
const DEAD_AFTER: Duration = Duration::from_secs(5);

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
        // Its drop counter also counts a full half-open queue.
        let is_seen_once = window.earlier_tcp().is_none();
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
            let dropped = show::count(listener.drops.total);
            finding = finding.evidence(format!(
                "{} on {} has dropped {dropped}",
                who(socket.owner.as_ref()),
                socket.local
            ));
            finding = finding.evidence(limit).subject(Subject::socket(socket)).fixes(raise);
        }
        findings.push(finding.fix_if(
            worst.is_none(),
            "Catch the listener while it happens: `netdoc doctor --watch` on that host",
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
    let finding = Finding::new(severity, overflowing.then_some(true).or(window.lasting()), title)
        .evidence(format!("accept queue {} of {}", socket.recv_q, socket.send_q))
        .evidence_lines(counter_lines(window, &[OVERFLOWS]))
        .evidence(stopped.map(|time| format!("it accepted nothing in {}", show::duration(time))))
        .evidence(
            (!wait.is_zero())
                .then(|| format!("the oldest connection has waited {}", show::duration(wait))),
        )
        .evidence(limit)
        .subject(Subject::socket(socket));
    let inspect = socket
        .owner
        .as_ref()
        .map(|owner| format!(" (`top -H -p {}`, a thread dump)", owner.pid))
        .unwrap_or_default();
    if stopped.is_some() {
        finding.fix(format!(
            "Its accept loop is dead or blocked, and no sysctl or larger backlog helps. Find what \
             it waits for{inspect}, or restart it"
        ))
    } else if wait >= DEAD_AFTER {
        finding.fix(format!(
            "A longer queue would only add to that wait. Find why it accepts so slowly{inspect}, \
             or add workers"
        ))
    } else {
        finding
            .fixes(raise)
            .fix("That absorbs bursts. If the queue stays full, a longer one only makes clients wait longer, and it needs more workers")
            .fix_if(
                listener.before.is_none(),
                "If it has stopped accepting, no backlog helps. One look at the sockets cannot \
                 tell; `netdoc doctor` on that host can",
            )
    }
}

fn process_is_out_of_files(_: &Window, cause: &Finding, effect: &Finding) -> bool {
    cause.severity == Severity::Critical && same_process(cause, effect)
}

/// netstat shows the queue but not its limit. A full queue holds one more than the backlog.
fn without_backlogs(window: &Window) -> Option<Vec<Finding>> {
    const SMALL_BACKLOGS: [u32; 4] = [5, 10, 16, 32];
    /// A program that keeps up has none waiting.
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
            .evidence(format!("{} wait to be accepted; the listing does not show the limit", show::plural(socket.recv_q, "connection")))
            .subject(Subject::socket(socket))
            .fix("`ss -ltn` shows the limit as Send-Q. If the number stays the same, the program has stopped accepting: find what it waits for, or restart it")
            .fix("If it only falls behind in bursts, raise its backlog, and net.core.somaxconn if that caps it");
        is_long(socket.recv_q).then_some(finding)
    };
    Some(listeners.iter().filter_map(finding).collect::<Vec<_>>())
        .filter(|findings| !findings.is_empty())
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::QueueFull(side, socket) = failed.cause else { return None };
    let finding = failed
        .finding(format!("the accept queue of {} on {} is full, so the kernel drops new connections", who(socket.owner.as_ref()), socket.local))
        .evidence(format!("accept queue {} of {}", socket.recv_q, socket.send_q))
        .subject(Subject::socket(socket))
        .fix(format!("If it has stopped accepting, find what it waits for, or restart it. If it only falls behind, it needs a larger backlog or more workers. {} tells which it is", failed.command(side, "netdoc doctor")));
    Some(finding)
}
