use super::kernel_table::{Fill, Table, level_of};
use crate::detect::prelude::*;
use crate::evidence::conntrack::TrackedFlows;

pub(crate) static RULE: Rule = Rule {
    cause: "The connection tracking (conntrack) table is full or nearly full. When it is full, \
            the kernel drops new flows.",
    fires_when: "The table holds 90% of nf_conntrack_max, or its counters of drops and evictions \
                 rise. Drops from races between two inserts are not counted. It is also reported when \
                 the kernel logs that the table is full.",
    remedy: "Raise nf_conntrack_max on the host, or exclude high-volume traffic from tracking.",
    detectors: &[
        &on(Host, on_host),
        &on(KernelLog(&[KernelMessage::ConntrackFull]), in_log),
        &on(Connect, in_connect),
    ],
    also_in: &[Command::Drops, Command::Load],
    not_checked: Some(drops_unknown),
    explains: &[Claim::Reasons("NETFILTER_DROP IpOutDiscards"), Claim::Anywhere(EFFECTS_OF_LOSS)],
    ..Rule::DEFAULT
};

const LIMIT: &str = "net.netfilter.nf_conntrack_max";

/// With the limit to suggest.
struct FullTable(Fill, Option<u64>);

impl Fault for FullTable {
    fn harm(&self) -> Harm {
        self.0.harm()
    }

    fn title(&self) -> String {
        self.0.title("the connection tracking table")
    }

    fn fixes(&self) -> Vec<Text> {
        lines![
            text!(
                "Raise the limit on the host: {}. An entry takes about 300 bytes",
                raise(LIMIT, self.1)
            ),
            "Or exclude high-volume traffic from tracking with a notrack rule. NAT and rules that \
             match on connection state then no longer apply to that traffic",
            matches!(self.0, Fill::Logged).then_some(text!(
                "If the table fills again, find what creates so many flows: {} lists them",
                look!(Examined, "conntrack -L")
            ))
        ]
    }
}

fn on_host(window: &Window) -> Known<Option<Finding>> {
    let level =
        level_of(window.now.sysctl("net.netfilter.nf_conntrack_count"), window.now.sysctl(LIMIT));
    // Without the module there are no such settings, and nothing is tracked.
    if let (Err(missing), Err(_)) = (&level, window.counter("ConntrackDrop")) {
        let unloaded = Missing::new("connection tracking is not loaded, or its files are hidden");
        return Err(if window.now.from_text { missing.clone() } else { unloaded });
    }
    // A race between two inserts raises both `drop` and `insert_failed`.
    let refusals = window
        .or_zero("ConntrackDrop")
        .minus(window.or_zero("ConntrackInsertFailed"))
        .plus(window.or_zero("ConntrackEarlyDrop"));
    let table = Table { level, refusals };
    Ok(table.judge(window, |fill| FullTable(fill, table.raised(65_536)))?.map(|finding| {
        finding
            .evidence(table.line("the table holds", "entries", "nf_conntrack_max"))
            .evidence(counter_lines(window, &["ConntrackDrop", "ConntrackEarlyDrop"]))
            .evidence_lines(window.tracked_flows.iter().flatten().flat_map(who_fills_it))
    }))
}

fn who_fills_it(flows: &TrackedFlows) -> [String; 3] {
    let list = |parts: Vec<(String, u64)>| {
        let share = |(name, count): &(String, u64)| {
            format!("{name} with {}", show::share(*count as f64 / flows.entries.max(1) as f64))
        };
        show::list(&parts.iter().take(3).map(share).collect::<Vec<_>>())
    };
    let sources = flows.sources.iter().map(|&(source, count)| (flows.source_words(source), count));
    let destinations = flows.destinations.iter().map(|(to, count)| (to.to_string(), *count));
    [
        format!("the sources with the most entries are {}", list(sources.collect())),
        format!("the destinations with the most entries are {}", list(destinations.collect())),
        format!("the most common states are {}", list(flows.states.clone())),
    ]
}

fn drops_unknown(window: &Window) -> Option<Missing> {
    match window.now.sources.iter().find(|(source, _)| source == "conntrack") {
        Some((_, Err(missing))) => {
            Some(missing.after("only the current usage was checked, and not the drops:"))
        }
        _ => refusals_unknown(window, "ConntrackDrop"),
    }
}

fn in_log(logged: &Logged<'_>) -> Finding {
    let wanted = logged.window.now.sysctl(LIMIT).ok().map(|limit| with_headroom(limit, 65_536));
    logged.finding(&FullTable(Fill::Logged, wanted), "'table full, dropping packet'")
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::ConntrackFull = failed.cause else { return None };
    let line = "nf_conntrack_count has reached nf_conntrack_max, so new connections are dropped";
    Some(failed.finding(&FullTable(Fill::Full, None)).evidence(line))
}
