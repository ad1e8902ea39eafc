use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The TIME_WAIT table is full, so closed connections skip that state.",
    fires_when: "TCPTimeWaitOverflow rises.",
    remedy: "Nothing is lost. Reuse connections, or raise tcp_max_tw_buckets.",
    detectors: &[Detector::Host(&[Command::Drops, Command::Portcalc], on_host)],
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    const OVERFLOWS: &str = "TcpExtTCPTimeWaitOverflow";
    let opens = window.traffic(&["TcpActiveOpens", "TcpPassiveOpens"]);
    let tolerance = Tolerance { worst: Severity::Info, ..Tolerance::NONE };
    let Some(verdict) = judge(window.counter(OVERFLOWS)?, opens, tolerance) else {
        return Ok(Vec::new());
    };
    let limit = window.now.sysctl::<u64>("net.ipv4.tcp_max_tw_buckets").ok();
    let services = window.now.tcp.iter().flat_map(|summary| {
        summary.merged(|group, tally| (tally.time_wait > 0).then_some(group.service))
    });
    let fullest = services.max_by_key(|(_, tally)| tally.time_wait);
    let finding = verdict
        .finding(
            "the TIME_WAIT table is full, so closed connections skip that state",
            "the TIME_WAIT table has been full",
        )
        .evidence_lines(counter_lines(window, &[OVERFLOWS]))
        .evidence(limit.map(|limit| format!("tcp_max_tw_buckets is {limit}")))
        .evidence(
            fullest
                .as_ref()
                .map(|(service, tally)| format!("{} are {service}", show::count(tally.time_wait))),
        )
        .subjects(fullest.map(|(service, _)| Subject::service(service, window.owner_of(service))))
        .fix(format!(
            "No packet is lost, but a stray old segment could meet a new connection. Reuse \
             connections, or: `sysctl -w net.ipv4.tcp_max_tw_buckets={}`",
            limit.unwrap_or(0).saturating_mul(2).max(262_144)
        ));
    Ok(vec![finding])
}
