use std::io;
use std::net::IpAddr;
use std::time::Duration;

use netdoc_core::units::{self, show};
use netdoc_probe::Target;
use netdoc_probe::ping::{self, Config, Event, Ping, Summary};
use serde::Serialize;

use super::shared::values::{FamilyArgs, count_between, positive_count, positive_duration};
use super::{Outcome, succeeded};
use crate::render::time::{self, milliseconds};
use crate::render::{Output, Record, Tone};

/// Ping with a timestamp on every line, lost probes included
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc ping 10.0.0.2                  Until Ctrl-C, then a summary
  netdoc ping -c 100 -i 10ms db         A hundred probes in a second
  netdoc ping --json db >> ping.jsonl   A log with a record for each probe

Exits 1 if the target never answered.")]
pub(crate) struct Args {
    /// A name or an address
    target: String,
    /// Stop after this many probes
    #[arg(short, long, value_parser = positive_count)]
    count: Option<u64>,
    /// Time between probes
    #[arg(short, long, value_name = "TIME", default_value = "1s", value_parser = units::duration)]
    interval: Duration,
    /// How long each probe waits; a reply after that is late, but not lost
    #[arg(short = 'W', long, value_name = "TIME", default_value = "1s", value_parser = positive_duration)]
    timeout: Duration,
    /// Stop sending after this long
    #[arg(short = 'w', long, value_name = "TIME", value_parser = positive_duration)]
    deadline: Option<Duration>,
    /// Bytes of payload
    #[arg(short, long, value_name = "BYTES", default_value = "56", value_parser = count_between(0_usize, 65_507, "1472"))]
    size: usize,
    /// The IP time to live
    #[arg(short, long, value_parser = count_between(1_u8, 255, "64"))]
    ttl: Option<u8>,
    /// Print only the summary
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    family: FamilyArgs,
}

pub(super) fn run(args: &Args, out: &mut Output) -> Outcome {
    let targets = [Target::resolve(&args.target, args.family.family())?];
    let config = Config {
        count: args.count,
        interval: args.interval,
        timeout: args.timeout,
        deadline: args.deadline,
        payload_bytes: args.size,
        ttl: args.ttl,
    };
    let report = |event: &Event| {
        if args.quiet {
            Ok(())
        } else {
            out.record(&ProbeRecord::new(&targets[event.target], event, config.timeout))
        }
    };
    let summaries =
        netdoc_probe::block_on(async { Ping::open(&targets, &config)?.run(report).await })??;
    for (target, summary) in targets.iter().zip(&summaries) {
        out.record(&SummaryRecord::new(target, summary))?;
    }
    Ok(succeeded(summaries.iter().all(|summary| summary.received > 0)))
}

#[derive(Serialize)]
struct ProbeRecord<'a> {
    #[serde(rename = "type")]
    kind: &'static str,
    target: String,
    seq: u64,
    sent_at: String,
    rtt_ms: Option<f64>,
    #[serde(flatten)]
    verdict: Option<Verdict<'a>>,
    #[serde(skip)]
    event: &'a Event,
    #[serde(skip)]
    timeout: Duration,
}

#[derive(Serialize, Default)]
struct Verdict<'a> {
    status: &'static str,
    ttl: Option<u8>,
    error: Option<&'static str>,
    reason: Option<&'a str>,
    reported_by: Option<IpAddr>,
}

impl<'a> ProbeRecord<'a> {
    fn new(target: &Target, event: &'a Event, timeout: Duration) -> Self {
        let (kind, rtt, verdict) = match &event.outcome {
            ping::Outcome::Reply { rtt, ttl } => (
                "probe",
                Some(*rtt),
                Some(Verdict { status: "reply", ttl: *ttl, ..Verdict::default() }),
            ),
            ping::Outcome::Timeout => (
                "probe",
                None,
                Some(Verdict { status: "timeout", error: Some("timeout"), ..Verdict::default() }),
            ),
            ping::Outcome::Failed(failure) => {
                let (error, reason) = (Some(failure.cause.name()), Some(&*failure.reason));
                (
                    "probe",
                    None,
                    Some(Verdict {
                        status: "error",
                        ttl: None,
                        error,
                        reason,
                        reported_by: failure.reported_by,
                    }),
                )
            }
            ping::Outcome::Late { rtt } => ("late", Some(*rtt), None),
            ping::Outcome::Duplicate { rtt } => ("duplicate", Some(*rtt), None),
        };
        let (target, sent_at) = (target.to_string(), time::rfc3339(event.sent_at));
        Self {
            kind,
            target,
            seq: event.seq,
            sent_at,
            rtt_ms: rtt.map(milliseconds),
            verdict,
            event,
            timeout,
        }
    }
}

