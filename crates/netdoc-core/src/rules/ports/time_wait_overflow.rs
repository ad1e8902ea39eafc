use crate::analysis::ports::Pool;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The TIME_WAIT table is full, so closed connections skip that state.",
    fires_when: "TCPTimeWaitOverflow rises, or the kernel logs that the table overflowed.",
    remedy: "Reuse connections. No data is lost. Raise tcp_max_tw_buckets only if there are \
             enough local ports for that many sockets, because a low limit keeps ports free.",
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
        .evidence(fullest.as_ref().map(|(service, tally)| {
            format!(
                "the largest group in TIME_WAIT is {} {service}",
                show::plural(tally.time_wait, "connection")
            )
        }))
        .subjects(fullest.map(|(service, _)| Subject::service(service, window.owner_of(service))))
        .fix(
            "Reuse connections, so that fewer are closed. A full table loses no packets, but a \
             delayed segment of an old connection could be accepted by a new one",
        )
        .fix(raise_or_keep(window));
    Ok(vec![finding])
}

/// A larger table lets each destination's TIME_WAIT grow in proportion, and that takes local ports.
fn raise_or_keep(window: &Window) -> Text {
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
            Some(fullest) => text!(
                "Do not raise tcp_max_tw_buckets: the low limit keeps local ports free toward {}",
                fullest.peer.to_string()
            ),
            None => text!(
                "Or make the table larger: {}. An entry takes about 250 bytes",
                raise("net.ipv4.tcp_max_tw_buckets", Some(wanted))
            ),
        })
    };
    advice().unwrap_or_else(|| {
        "Raise tcp_max_tw_buckets only on a server. On a client, a low limit keeps local ports \
         free"
            .into()
    })
}

fn in_kernel_log(window: &Window) -> Vec<Finding> {
    let Some(logged) = Logged::by_kernel(window, &[KernelMessage::TimeWaitTableFull]) else {
        return Vec::new();
    };
    vec![
        logged
            .finding(
                Severity::Info,
                "the TIME_WAIT table has been full, so some connections skipped that state",
                "'time wait bucket table overflow'",
            )
            .evidence(
                "this loses no data, but it shows that there are very many short connections"
                    .to_owned(),
            )
            .fix("Reuse connections: turn on HTTP keep-alive or a connection pool in the clients")
            .fix(
                text!("On a server, raise net.ipv4.tcp_max_tw_buckets to stop the message. On a client, a \
             higher limit can use up the local ports, so run {} first", look!(Examined, "netdoc portcalc")),
            ),
    ]
}
