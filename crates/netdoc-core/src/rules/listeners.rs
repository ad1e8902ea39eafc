//! Listeners that turn connections away.

use std::collections::BTreeSet;
use std::time::Duration;

use super::judge::{Tolerance, counter_lines, judge, socket_drops, who};
use crate::Known;
use crate::evidence::tcp_summary::Listener;
use crate::evidence::window::{Reading, Window};
use crate::finding::{Finding, Severity, Subject};
use crate::util::units::show;

const OVERFLOWS: &str = "TcpExtListenOverflows";
const COOKIES: &str = "TcpExtTCPReqQFullDoCookies";
const HALF_OPEN_DROPS: &str = "TcpExtTCPReqQFullDrop";
/// In one capture, a wait that no working accept loop allows.
const DEAD_AFTER: Duration = Duration::from_secs(5);

/// A listener, beside what the earlier sample says of it.
struct Watched<'a> {
    now: &'a Listener,
    before: Option<&'a Listener>,
    drops: Reading,
}

fn watched(window: &Window) -> Vec<Watched<'_>> {
    let earlier = window.earlier_tcp().into_iter().flat_map(|census| &census.services.listeners);
    let earlier: std::collections::HashMap<u64, &Listener> =
        earlier.map(|old| (old.socket.cookie, old)).collect();
    let listeners = window.now.tcp.iter().flat_map(|census| &census.services.listeners);
    listeners
        .map(|now| {
            let before = earlier.get(&now.socket.cookie).copied();
            Watched {
                now,
                before,
                drops: socket_drops(window, &now.socket, before.map(|old| &old.socket)),
            }
        })
        .collect()
}

impl Watched<'_> {
    /// For how long it has accepted nothing, if it has stopped.
    fn stopped_for(&self, window: &Window) -> Option<Duration> {
        let before = self.before?;
        let same = before.waiting_digest == self.now.waiting_digest
            && before.socket.recv_q == self.now.socket.recv_q;
        window.interval().filter(|_| same && self.now.is_full())
    }

    /// Who set the backlog, as evidence, and how to raise it.
    fn limit(&self, window: &Window) -> (String, String) {
        let backlog = self.now.socket.send_q;
        match window.now.sysctl::<u32>("net.core.somaxconn") {
            Ok(cap) if backlog == cap => (
                format!("net.core.somaxconn caps the backlog at {cap}"),
                format!(
                    "`sysctl -w net.core.somaxconn={}`, then restart the listener, which must ask \
                     for that much in listen()",
                    cap.saturating_mul(4).max(4096)
                ),
            ),
            Ok(cap) if backlog < cap => (
                format!(
                    "somaxconn is {cap}, so the limit is the application's backlog of {backlog}"
                ),
                format!(
                    "Raise the application's backlog of {backlog} (its argument to listen()), up \
                     to {cap}, and restart it"
                ),
            ),
            _ => (
                format!("its backlog is {backlog}"),
                "Raise the application's backlog, and somaxconn if that is lower".into(),
            ),
        }
    }
}

pub(super) fn accept_queue(window: &Window) -> Known<Vec<Finding>> {
    let overflows = window.counter(OVERFLOWS).or_else(|missing| {
        window.now.tcp_showing(|unseen| unseen.backlog).map(|_| Reading::default()).or(Err(missing))
    })?;
    let listeners = watched(window);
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
            finding = finding.evidence(limit).subject(Subject::socket(socket)).fix(raise);
        }
        findings.push(finding.fix_if(
            worst.is_none(),
            "Catch the listener while it happens: `netdoc doctor --watch` on that host",
        ));
    }
    Ok(findings)
}

fn full_accept_queue(window: &Window, listener: &Watched<'_>, overflowing: bool) -> Finding {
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
            .fix(raise)
            .fix("That absorbs bursts. If the queue stays full, it needs more workers")
            .fix_if(
                listener.before.is_none(),
                "If it has stopped accepting, no backlog helps. One look at the sockets cannot \
                 tell; `netdoc doctor` on that host can",
            )
    }
}

/// With cookies off, the kernel keeps the last quarter of `tcp_max_syn_backlog` for peers it knows.
fn at_syn_backlog(window: &Window, listener: &Listener) -> Option<u32> {
    let limit = window.now.sysctl::<u32>("net.ipv4.tcp_max_syn_backlog").ok()?;
    let cookies_off = window.now.sysctl::<u8>("net.ipv4.tcp_syncookies") == Ok(0);
    (cookies_off && listener.half_open > 0 && listener.half_open >= limit - limit / 4)
        .then_some(limit)
}

