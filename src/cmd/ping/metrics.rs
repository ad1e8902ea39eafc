//! The summaries of a run, for Prometheus.

use std::collections::BTreeMap;
use std::time::Duration;

use netdoc_core::util::durations::Spread;
use netdoc_probe::ping::Summary;

use crate::render::Metrics;

/// Each target has a dozen series.
pub(super) const MOST_TARGETS: usize = 1024;

type Statistic = (&'static str, fn(&Spread) -> Duration);

const STATISTICS: [Statistic; 5] = [
    ("min", |rtts| rtts.min),
    ("avg", |rtts| rtts.average),
    ("p50", |rtts| rtts.median),
    ("p99", |rtts| rtts.p99),
    ("max", |rtts| rtts.max),
];

/// A name that did not resolve has an empty summary, so it is down.
pub(super) fn add(
    metrics: &mut Metrics,
    tcp_port: Option<u16>,
    targets: &BTreeMap<String, Summary>,
) {
    metrics.label_all("probe", &tcp_port.map_or("icmp".into(), |port| format!("tcp:{port}")));
    let labelled = || targets.iter().map(|(name, summary)| (("target", name.as_str()), summary));
    let mut add = |name, help, value: fn(&Summary) -> Option<f64>| {
        let samples = labelled().filter_map(|(label, summary)| Some(([label], value(summary)?)));
        metrics.add(name, help, samples);
    };
    add("netdoc_ping_up", "1 if the target answered any probe.", |run| {
        Some((run.received > 0).into())
    });
    add("netdoc_ping_sent_probes", "The number of probes sent in the last run.", |run| {
        Some(run.sent as f64)
    });
    add("netdoc_ping_loss_ratio", "The share of probes with no reply, from 0 to 1.", |run| {
        Some(run.loss_pct()? / 100.0)
    });
    add(
        "netdoc_ping_outages",
        "How often two or more probes in a row were lost, or the link was down.",
        |run| (run.sent > 1).then_some(run.outage_count as f64),
    );
    add(
        "netdoc_ping_jitter_seconds",
        "The mean difference between consecutive round-trip times.",
        |run| Some(run.rtts.as_ref()?.jitter?.as_secs_f64()),
    );
    let rtts = labelled().filter_map(|(label, summary)| Some((label, summary.rtts.as_ref()?)));
    let statistics = rtts.flat_map(|(label, rtts)| {
        STATISTICS.map(|(name, pick)| ([label, ("statistic", name)], pick(rtts).as_secs_f64()))
    });
    metrics.add(
        "netdoc_ping_rtt_seconds",
        "The round-trip time. Absent if there was no reply.",
        statistics,
    );
    metrics.last_run(labelled().map(|(label, _)| [label]));
}
