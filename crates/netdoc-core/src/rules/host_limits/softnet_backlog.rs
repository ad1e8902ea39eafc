use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A CPU's queue of received packets overflows.",
    fires_when: "The drop count in /proc/net/softnet_stat rises. Inside a namespace, one of the \
                 namespace's own interfaces must also show drops. time_squeeze does not count, \
                 because it drops no packets.",
    remedy: "Raise netdev_max_backlog, and spread packets over more CPUs.",
    detectors: &[&on(Host, on_host)],
    also_in: &[Command::Drops],
    is_host_wide: true,
    explains: &[Claim::Reasons("CPU_BACKLOG")],
    ..Rule::DEFAULT
};

const LIMIT: &str = "net.core.netdev_max_backlog";

struct Overflow {
    verdict: Verdict,
    limit: Option<u64>,
    has_one_cpu: bool,
}

impl Fault for Overflow {
    fn harm(&self) -> Harm {
        self.verdict.loss()
    }

    fn title(&self) -> String {
        let verb = self.verdict.tense("overflows", "has overflowed");
        format!("a CPU's backlog queue of received packets {verb}")
    }

    fn fixes(&self) -> Vec<Text> {
        let command = raise(LIMIT, self.limit.map(|limit| with_headroom(limit, 4000)));
        let rest = if self.has_one_cpu {
            "give the machine more CPUs, because its only CPU has too much work"
        } else {
            "one CPU has too much of the work. Spread the packets over more CPUs with more receive \
             queues or RPS"
        };
        lines![
            text!(
                "Raise the limit on the host: {}. Packets may then wait longer in that queue",
                command
            ),
            format!("If the drops continue, {rest}")
        ]
    }
}

fn on_host(window: &Window) -> Known<Option<Finding>> {
    const DROPPED: &str = "SoftnetDropped";
    let dropped = window.counter(DROPPED)?;
    let packets = window.traffic(&["SoftnetProcessed"]).plus(dropped);
    let Some(verdict) = judge(dropped, packets, Tolerance::NONE) else { return Ok(None) };
    // The counter is the whole host's, but each drop is also counted on the receiving interface.
    let hit = |link: &&Link| {
        window.link_counter(link, "rx_dropped").is_some_and(|drops| verdict.count(drops) > 0)
    };
    let links: Vec<_> = window.now.links.iter().flatten().filter(hit).collect();
    let limit = window.now.sysctl(LIMIT).ok();
    let finding = verdict
        .finding(&Overflow { verdict, limit, has_one_cpu: window.now.has_one_cpu() })
        .evidence(dropped.describe(DROPPED))
        .evidence(limit.map(|limit| format!("netdev_max_backlog is {limit}")))
        .subjects(links.iter().map(|link| Subject::interface(&link.name)));
    Ok((limit.is_some() || !links.is_empty() || window.now.links.is_err()).then_some(finding))
}
