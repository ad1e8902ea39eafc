//! What processes do with their sockets.

use std::time::Duration;

use super::judge::{Tolerance, counter_lines, judge, who};
use crate::Known;
use crate::evidence::host::Process;
use crate::evidence::tcp_summary::{Service, Tally};
use crate::evidence::window::Window;
use crate::finding::{Finding, Severity, Subject};
use crate::util::units::show;

const NEAR_THE_FILE_LIMIT: f64 = 0.9;
/// A client's pool keeps a few that the server has closed, until it next picks them.
const FEWEST_LEAKED: u32 = 8;
/// So many at one moment are no coincidence, however young they are.
const A_HEAP: u32 = 30;
/// No pool leaves them this long.
const FORGOTTEN: (u32, Duration) = (3, Duration::from_mins(10));

pub(super) fn file_limit(window: &Window) -> Known<Vec<Finding>> {
    let judge_process = |process: &Process| {
        let ((soft, hard), open, owner) =
            (process.file_limits?, process.open_files, &process.owner);
        if (open as f64) < NEAR_THE_FILE_LIMIT * soft as f64 {
            return None;
        }
        let (severity, how) =
            if open >= soft { (Severity::Critical, "at") } else { (Severity::Warning, "near") };
        let wanted = if hard > soft {
            hard.min(soft.saturating_mul(16).max(65_536))
        } else {
            soft.saturating_mul(4)
        };
        let wanted = window.now.sysctl::<u64>("fs.nr_open").map_or(wanted, |most| wanted.min(most));
        let listeners = window
            .now
            .tcp
            .iter()
            .flat_map(|census| &census.services.listeners)
            .map(|listener| &listener.socket);
        let own = listeners
            .filter(|socket| socket.owner.as_ref() == Some(owner))
            .map(Subject::socket)
            .collect::<Vec<_>>();
        let finding = Finding::new(
            severity,
            window.ongoing(),
            format!("{owner} is {how} its limit of {} open files", show::count(soft)),
        )
        .evidence(format!(
            "{} open; the soft limit is {soft} and the hard limit {hard}",
            show::count(open)
        ))
        .subjects(if own.is_empty() { vec![Subject::process(Some(owner))] } else { own })
        .fix_if(
            wanted > soft,
            format!(
                "Without a restart: `prlimit --pid {} --nofile={wanted}:{}`",
                owner.pid,
                hard.max(wanted)
            ),
        )
        .fix_if(
            wanted <= soft,
            format!("fs.nr_open is {wanted} and caps the limit: raise it first"),
        )
        .fix("For good: LimitNOFILE= in its systemd unit, or `ulimit -n` where it is started");
        Some(finding)
    };
    Ok(window.now.processes.as_ref()?.visible.iter().filter_map(judge_process).collect())
}

pub(super) fn unseen_processes(window: &Window) -> Option<String> {
    let census = window.now.tcp.as_ref().ok()?;
    let listeners =
        census.services.listeners.iter().filter(|listener| listener.socket.owner.is_none()).count();
    let (hidden, ownerless) =
        (window.now.processes.as_ref().ok()?.hidden, census.ownerless + listeners as u64);
    match (hidden, listeners) {
        (0, 0) => None,
        (0, _) => Some(
            "some listeners belong to the kernel, or to processes outside this PID namespace"
                .into(),
        ),
        _ => (ownerless > 0).then(|| {
            format!(
                "other users' processes hold {}; run as root to check and name them",
                show::plural(ownerless, "socket")
            )
        }),
    }
}

pub(super) fn close_wait(window: &Window) -> Known<Vec<Finding>> {
    let census = window.now.tcp_showing(|unseen| unseen.state)?;
    let groups = census.groups();
    // Without a process, the service is the best guess at who is the same culprit.
    let culprit = |service: Service, tally: &Tally| {
        (tally.close_wait > 0).then(|| tally.owner.clone().ok_or(service))
    };
    let mut findings = Vec::new();
    for (key, tally) in census.merged(|group, tally| culprit(group.service, tally)) {
        let leaking = tally.stale_close_wait >= FEWEST_LEAKED
            || window.earlier_tcp().is_none() && tally.close_wait >= A_HEAP
            || tally.stale_close_wait >= FORGOTTEN.0 && tally.longest_close_wait >= FORGOTTEN.1;
        if !leaking {
            continue;
        }
        let mut parts: Vec<_> = groups
            .iter()
            .filter(|(group, part)| culprit(group.service, part).as_ref() == Some(&key))
            .collect();
        parts.sort_by_key(|(_, part)| std::cmp::Reverse(part.close_wait));
        let owner = tally.owner.as_ref();
        let title = format!("{} does not close connections that its peers have closed", who(owner));
        let finding = Finding::new(Severity::Warning, window.ongoing(), title)
            .evidence_lines(parts.iter().take(3).map(|(group, part)| {
                format!("{} in CLOSE_WAIT {}", show::count(part.close_wait), group.service)
            }))
            .evidence((!census.unseen.details).then(|| {
                format!("the oldest has waited {}", show::duration(tally.longest_close_wait))
            }))
            .subjects(parts.iter().map(|(group, _)| Subject::service(group.service, owner)))
            .fix(
                "The program must close a socket once a read returns 0, on its error paths too. \
                 No sysctl ends CLOSE_WAIT",
            )
            .fix("A restart frees them for now");
        findings.push(finding);
    }
    Ok(findings)
}

