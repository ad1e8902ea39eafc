use crate::analysis::ports::Pool;
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The TIME_WAIT table is full, so closed connections skip that state.",
    fires_when: "TCPTimeWaitOverflow rises, or the kernel logs that the table overflowed.",
    remedy: "Reuse connections. No data is lost. Raise tcp_max_tw_buckets only if there are \
             enough local ports for that many sockets, because a low limit keeps ports free.",
    detectors: &[&on(Host, on_host), &on(KernelLog(&[KernelMessage::TimeWaitTableFull]), in_log)],
    also_in: &[Command::Drops, Command::Portcalc],
    ..Rule::DEFAULT
};

struct FullTable<'a> {
    window: &'a Window,
    is_now: bool,
}

impl Fault for FullTable<'_> {
    fn harm(&self) -> Harm {
        Harm::NotShown
    }

    fn title(&self) -> String {
        let (is, skip) = if self.is_now { ("is", "skip") } else { ("has been", "skipped") };
        format!("the TIME_WAIT table {is} full, so closed connections {skip} that state")
    }

    fn fixes(&self) -> Vec<Text> {
        let general = text!(
            "Raise net.ipv4.tcp_max_tw_buckets only on a server. On a client, a low limit keeps \
             local ports free, so run {} first",
            look!(Examined, "netdoc portcalc")
        );
        lines![
            "Reuse connections, so that fewer are closed. A full table loses no packets, but a \
             delayed segment of an old connection could be accepted by a new one",
            raise_or_keep(self.window).unwrap_or(general)
        ]
    }
}

/// A larger table lets each destination's TIME_WAIT grow in proportion, and that takes local ports.
fn raise_or_keep(window: &Window) -> Option<Text> {
    const MOST_PORTS_SHARE: f64 = 0.5;
    let pool = Pool::of(&window.now).ok()?;
    let (limit, ports) = (pool.most_time_wait?, f64::from(pool.budget().ports()));
    let (wanted, destinations) =
        (with_headroom(limit.into(), 262_144), pool.destinations(&window.now).ok()?);
    let at_risk = destinations.iter().max_by_key(|it| it.time_wait).filter(|fullest| {
        limit == 0
            || f64::from(fullest.time_wait) * wanted as f64
                > MOST_PORTS_SHARE * ports * f64::from(limit)
    });
    Some(match at_risk.map(|fullest| fullest.peer) {
        Some(peer) => text!(
            "Do not raise tcp_max_tw_buckets: the low limit keeps local ports free toward {peer}"
        ),
        None => text!(
            "Or make the table larger: {}. An entry takes about 250 bytes",
            raise("net.ipv4.tcp_max_tw_buckets", Some(wanted))
        ),
    })
}

fn on_host(window: &Window) -> Known<Option<Finding>> {
    const OVERFLOWS: &str = "TcpExtTCPTimeWaitOverflow";
    let opens = window.traffic(&["TcpActiveOpens", "TcpPassiveOpens"]);
    let Some(verdict) = judge(window.counter(OVERFLOWS)?, opens, Tolerance::NONE) else {
        return Ok(None);
    };
    let limit = window.now.sysctl::<u64>("net.ipv4.tcp_max_tw_buckets").ok();
    let services = window.now.tcp.iter().flat_map(|summary| {
        summary.merged(|group, tally| (tally.time_wait > 0).then_some(group.service))
    });
    let fullest = services.max_by_key(|(_, tally)| tally.time_wait);
    let finding = verdict
        .finding(&FullTable { window, is_now: verdict.is_active() })
        .evidence(counter_lines(window, &[OVERFLOWS]))
        .evidence(limit.map(|limit| format!("tcp_max_tw_buckets is {limit}")))
        .evidence(fullest.as_ref().map(|(service, tally)| {
            let count = show::plural(tally.time_wait, "connection");
            format!("the largest group in TIME_WAIT is {count} {service}")
        }));
    Ok(Some(finding.subjects(fullest.map(|(it, _)| Subject::service(it, window.owner_of(it))))))
}

fn in_log(logged: &Logged<'_>) -> Finding {
    logged
        .finding(
            &FullTable { window: logged.window, is_now: false },
            "'time wait bucket table overflow'",
        )
        .evidence("this loses no data, but it shows that there are very many short connections")
}
