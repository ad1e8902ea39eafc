use crate::evidence::tcp_summary::{Service, Tally};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Idle connections have no keepalive, or one that comes too late.",
    fires_when: "Keepalive is off on a connection that has been idle for four minutes. With \
                 --idle-timeout: it is off or slower than that on any connection.",
    remedy: "Set SO_KEEPALIVE in the program, with TCP_KEEPIDLE well under the timeout.",
    detectors: &[Detector::Host(&[Command::Keepalive], on_host)],
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let summary = window.now.tcp_showing(|unseen| unseen.timer)?;
    if summary.idle_timeout.is_none() {
        window.now.tcp_showing(|unseen| unseen.details)?;
    }
    let exposed = |tally: &Tally| {
        if summary.idle_timeout.is_some() {
            tally.keepalive_off + tally.keepalive_slow
        } else {
            tally.idle_unprotected
        }
    };
    let mut groups: Vec<_> = summary
        .merged(|group, tally| (exposed(tally) > 0).then(|| (group.service, tally.owner.clone())))
        .into_iter()
        .collect();
    groups.sort_by_key(|(_, tally)| std::cmp::Reverse(exposed(tally)));
    let total: u32 = groups.iter().map(|(_, tally)| exposed(tally)).sum();
    if total == 0 {
        return Ok(Vec::new());
    }
    let connections = show::plural(total, "connection");
    let (severity, title) = match summary.idle_timeout {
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
        let idle = (!summary.unseen.details)
            .then(|| format!("; idle up to {}", show::duration(tally.longest_idle)));
        format!(
            "{} {service}: keepalive is {state}{}",
            who(owner.as_ref()),
            idle.unwrap_or_default()
        )
    };
    let wanted_s = summary.idle_timeout.map_or(60, |timeout| (timeout.as_secs() / 3).max(1));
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