impl Record for ProbeRecord<'_> {
    fn view(&self, out: &mut Output) -> io::Result<()> {
        let rtt = format!("{:.3} ms", self.rtt_ms.unwrap_or_default());
        let (tone, text) = match &self.event.outcome {
            ping::Outcome::Reply { .. } => (Tone::Plain, rtt),
            ping::Outcome::Timeout => {
                (Tone::Bad, format!("timeout: no reply in {}", show::duration(self.timeout)))
            }
            ping::Outcome::Failed(failure) => (Tone::Bad, failure.to_string()),
            ping::Outcome::Late { .. } => (Tone::Warn, format!("{rtt}, late")),
            ping::Outcome::Duplicate { .. } => (Tone::Warn, format!("{rtt}, duplicate")),
        };
        let probe = format!("{}  seq {:<3} ", self.target, self.seq);
        out.line(&[
            (Tone::Faint, &time::line_start(self.event.sent_at)),
            (Tone::Plain, &probe),
            (tone, &text),
        ])
    }
}

#[derive(Serialize)]
struct SummaryRecord<'a> {
    #[serde(rename = "type")]
    kind: &'static str,
    target: String,
    address: IpAddr,
    sent: u64,
    received: u64,
    late: u64,
    duplicates: u64,
    lost: u64,
    loss_pct: Option<f64>,
    rtt_min_ms: Option<f64>,
    rtt_avg_ms: Option<f64>,
    rtt_max_ms: Option<f64>,
    rtt_mdev_ms: Option<f64>,
    rtt_p50_ms: Option<f64>,
    rtt_p99_ms: Option<f64>,
    jitter_ms: Option<f64>,
    #[serde(skip)]
    of: (&'a Target, &'a Summary),
}

impl<'a> SummaryRecord<'a> {
    fn new(target: &'a Target, summary: &'a Summary) -> Self {
        let rtt =
            |pick: fn(&ping::Rtts) -> Duration| summary.rtts.as_ref().map(pick).map(milliseconds);
        Self {
            kind: "summary",
            target: target.to_string(),
            address: target.ip(),
            sent: summary.sent,
            received: summary.received,
            late: summary.late,
            duplicates: summary.duplicates,
            lost: summary.lost(),
            loss_pct: summary.loss_pct(),
            rtt_min_ms: rtt(|rtts| rtts.min),
            rtt_avg_ms: rtt(|rtts| rtts.average),
            rtt_max_ms: rtt(|rtts| rtts.max),
            rtt_mdev_ms: rtt(|rtts| rtts.deviation),
            rtt_p50_ms: rtt(|rtts| rtts.median),
            rtt_p99_ms: rtt(|rtts| rtts.p99),
            jitter_ms: summary.rtts.as_ref().and_then(|rtts| rtts.jitter).map(milliseconds),
            of: (target, summary),
        }
    }
}

impl Record for SummaryRecord<'_> {
    fn view(&self, out: &mut Output) -> io::Result<()> {
        let (target, summary) = self.of;
        let mut counts = vec![
            format!("{} sent", show::count(self.sent)),
            format!("{} received", show::count(self.received)),
        ];
        let extras = [(self.late, "of them late"), (self.duplicates, "duplicated")];
        counts.extend(
            extras
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, what)| format!("{} {what}", show::count(*count))),
        );
        counts.extend(self.loss_pct.map(|loss| format!("{}% lost", show::number(loss))));
        out.blank()?;
        out.prose(
            if self.lost == 0 { Tone::Good } else { Tone::Bad },
            &format!("{}: {}", target.with_address(), counts.join(", ")),
        )?;
        let figures = [
            ("min", self.rtt_min_ms),
            ("p50", self.rtt_p50_ms),
            ("avg", self.rtt_avg_ms),
            ("p99", self.rtt_p99_ms),
            ("max", self.rtt_max_ms),
            ("jitter", self.jitter_ms),
        ];
        let figures: Vec<String> = figures
            .iter()
            .filter_map(|(name, value)| Some(format!("{name} {:.3}", (*value)?)))
            .collect();
        if !figures.is_empty() {
            out.prose(Tone::Plain, &format!("rtt ms: {}", figures.join("  ")))?;
        }
        summary
            .last_failure
            .iter()
            .try_for_each(|failure| out.prose(Tone::Plain, &format!("last error: {failure}")))
    }
}
