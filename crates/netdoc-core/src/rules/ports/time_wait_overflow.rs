use crate::analysis::ports::Pool;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The TIME_WAIT table is full, so closed connections skip that state.",
    fires_when: "TCPTimeWaitOverflow rises. \
                 Or the kernel logs it.",
    remedy: "Nothing is lost. Reuse connections. Raise tcp_max_tw_buckets only if the local ports can hold that many, since a low limit keeps them free.",
    detectors: &[
        Detector::Host(&[Command::Drops, Command::Portcalc], on_host),
        Detector::KernelLog(&[Command::Drops], in_kernel_log),
    ],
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
        .fix("No packet is lost, but a stray old segment could meet a new connection. Reuse connections, so that fewer close")
        .fix(raise_or_keep(window));
    Ok(vec![finding])
}

/// A larger table lets each destination's TIME_WAIT grow in proportion, and that takes local ports.
fn raise_or_keep(window: &Window) -> String {
    const MOST_PORTS_SHARE: f64 = 0.5;
    let advice = || {
        let pool = Pool::of(&window.now).ok()?;
        let (limit, ports) = (pool.most_time_wait?, f64::from(pool.budget().ports()));
        let wanted = with_headroom(limit.into(), 262_144);
        let destinations = pool.destinations(&window.now).ok()?;
        let fullest = destinations.iter().max_by_key(|destination| destination.time_wait);
        let at_risk = fullest.filter(|fullest| {
            f64::from(fullest.time_wait) * wanted as f64
                > MOST_PORTS_SHARE * ports * f64::from(limit)
                || limit == 0
        });
        Some(match at_risk {
            Some(fullest) => format!(
                "Do not raise tcp_max_tw_buckets: it is what keeps local ports free toward {}",
                fullest.peer
            ),
            None => format!(
                "Or make the table larger: {}. An entry takes about 250 bytes",
                raise("net.ipv4.tcp_max_tw_buckets", Some(wanted))
            ),
        })
    };
    advice().unwrap_or_else(|| "Raise tcp_max_tw_buckets only on a server. On a client, a low limit keeps local ports free".into())
}

fn in_kernel_log(window: &Window) -> Vec<Finding> {
    let Some(logged) = Logged::by_kernel(window, &[KernelMessage::TimeWaitTableFull]) else {
        return Vec::new();
    };
    vec![logged.finding(Severity::Info, "the TIME_WAIT table has been full, so some connections skipped that state", "'time wait bucket table overflow'").evidence("no data is lost by that, but it shows very many short connections".to_owned()).fix("Reuse connections: turn on keep-alive or a pool in the clients").fix("On a server, raising net.ipv4.tcp_max_tw_buckets ends the message. On a client that can use up its ports, so run `netdoc portcalc` first")]
}