fn half_open_is_full(window: &Window, listener: &Listener) -> bool {
    !listener.socket.unseen.backlog && listener.half_open >= listener.socket.send_q.max(1)
        || at_syn_backlog(window, listener).is_some()
}

pub(super) fn syn_queue(window: &Window) -> Known<Vec<Finding>> {
    let cookies = window.now.sysctl::<u8>("net.ipv4.tcp_syncookies").ok();
    // At 2 every SYN gets a cookie, full or not.
    let names: &[&str] =
        if cookies == Some(2) { &[HALF_OPEN_DROPS] } else { &[HALF_OPEN_DROPS, COOKIES] };
    let events = window.sum(names).or_else(|missing| {
        window.now.tcp_showing(|unseen| unseen.backlog).map(|_| Reading::default()).or(Err(missing))
    })?;
    let advice = |finding: Finding| {
        finding.fix_if(
            cookies == Some(0),
            "Turn SYN cookies on, so that real clients still get in: `sysctl -w \
             net.ipv4.tcp_syncookies=1`",
        )
    };
    let listeners = watched(window);
    let mut findings = Vec::new();
    for listener in listeners.iter().filter(|listener| half_open_is_full(window, listener.now)) {
        let Listener { socket, half_open, half_open_retrying, .. } = listener.now;
        if *half_open_retrying == 0 && !events.is_rising() && !listener.drops.is_rising() {
            continue;
        }
        let dropping = listener.drops.is_rising() && cookies == Some(0);
        let capped = at_syn_backlog(window, listener.now).filter(|_| *half_open < socket.send_q);
        let title = format!(
            "the half-open queue of {} on {} is full",
            who(socket.owner.as_ref()),
            socket.local
        );
        let finding = Finding::new(
            if dropping { Severity::Critical } else { Severity::Warning },
            window.lasting(),
            title,
        )
        .evidence(match capped {
            Some(limit) => format!(
                "{half_open} half-open, and with cookies off only 3/4 of tcp_max_syn_backlog \
                 ({limit}) is open to new peers"
            ),
            None => format!("{half_open} half-open against a backlog of {}", socket.send_q),
        })
        .evidence_lines(counter_lines(window, names))
        .evidence(dropping.then(|| listener.drops.describe("its dropped handshakes")))
        .evidence(
            (*half_open_retrying > 0)
                .then(|| format!("{half_open_retrying} of them got no answer to our SYN-ACK")),
        )
        .subject(Subject::socket(socket));
        let senders = format!(
            "`netdoc conns --state syn-recv --port {} --group-by peer`",
            socket.local.port()
        );
        findings.push(
            advice(finding)
                .fix_if(
                    *half_open_retrying > 0,
                    format!(
                        "This is a SYN flood, or the way back to the clients is broken. See who \
                         they are: {senders}"
                    ),
                )
                .fix(capped.map_or_else(
                    || listener.limit(window).1,
                    |limit| {
                        format!(
                            "`sysctl -w net.ipv4.tcp_max_syn_backlog={}`",
                            limit.saturating_mul(4).max(4096)
                        )
                    },
                )),
        );
    }
    let handshakes = window.traffic(&["TcpPassiveOpens"]).plus(events);
    // With cookies nobody is turned away.
    let worst = if cookies == Some(0) { Severity::Critical } else { Severity::Warning };
    if let (true, Some(verdict)) =
        (findings.is_empty(), judge(events, handshakes, Tolerance { worst, ..Tolerance::NONE }))
    {
        let finding = verdict.finding(
            "a listener's half-open queue overflows",
            "a listener's half-open queue has overflowed",
        );
        let suspects = listeners
            .iter()
            .filter(|listener| listener.now.is_full() || listener.drops.is_rising());
        let finding = finding
            .evidence_lines(counter_lines(window, names))
            .subjects(suspects.map(|listener| Subject::socket(&listener.now.socket)));
        findings.push(advice(finding).fix(
            "The queue is as long as the listener's backlog: raise that, unless this is a SYN \
             flood",
        ));
    }
    Ok(findings)
}
