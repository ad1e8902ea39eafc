use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A CPU's queue of received packets overflows.",
    fires_when: "The drop count in /proc/net/softnet_stat rises. Inside a namespace, one of the \
                 namespace's own interfaces must also show drops. time_squeeze does not count, \
                 because it drops no packets.",
    remedy: "Raise netdev_max_backlog, and spread packets over more CPUs.",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    is_host_wide: true,
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    const DROPPED: &str = "SoftnetDropped";
    let dropped = window.counter(DROPPED)?;
    let Some(verdict) =
        judge(dropped, window.traffic(&["SoftnetProcessed"]).plus(dropped), Tolerance::NONE)
    else {
        return Ok(Vec::new());
    };
    // The counter is the whole host's, but each drop is also counted on the receiving interface.
    let hit = |link: &&crate::evidence::device::Link| {
        window.link_counter(link, "rx_dropped").is_some_and(|drops| verdict.count(drops) > 0)
    };
    let links: Vec<_> = window.now.links.iter().flatten().filter(hit).collect();
    let limit = window.now.sysctl::<u64>("net.core.netdev_max_backlog").ok();
    if limit.is_none() && links.is_empty() && window.now.links.is_ok() {
        return Ok(Vec::new());
    }
    let finding = verdict
        .finding(
            "a CPU's backlog queue of received packets overflows",
            "a CPU's backlog queue of received packets has overflowed",
        )
        .evidence(dropped.describe(DROPPED))
        .evidence(limit.map(|limit| format!("netdev_max_backlog is {limit}")))
        .subjects(links.iter().map(|link| Subject::interface(&link.name)))
        .fix(text!(
            "Raise the limit on the host: {}. Packets may then wait longer in that queue",
            raise("net.core.netdev_max_backlog", limit.map(|limit| with_headroom(limit, 4000)))
        ))
        .fix(if window.now.has_one_cpu() {
            "If the drops continue, give the machine more CPUs, because its only CPU has too \
             much work"
        } else {
            "If the drops continue, one CPU has too much of the work. Spread the packets over \
             more CPUs with more receive queues or RPS"
        });
    Ok(vec![finding])
}
