mod changes;
mod live;
mod metrics;
mod probes;
mod replay;
mod summary;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use netdoc_core::util::units::{self, Percent, show};
use netdoc_linux::sockopts::MtuDiscovery;
use netdoc_probe::ping::{self, Config, Notice, Summary};
use netdoc_probe::{Sending, Source, Target};

use super::prelude::*;
use super::succeeded;
use crate::cmd::flags::values::{
    SourceArgs, count_between, one_of, positive_count, positive_duration,
};
use crate::failure::Usage;
use crate::input::text;
use crate::render::time::Style;
use crate::render::{Output, remark};
use changes::ChangeRecord;
use live::LiveTable;
use probes::{Layout, ProbeRecord};

/// Large enough for the maximum number of targets, each with a long name and a comment.
const LARGEST_FILE_BYTES: u64 = 16 << 20;
const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(1);
/// Long enough for a satellite link, and for a router to report that a host is down.
const FIRST_REPLY_TIMEOUT: Duration = Duration::from_millis(3300);
/// How long a flood waits for a reply before it sends again, as in iputils.
const FLOOD_INTERVAL: Duration = Duration::from_millis(10);

/// Ping with timestamps, and report each outage and its cause
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc ping 10.0.0.2                  Ping until Ctrl-C, then print a summary
  netdoc ping --changes gateway db      Show only loss and changes in latency
  netdoc ping -c 1 10.0.0.0/24          Find the hosts that answer
  netdoc ping --tcp 443 api             Use TCP where ICMP is blocked
  netdoc ping --json db >> ping.jsonl   Log one JSON record for each probe
  netdoc ping --from ping.log           Find the outages in a saved log

An outage is two or more lost probes in a row, or a time in which this host's
link was down. A glitch is one lost probe or a short spike in latency. A shift
is a lasting change in latency.

