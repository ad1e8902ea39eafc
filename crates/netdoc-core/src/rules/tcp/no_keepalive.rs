use std::time::Duration;

use crate::analysis::keepalive::{Exposure, Settings};
use crate::evidence::socket::Owner;
use crate::evidence::tcp_summary::{Service, Tally};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Idle connections have no keepalive, or one that comes too late.",
    fires_when: "Keepalive is off on a connection that has been idle for four minutes. With \
                 --idle-timeout: it is off, or its first probe or its interval is longer than that. \
                 Connections that keep carrying data, as with a heartbeat, are left out.",
    remedy: "Set SO_KEEPALIVE in the program, with both TCP_KEEPIDLE and TCP_KEEPINTVL well under the timeout.",
    detectors: &[Detector::Host(&[Command::Keepalive], on_host)],
    ..Rule::DEFAULT
};

struct Group {
    service: Service,
    owner: Option<Owner>,
    tally: Tally,
    exposure: Exposure,
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let summary = window.now.tcp_showing(|unseen| unseen.timer)?;
    let (timeout, settings) = (summary.idle_timeout, Settings::of(&window.now));
    if timeout.is_none() {
        window.now.tcp_showing(|unseen| unseen.details)?;
    }
    let judge = |((service, owner), tally): ((Service, Option<Owner>), Tally)| {
        let long_idle = Exposure { off: tally.idle_unprotected, ..Exposure::default() };
        let exposure = timeout.map_or(long_idle, |timeout| settings.exposure(&tally, timeout));
        (exposure.at_risk() + exposure.doubtful > 0).then_some(Group {
            service,
            owner,
            tally,
            exposure,
        })
    };
    let merged = summary.merged(|group, tally| {
        (tally.established > 0).then(|| (group.service, tally.owner.clone()))
    });
    let mut groups: Vec<Group> = merged.into_iter().filter_map(judge).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.exposure.at_risk()));
    let total =
        |count: fn(Exposure) -> u32| groups.iter().map(|group| count(group.exposure)).sum::<u32>();
    let (severity, title) = match (timeout.map(show::duration), total(Exposure::at_risk)) {
        _ if groups.is_empty() => return Ok(Vec::new()),
        (Some(timeout), 0) => (
            Severity::Info,
            format!(
                "the later keepalive probes of {} may be more than {timeout} apart",
                show::plural(total(|exposure| exposure.doubtful), "connection")
            ),
        ),
        (Some(timeout), count) => (
            Severity::Warning,
            format!(
                "{} would not survive being idle for {timeout}",
                show::plural(count, "connection")
            ),
        ),
        (None, count) => (
            Severity::Info,
            format!(
                "no keepalive guards {} idle for over {}",
                show::plural(count, "connection"),
                show::duration(Tally::LONG_IDLE)
            ),
        ),
    };
    let by_conntrack = timeout.is_some() && timeout == window.now.conntrack_timeout();
    let wanted_s = timeout.map_or(60, |timeout| (timeout.as_secs() / 3).max(1));
    let in_program = groups.iter().take(3).filter_map(|group| {
        let is_server = matches!(group.service, Service::Inbound(_));
        let setting =
            if is_server { Setting::KeepaliveAsServer } else { Setting::KeepaliveAsClient };
        own_setting(group.owner.as_ref(), setting, wanted_s)
    });
    let finding = Finding::new(severity, window.ongoing(), title)
        .evidence_lines(groups.iter().take(5).map(|group| group.describe(settings, !summary.unseen.details)))
        .evidence(by_conntrack.then(|| "that is the nf_conntrack_tcp_timeout_established of the firewall or NAT that they pass on this machine".to_owned()))
        .subjects(groups.iter().map(|group| Subject::service(group.service, group.owner.as_ref())))
        .fix_if(
            total(|exposure| exposure.off) > 0,
            "Only the program can turn keepalive on (SO_KEEPALIVE); no sysctl does. Its own \
             heartbeat serves as well",
        )
        .fixes(host_defaults(settings, Duration::from_secs(wanted_s)))
        .fix(format!("If the program sets its own timing, TCP_KEEPIDLE and TCP_KEEPINTVL should both be about {wanted_s}s"))
        .fixes(in_program.collect::<std::collections::BTreeSet<_>>());
    Ok(vec![finding])
}

impl Group {
    fn describe(&self, settings: Settings, knows_idle_time: bool) -> String {
        let Exposure { off, too_slow, doubtful, .. } = self.exposure;
        let first = settings.first_probe(&self.tally);
        let timing = match settings.longest_gap(&self.tally).filter(|&gap| gap > first) {
            Some(gap) => format!(
                "with the first probe after {} but then one every {}",
                show::duration(first),
                show::duration(gap)
            ),
            None => format!("with up to {} before a probe", show::duration(first)),
        };
        let states = [
            (off > 0).then(|| format!("off for {}", show::count(off))),
            (too_slow > 0).then(|| format!("too slow for {}, {timing}", show::count(too_slow))),
            (doubtful > 0).then(|| {
                format!(
                    "on for {}, {timing}, but the interval shows only after that probe",
                    show::count(doubtful)
                )
            }),
        ];
        let idle = knows_idle_time
            .then(|| format!("; idle up to {}", show::duration(self.tally.longest_idle)));
        let states = show::list(&states.into_iter().flatten().collect::<Vec<_>>());
        format!(
            "{} {}: keepalive is {states}{}",
            who(self.owner.as_ref()),
            self.service,
            idle.unwrap_or_default()
        )
    }
}

/// Shortens each of the two settings that is too long.
fn host_defaults(settings: Settings, wanted: Duration) -> Option<String> {
    let lower = |name: &str, now: Option<Duration>| {
        (now? > wanted).then(|| format!(" net.ipv4.tcp_keepalive_{name}={}", wanted.as_secs()))
    };
    let (time, interval) = (lower("time", settings.time), lower("intvl", settings.interval));
    let risk =
        interval.as_ref().map(|_| ". A shorter interval also gives up on a silent peer sooner");
    let changes: String = time.into_iter().chain(interval).collect();
    (!changes.is_empty()).then(|| {
        format!(
            "For new connections that use the host's timing: `sysctl -w{changes}`{}",
            risk.unwrap_or_default()
        )
    })
}
