use crate::analysis::check::ConnectCause;
use crate::evidence::conntrack::TrackedFlows;
use crate::rules::failed_connect::FailedConnect;
use crate::rules::kernel_table::{Table, both, refusals_unknown};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The connection tracking (conntrack) table is full or nearly full. When it is full, \
            the kernel drops new flows.",
    fires_when: "The table holds 90% of nf_conntrack_max, or its counters of drops and evictions \
                 rise. Drops from races between two inserts are not counted. It is also reported when \
                 the kernel logs that the table is full.",
    remedy: "Raise nf_conntrack_max on the host, or exclude high-volume traffic from tracking.",
    detectors: &[
        Detector::Host(&[Command::Drops, Command::Load], on_host),
        Detector::KernelLog(&[Command::Drops], in_kernel_log),
        Detector::Connect(in_connect),
    ],
    not_checked: Some(drops_unknown),
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let fill = both(
        window.now.sysctl("net.netfilter.nf_conntrack_count"),
        window.now.sysctl("net.netfilter.nf_conntrack_max"),
    );
    // Without the module there are no such settings, and nothing is tracked.
    if let (Err(missing), true) =
        (&fill, window.now.from_text && window.counter("ConntrackDrop").is_err())
    {
        return Err(missing.clone());
    }
    if fill.is_err() && window.counter("ConntrackDrop").is_err() {
        return Err(crate::Missing::new(
            "connection tracking is not loaded, or its files are hidden",
        ));
    }
    // A race between two inserts raises both `drop` and `insert_failed`.
    let refusals = window
        .or_zero("ConntrackDrop")
        .minus(window.or_zero("ConntrackInsertFailed"))
        .plus(window.or_zero("ConntrackEarlyDrop"));
    let table = Table { name: "the connection tracking table", fill, refusals };
    let describe = |finding: Finding| {
        finding
            .evidence(table.line("the table holds", "entries", "nf_conntrack_max"))
            .evidence_lines(counter_lines(window, &["ConntrackDrop", "ConntrackEarlyDrop"]))
            .evidence_lines(window.tracked_flows.iter().flatten().flat_map(who_fills_it))
            .fix(raise_limit(table.raised(65_536)))
            .fix(
                "Or exclude high-volume traffic from tracking with a notrack rule. NAT and rules \
                 that match on connection state then no longer apply to that traffic",
            )
    };
    Ok(table.judge(window)?.map(describe).into_iter().collect())
}

fn raise_limit(wanted: Option<u64>) -> Text {
    let command = raise("net.netfilter.nf_conntrack_max", wanted);
    text!("Raise the limit on the host: {}. An entry takes about 300 bytes", command)
}

fn who_fills_it(flows: &TrackedFlows) -> [String; 3] {
    let line = |start: &str, parts: Vec<(String, u64)>| {
        let share = |(name, count): &(String, u64)| {
            format!("{name} with {}", show::share(*count as f64 / flows.entries.max(1) as f64))
        };
        format!("{start} {}", show::list(&parts.iter().take(3).map(share).collect::<Vec<_>>()))
    };
    [
        line(
            "the sources with the most entries are",
            flows
                .sources
                .iter()
                .map(|(source, count)| (flows.source_words(*source), *count))
                .collect(),
        ),
        line(
            "the destinations with the most entries are",
            flows.destinations.iter().map(|(to, count)| (to.to_string(), *count)).collect(),
        ),
        line("the most common states are", flows.states.clone()),
    ]
}

fn drops_unknown(window: &Window) -> Option<String> {
    match window.now.sources.iter().find(|(source, _)| source == "conntrack") {
        Some((_, Err(missing))) => {
            Some(format!("only the current usage was checked, and not the drops: {missing}"))
        }
        _ => refusals_unknown(window, "ConntrackDrop"),
    }
}

fn in_kernel_log(window: &Window) -> Vec<Finding> {
    let Some(logged) = Logged::by_kernel(window, &[KernelMessage::ConntrackFull]) else {
        return Vec::new();
    };
    let limit = window.now.sysctl("net.netfilter.nf_conntrack_max").ok();
    vec![
        logged
            .finding(
                Severity::Warning,
                "the connection tracking table has been full",
                "'table full, dropping packet'",
            )
            .fix(raise_limit(limit.map(|limit| with_headroom(limit, 65_536))))
            .fix(text!(
                "If the table fills again, find what creates so many flows: {} lists them",
                look!(Examined, "conntrack -L")
            )),
    ]
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::ConntrackFull = failed.cause else { return None };
    let finding = failed
        .finding("the connection tracking table is full, so new connections are dropped")
        .evidence("nf_conntrack_count has reached nf_conntrack_max".to_owned())
        .fix(raise_limit(None));
    Some(finding)
}