Exits 1 if a target never answered, if its name did not resolve, or if it lost
more than --max-loss.")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct Args {
    /// Names, addresses or networks such as 10.0.0.0/24. The limit is 65,536 addresses
    #[arg(value_name = "TARGET", required_unless_present_any = ["file", "from"])]
    targets: Vec<String>,
    /// Read targets from a file, or from stdin with -. In the file, # starts a comment
    #[arg(long)]
    file: Option<PathBuf>,
    /// Send nothing, and analyse this saved output of ping (iputils, BusyBox or netdoc)
    #[arg(long, value_name = "LOG", conflicts_with_all = ["targets", "file", "count", "interval", "deadline", "flood", "tcp"])]
    #[expect(clippy::doc_markdown, reason = "it is help text")]
    from: Option<PathBuf>,
    /// Stop after this many probes to each target
    #[arg(short, long, value_parser = positive_count)]
    count: Option<u64>,
    /// Time between probes to each target [default: 1s]
    #[arg(short, long, value_name = "TIME", value_parser = units::duration)]
    interval: Option<Duration>,
    /// How long to wait for each reply. A later reply counts as late, not as lost [default: 1s; if no reply has come at all, netdoc waits 3.3s before it exits]
    #[arg(short = 'W', long, value_name = "TIME", value_parser = positive_duration)]
    timeout: Option<Duration>,
    /// Stop sending after this long
    #[arg(short = 'w', long, visible_alias = "for", value_name = "TIME", value_parser = positive_duration)]
    deadline: Option<Duration>,
    /// The size of the payload
    #[arg(short, long, value_name = "BYTES", default_value = "56", value_parser = count_between(0_usize, 65_507, "1472"))]
    size: usize,
    /// The IP time to live
    #[arg(short, long, value_parser = count_between(1_u8, 255, "64"))]
    ttl: Option<u8>,
    /// Path MTU discovery. do and probe forbid fragmentation, and probe also ignores the path MTU
    /// that the kernel has cached
    #[arg(short = 'M', long, value_name = "MODE", value_parser = one_of(&[
        ("do", MtuDiscovery::Do), ("want", MtuDiscovery::Want), ("dont", MtuDiscovery::Dont), ("probe", MtuDiscovery::Probe),
    ]))]
    mtu_discovery: Option<MtuDiscovery>,
    /// Send as fast as replies arrive, and at least 100 probes per second. The table has no line
    /// for each probe
    #[arg(short, long)]
    flood: bool,
    /// Time a TCP handshake with this port instead of sending ICMP
    #[arg(long, value_name = "PORT", conflicts_with_all = ["size", "mtu_discovery"], value_parser = count_between(1_u16, 65_535, "443"))]
    tcp: Option<u16>,
    #[command(flatten)]
    source: SourceArgs,
    /// Exit 1 if a target loses more than this percentage of its probes
    #[arg(long, value_name = "PCT")]
    max_loss: Option<Percent>,
    /// Print only the summary
    #[arg(short, long, help_heading = "Output")]
    quiet: bool,
    /// Print only outages, glitches, shifts in latency and the summary
    #[arg(long, conflicts_with = "quiet", help_heading = "Output")]
    changes: bool,
    /// How the table shows times
    #[arg(long, value_name = "STYLE", default_value = "local", help_heading = "Output")]
    timestamp: Style,
    /// The same as --timestamp unix
    #[arg(short = 'D', conflicts_with = "timestamp", help_heading = "Output")]
    unix_time: bool,
    /// No effect, accepted as in iputils. netdoc never looks up the names of addresses
    #[arg(short = 'n', help_heading = "Output")]
    numeric: bool,
    /// No effect, accepted as in iputils. netdoc always prints a line for a lost probe
    #[arg(short = 'O', help_heading = "Output")]
    outstanding: bool,
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Path;
    const RESOLVER: Resolver = Resolver::Preferred;
    const SCHEMA: Schema = Some(|shapes| {
        _ = shapes
            .record::<ProbeRecord<'_>>()
            .record::<ChangeRecord>()
            .record::<summary::SummaryRecord<'_>>()
    });

    fn output_kind(&self) -> OutputKind {
        let ends = self.count.is_some() || self.deadline.is_some();
        if ends { OutputKind::StreamWithMetrics } else { OutputKind::Stream }
    }

    fn run(&self, context: &Context, out: &mut Output) -> Outcome {
        if let Some(path) = &self.from {
            return replay::run(self, path, out);
        }
        let source = self.source.source()?;
        let (targets, mut unresolved) = self.targets(&source)?;
        // Metrics must report an unresolved target as down. An error would keep the old file.
        if let Some(error) = unresolved.pop_if(|_| targets.is_empty() && !out.is_prometheus()) {
            return Err(error.into());
        }
        for error in &unresolved {
            remark(&format!("skipping a target: {error}"));
        }
        if out.is_prometheus() && targets.len() > metrics::MOST_TARGETS {
            let most = show::count(metrics::MOST_TARGETS as u64);
            return Err(Usage(format!(
                "--format prometheus takes at most {most} targets. Use --json for more"
            ))
            .into());
        }
        let quiet = self.quiet || out.is_prometheus();
        let config = Config {
            count: self.count,
            interval: self.interval.unwrap_or(if self.flood { FLOOD_INTERVAL } else { INTERVAL }),
            timeout: self.timeout.unwrap_or(TIMEOUT),
            first_reply_timeout: self.timeout.unwrap_or(FIRST_REPLY_TIMEOUT),
            deadline: self.deadline,
            payload_bytes: self.size,
            flood: self.flood && self.interval.is_none(),
            tcp_port: self.tcp,
            sending: Sending { source, ttl: self.ttl, mtu_discovery: self.mtu_discovery },
        };
        // In a network, the first address is the shortest to print and the last the longest.
        let sample = targets.iter().take(300).chain(targets.last());
        let layout = Layout {
            times: self.times(),
            has_times: true,
            target_width: sample.map(|target| target.to_string().len()).max().unwrap_or(0),
            timeout: config.timeout,
        };
        let is_live =
            (targets.len() > 1 || self.flood) && !quiet && !self.changes && out.screen().is_some();
        let mut stream = Stream {
            targets: &targets,
            layout,
            shows_changes: !quiet,
            shows_probes: !(quiet || self.changes || is_live) && (out.is_json() || !self.flood),
            live_table: is_live.then(|| LiveTable::new(&targets)),
        };
        let summaries = netdoc_probe::block_on(ping::run(
            &targets,
            &config,
            &context.signals.cancel_on_interrupt()?,
            |notice| stream.show(out, notice),
        ))?;
        out.redraw(&[])?;
        let summaries = summaries?;
        let all_pass =
            unresolved.is_empty() && summaries.iter().all(|summary| self.passes(summary));
        if out.is_prometheus() {
            let without_address = unresolved.into_iter().filter_map(|error| match error {
                netdoc_probe::Error::Resolve { name, .. } => Some((name, Summary::default())),
                _ => None,
            });
            let all = targets
                .iter()
                .map(ToString::to_string)
                .zip(summaries)
                .chain(without_address)
                .collect();
            out.metrics("ping", |metrics| metrics::add(metrics, self.tcp, &all))?;
        } else {
            summary::print(out, &targets, &summaries, layout)?;
        }
        Ok(succeeded(all_pass))
    }
}