pub(super) fn abort_on_close(window: &Window) -> Known<Vec<Finding>> {
    const ABORTS: &str = "TcpExtTCPAbortOnClose";
    let opens = window.traffic(&["TcpActiveOpens", "TcpPassiveOpens"]);
    // TLS libraries often leave the peer's goodbye unread, so the past has to be glaring.
    let tolerance = Tolerance { share: 0.01, past_share: 0.2, ..Tolerance::OCCASIONAL };
    let Some(verdict) = judge(window.counter(ABORTS)?, opens, tolerance) else {
        return Ok(Vec::new());
    };
    let mut services = window
        .closures
        .as_ref()
        .map(|closures| closures.ranked(|closed| closed.unread))
        .unwrap_or_default();
    services.truncate(if verdict.active == Some(true) { 3 } else { 0 });
    let owner = |service| window.owner_of(service);
    let (name, place) = services.first().map_or((who(None), String::new()), |&(service, _)| {
        (who(owner(service)), format!(" {service}"))
    });
    let finding = verdict
        .finding(
            format!("{name} closes connections{place} with data unread, so peers see resets"),
            "connections have been closed with data unread",
        )
        .evidence_lines(counter_lines(window, &[ABORTS]))
        .evidence(verdict.share_of("all connections"))
        .evidence_lines(
            services
                .iter()
                .map(|(service, count)| format!("{} seen {service}", show::count(*count))),
        )
        .subjects(services.iter().map(|&(service, _)| Subject::service(service, owner(service))))
        .fix(
            "Read the whole request before closing, or call shutdown(SHUT_WR) and read to the \
             end. A reset can destroy a reply that the peer has not read yet",
        );
    Ok(vec![finding])
}

pub(super) fn no_keepalive(window: &Window) -> Known<Vec<Finding>> {
    let census = window.now.tcp_showing(|unseen| unseen.timer)?;
    if census.idle_timeout.is_none() {
        window.now.tcp_showing(|unseen| unseen.details)?;
    }
    let exposed = |tally: &Tally| {
        if census.idle_timeout.is_some() {
            tally.keepalive_off + tally.keepalive_slow
        } else {
            tally.idle_unprotected
        }
    };
    let mut groups: Vec<_> = census
        .merged(|group, tally| (exposed(tally) > 0).then(|| (group.service, tally.owner.clone())))
        .into_iter()
        .collect();
    groups.sort_by_key(|(_, tally)| std::cmp::Reverse(exposed(tally)));
    let total: u32 = groups.iter().map(|(_, tally)| exposed(tally)).sum();
    if total == 0 {
        return Ok(Vec::new());
    }
    let connections = show::plural(total, "connection");
    let (severity, title) = match census.idle_timeout {
        Some(timeout) => (
            Severity::Warning,
            format!(
                "{connections} would not survive an idle timeout of {}",
                show::duration(timeout)
            ),
        ),
        None => (
            Severity::Info,
            format!(
                "no keepalive guards {connections} idle for over {}",
                show::duration(Tally::LONG_IDLE)
            ),
        ),
    };
    let line = |((service, owner), tally): &((Service, Option<_>), Tally)| {
        let off = (tally.keepalive_off > 0)
            .then(|| format!("off for {}", show::count(tally.keepalive_off)));
        let after = show::duration(tally.longest_keepalive);
        let slow = (tally.keepalive_slow > 0).then(|| {
            format!("too slow for {}, starting after {after}", show::count(tally.keepalive_slow))
        });
        let state = show::list(&off.into_iter().chain(slow).collect::<Vec<_>>());
        let idle = (!census.unseen.details)
            .then(|| format!("; idle up to {}", show::duration(tally.longest_idle)));
        format!(
            "{} {service}: keepalive is {state}{}",
            who(owner.as_ref()),
            idle.unwrap_or_default()
        )
    };
    let wanted_s = census.idle_timeout.map_or(60, |timeout| (timeout.as_secs() / 3).max(1));
    let current_s = window
        .now
        .sysctl::<u64>("net.ipv4.tcp_keepalive_time")
        .ok()
        .filter(|&current| current > wanted_s);
    let finding = Finding::new(severity, window.ongoing(), title)
        .evidence_lines(groups.iter().take(5).map(line))
        .subjects(
            groups.iter().map(|((service, owner), _)| Subject::service(*service, owner.as_ref())),
        )
        .fix_if(
            groups.iter().any(|(_, tally)| tally.keepalive_off > 0),
            "Only the program can turn keepalive on (SO_KEEPALIVE); no sysctl does. Its own \
             heartbeat serves as well",
        )
        .fix(match current_s {
            Some(current) => format!(
                "Probes start after {current}s by default. Set TCP_KEEPIDLE, or for new \
                 connections: `sysctl -w net.ipv4.tcp_keepalive_time={wanted_s}`"
            ),
            None => format!("If the program sets TCP_KEEPIDLE, it should be about {wanted_s}s"),
        });
    Ok(vec![finding])
}
