use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A CPU's queue of received packets overflows.",
    fires_when: "The drops of softnet_stat rise. Inside a namespace, one of its own \
                 interfaces must show them too. time_squeeze is no drop.",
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
        .finding("a CPU's packet backlog overflows", "a CPU's packet backlog has overflowed")
        .evidence(dropped.describe(DROPPED))
        .evidence(limit.map(|limit| format!("netdev_max_backlog is {limit}")))
        .subjects(links.iter().map(|link| Subject::interface(&link.name)))
        .fix(format!(
            "On the host: {}. Packets may then wait longer in that queue",
            raise("net.core.netdev_max_backlog", limit.map(|limit| with_headroom(limit, 4000)))
        ))
        .fix(if window.now.has_one_cpu() {
            "If it goes on, the one CPU has too much work: give the machine more"
        } else {
            "If it goes on, one CPU has too much of the work: spread it with more queues or RPS"
        });
    Ok(vec![finding])
}
