use std::time::Duration;

use crate::analysis::keepalive::{Exposure, Settings};
use crate::evidence::socket::Owner;
use crate::evidence::tcp_summary::{Service, Tally};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Idle connections have TCP keepalive turned off, or their keepalive probes come too \
            late.",
    fires_when: "TCP keepalive is off on a connection that has been idle for four minutes. With \
                 --idle-timeout, it is reported when TCP keepalive is off, or when the time to the \
                 first probe or between probes is longer than that timeout. Connections that \
                 regularly carry data, such as a heartbeat, are ignored.",
    remedy: "Set SO_KEEPALIVE in the program, and set both TCP_KEEPIDLE and TCP_KEEPINTVL well \
             below the idle timeout.",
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
                "after the first probe, the TCP keepalive probes of {} may be more than \
                 {timeout} apart",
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
                "TCP keepalive is off on {} idle for over {}",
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
        .evidence_lines(
            groups.iter().take(5).map(|group| group.describe(settings, !summary.unseen.details)),
        )
        .evidence(by_conntrack.then(|| {
            "the idle timeout is nf_conntrack_tcp_timeout_established, because the connections \
             pass through a firewall or NAT on this machine"
                .to_owned()
        }))
        .subjects(groups.iter().map(|group| Subject::service(group.service, group.owner.as_ref())))
        .fix_if(
            total(|exposure| exposure.off) > 0,
            "Turn on TCP keepalive (SO_KEEPALIVE) in the program, or make it send its own \
             heartbeat. No sysctl can turn TCP keepalive on",
        )
        .fixes(host_defaults(settings, Duration::from_secs(wanted_s)))
        .fix(format!(
            "If the program sets its own keepalive timing, set both TCP_KEEPIDLE and \
             TCP_KEEPINTVL to about {wanted_s}s"
        ))
        .fixes(in_program.collect::<std::collections::BTreeSet<_>>());
    Ok(vec![finding])
}

impl Group {
    fn describe(&self, settings: Settings, knows_idle_time: bool) -> String {
        let Exposure { off, too_slow, doubtful, .. } = self.exposure;
        let first = settings.first_probe(&self.tally);
        let timing = match settings.longest_gap(&self.tally).filter(|&gap| gap > first) {
            Some(gap) => format!(
                "first probe after {}, but then one every {}",
                show::duration(first),
                show::duration(gap)
            ),
            None => format!("up to {} before a probe", show::duration(first)),
        };
        let connections = |count: u32| show::plural(count, "connection");
        let states = [
            (off > 0).then(|| format!("off for {}", connections(off))),
            (too_slow > 0).then(|| format!("too slow for {} ({timing})", connections(too_slow))),
            (doubtful > 0).then(|| {
                format!(
                    "on for {} ({timing}; the interval is unknown until that probe is sent)",
                    connections(doubtful)
                )
            }),
        ];
        let idle = knows_idle_time.then(|| {
            format!("; the longest idle time is {}", show::duration(self.tally.longest_idle))
        });
        let states = show::list(&states.into_iter().flatten().collect::<Vec<_>>());
        format!(
            "{} {}: TCP keepalive is {states}{}",
            who(self.owner.as_ref()),
            self.service,
            idle.unwrap_or_default()
        )
    }
}

/// A fix that lowers the host's keepalive time and interval, where they are too long.
fn host_defaults(settings: Settings, wanted: Duration) -> Option<Text> {
    let lower = |key, now: Option<Duration>| (now? > wanted).then_some((key, wanted.as_secs()));
    let time = lower("net.ipv4.tcp_keepalive_time", settings.time);
    let interval = lower("net.ipv4.tcp_keepalive_intvl", settings.interval);
    let risk = interval.map(|_| {
        ". With a shorter interval, the kernel also closes a connection to a silent peer sooner"
    });
    Some(text!(
        "Shorten the kernel's default timing, which applies to new connections: {}{}",
        sysctl::set_all(&time.into_iter().chain(interval).collect::<Vec<_>>())?,
        risk.unwrap_or_default()
    ))
}