impl Args {
    fn times(&self) -> Style {
        if self.unix_time { Style::Unix } else { self.timestamp }
    }

    /// The targets, and an error for each name that does not resolve. Such a name stops no other.
    fn targets(&self, source: &Source) -> anyhow::Result<(Vec<Target>, Vec<netdoc_probe::Error>)> {
        let listed = self
            .file
            .as_deref()
            .map(|path| text::read_text(path, LARGEST_FILE_BYTES))
            .transpose()?;
        let lines = listed.iter().flat_map(|text| text.lines()).map(Target::without_comment);
        let words = self.targets.iter().map(String::as_str).chain(lines).flat_map(Target::split);
        let (targets, unresolved) = Target::expand(words, self.source.family(), source)?;
        if targets.is_empty() && unresolved.is_empty() {
            return Err(Usage(
                "there is no target. Give names, addresses or networks, one on each line".into(),
            )
            .into());
        }
        Ok((targets, unresolved))
    }

    fn passes(&self, summary: &Summary) -> bool {
        // With a margin for rounding, so that a loss exactly at the limit passes.
        let within =
            |most: Percent| summary.lost() as f64 <= most.fraction() * summary.sent as f64 + 1e-9;
        summary.received > 0 && self.max_loss.is_none_or(within)
    }
}

struct Stream<'a> {
    targets: &'a [Target],
    layout: Layout,
    shows_probes: bool,
    shows_changes: bool,
    live_table: Option<LiveTable<'a>>,
}

impl Stream<'_> {
    fn show(&mut self, out: &mut Output, notice: Notice<'_>) -> io::Result<()> {
        match notice {
            Notice::Event(event) => {
                self.live_table.iter_mut().for_each(|live_table| live_table.record(event));
                let record = self
                    .shows_probes
                    .then(|| ProbeRecord::new(&self.targets[event.target], event, self.layout));
                record.flatten().map_or(Ok(()), |record| out.record_unflushed(&record))
            }
            Notice::Change { target, change } if self.shows_changes => {
                let record = ChangeRecord::new(
                    &self.targets[target].to_string(),
                    change.clone(),
                    self.layout,
                );
                // Probe lines and the live table already show the start of an outage.
                if !record.is_final()
                    && (out.is_json() || self.shows_probes || self.live_table.is_some())
                {
                    return Ok(());
                }
                // On a lossy path these lines would push the live table off the screen.
                if matches!(change, ping::Change::Glitch(_)) && self.live_table.is_some() {
                    return Ok(());
                }
                self.live_table.iter_mut().try_for_each(|live_table| live_table.erase(out))?;
                out.record_unflushed(&record)
            }
            Notice::Change { .. } => Ok(()),
            Notice::Throttled { addresses, at_once } => {
                remark(&format!(
                    "{} targets are on the local network. netdoc probes {at_once} at a time, so \
                     that the neighbour table does not overflow. An address with no host takes 3 s.",
                    show::count(addresses as u64)
                ));
                Ok(())
            }
            Notice::Overflowed { packets } => {
                remark(&format!(
                    "note: netdoc's own receive buffer was full and dropped {packets} of the \
                     replies. They do not count as lost. Send more slowly, or raise \
                     net.core.rmem_max."
                ));
                Ok(())
            }
            Notice::Pause => {
                self.live_table
                    .iter_mut()
                    .try_for_each(|live_table| live_table.draw(out, self.layout.target_width))?;
                out.flush()
            }
        }
    }
}
