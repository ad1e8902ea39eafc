mod trace;

use std::io;
use std::time::Duration;

use netdoc_core::analysis::drop_trace;
use netdoc_core::analysis::drops::{self, CounterRow};
use netdoc_core::engine;
use netdoc_core::evidence::catalogue::Class;
use netdoc_core::evidence::window::Window;
use netdoc_core::finding::{Diagnosis, RuleId, Severity};
use netdoc_core::util::units::{seconds, show};

use schemars::JsonSchema;
use serde::Serialize;

use super::prelude::*;
use crate::cmd::flags::values::positive_duration;
use crate::cmd::sampling::{Sampled, SamplingArgs, ScopeArgs, Wanted, Watched};
use crate::input::capture::Provenance;
use crate::render::{Cell, Column, Metrics, Output, Report, Tone};

/// A host with containers has thousands of interfaces. The worst come first.
const MOST_DEVICE_SERIES: usize = 100;

/// Show which packets this host drops, how many, and why
#[derive(Debug, clap::Args)]
#[command(mut_arg("all_netns", |flag| flag.conflicts_with_all(["from", "since"])), after_help = "\
Examples:
  netdoc drops                  Sample for one second
  netdoc drops --interval 10s   Catch drops that are rare
  netdoc drops --watch          Print a line when a counter rises
  netdoc drops --trace          Ask the kernel for its reasons, for 5 s
  netdoc drops --all --json     Print every counter, for a script
  netdoc drops --from after.txt --since before.txt")]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) sampling: SamplingArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    /// List every counter, not only those of drops and errors
    #[arg(short, long)]
    all: bool,

    /// Count the kernel's reason for each drop on the whole host, including firewall drops; needs root
    #[arg(long, conflicts_with_all = ["all", "all_netns", "watch", "count", "from", "since", "interval", "fail_on"])]
    trace: bool,

    /// How long to trace
    #[arg(long = "for", value_name = "TIME", default_value = "5s", requires = "trace", value_parser = positive_duration)]
    duration: Duration,
}

impl Args {
    pub(super) fn is_stream(&self) -> bool {
        self.trace || self.sampling.watch
    }
}

#[derive(Serialize, JsonSchema)]
struct Drops {
    /// The time between the two samples, in seconds. Null if there was one sample, or the time is unknown.
    interval_s: Option<f64>,
    /// The sources of counters that were read, such as `snmp` and `qdisc`.
    checked: Vec<String>,
    /// The sources that could not be read.
    unread: Vec<Unread>,
    /// The counters of drops and errors that are not zero. With `--all`, every counter.
    counters: Vec<CounterRow>,
    /// Why `--trace` would tell more. Null if it would not.
    trace_hint: Option<String>,
    #[serde(flatten)]
    diagnosis: Diagnosis,
    #[serde(flatten)]
    watched: Watched,
    #[serde(flatten)]
    provenance: Provenance,
    #[serde(skip)]
    all: bool,
    /// Every trouble counter, also at zero, so that a rate can be taken from its first event.
    #[serde(skip)]
    exported: Vec<CounterRow>,
    #[serde(skip)]
    untimed: bool,
}

#[derive(Serialize, JsonSchema)]
struct Unread {
    /// The name of the source, as in `checked`.
    source: String,
    /// Why it could not be read.
    reason: String,
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Host;
    const RESOLVER: Resolver = Resolver::Unused;
    const SCHEMA: Schema =
        Some(|shapes| _ = SamplingArgs::shapes::<Drops>(shapes).record::<trace::Entry>());

    fn output_kind(&self) -> OutputKind {
        if self.is_stream() { OutputKind::Stream } else { OutputKind::ReportWithMetrics }
    }

    fn run(&self, context: &Context, out: &mut Output) -> Outcome {
        if self.trace {
            return trace::run(self.duration, &context.signals.cancel_on_interrupt()?, out);
        }
        self.sampling.run(
            context,
            out,
            Wanted { command: engine::Command::Drops, plan: self.scope.plan()? },
            |window, diagnosis, provenance| Drops::new(window, diagnosis, provenance, self.all),
        )
    }
}

impl Sampled for Drops {
    fn diagnosis(&self) -> &Diagnosis {
        &self.diagnosis
    }

    fn news(&self) -> Option<String> {
        let rising =
            self.counters.iter().filter(|row| row.is_rising() && (self.all || row.is_trouble()));
        let rates: Vec<String> = rising
            .filter_map(|row| Some(format!("{} +{}/s", row.name, show::number(row.per_s?))))
            .collect();
        (!rates.is_empty()).then(|| rates.join(", "))
    }
}

impl Drops {
    fn new(window: &Window, diagnosis: Diagnosis, provenance: Provenance, all: bool) -> Self {
        let now = &window.now;
        let devices =
            [("interface", now.links.as_ref().err()), ("qdisc", now.qdiscs.as_ref().err())];
        let (mut checked, mut unread) = (Vec::new(), Vec::new());
        for (source, missing) in now
            .sources
            .iter()
            .map(|(source, read)| (source.as_str(), read.as_ref().err()))
            .chain(devices)
        {
            match missing {
                Some(missing) => {
                    unread.push(Unread { source: source.into(), reason: missing.to_string() })
                }
                None => checked.push(source.into()),
            }
        }
        let of_firewall =
            diagnosis.skipped.iter().find(|skipped| skipped.id == RuleId::FirewallDrop);
        unread.extend(of_firewall.map(|skipped| Unread {
            source: "firewall".into(),
            reason: skipped.reason.to_string(),
        }));
        let mut counters = drops::rows(window);
        let exported = counters
            .iter()
            .filter(|row| row.class.is_some_and(|class| class != Class::Traffic))
            .cloned()
            .collect();
        counters.retain(|row| all || row.is_trouble());
        Self {
            trace_hint: drop_trace::would_help(window, &diagnosis.findings).filter(|_| now.live),
            interval_s: window.interval().map(seconds),
            watched: Watched::new(window, &diagnosis),
            checked,
            unread,
            counters,
            diagnosis,
            provenance,
            exported,
            untimed: window.untimed,
            all,
        }
    }

    /// No counter is worth a table.
    fn is_quiet(&self) -> bool {
        let is_routine = |row: &CounterRow| row.class == Some(Class::Routine) && !row.is_rising();
        !self.all && self.counters.iter().all(is_routine)
    }

    fn counters_in_a_sentence(&self) -> String {
        if self.is_quiet() && self.checked.is_empty() {
            return "This input shows no drop, but it has too few counters to tell.".into();
        } else if self.is_quiet() {
            let is_clear = self.diagnosis.findings.is_empty() && self.trace_hint.is_none();
            return if is_clear { "No drops were found." } else { "No counter shows a drop." }
                .into();
        }
        let rising = self.counters.iter().filter(|row| row.is_trouble() && row.is_rising()).count();
        let interval =
            self.interval_s.map(|seconds| show::duration(Duration::from_secs_f64(seconds)));
        match interval.or(self.untimed.then(|| "the time between the captures".into())) {
            None => "These are totals since boot, or since the namespace was made. One sample cannot show whether they still rise.".into(),
            Some(interval) if rising == 0 => {
                format!("No drop or error counter rose in {interval}. The totals below count older events.")
            }
            Some(interval) => {
                format!("{} rose in {interval}. Rows with a rate of 0 count older events.", show::plural(rising as u64, "drop or error counter"))
            }
        }
    }

    fn view_unread(&self, out: &mut Output) -> io::Result<()> {
        if out.shows_skipped() {
            return self.unread.iter().try_for_each(|Unread { source, reason }| {
                out.footnote("skipped", &format!("{source}: {reason}"))
            });
        }
        let sources: Vec<&str> = self.unread.iter().map(|unread| unread.source.as_str()).collect();
        if sources.is_empty() {
            return Ok(());
        }
        out.footnote("skipped", &format!("{}. See --show-skipped.", sources.join(", ")))
    }
}

impl Report for Drops {
    const COMMAND: &'static str = "drops";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        let of_counters = self.counters_in_a_sentence();
        self.provenance.view_not_examined(out)?;
        out.verdict_of(&self.diagnosis.findings, &of_counters)?;
        if self.diagnosis.worst() > Some(Severity::Info) {
            out.prose(Tone::Plain, &of_counters)?;
            out.blank()?;
        }
        if !self.is_quiet() {
            let columns = [
                Column::text("COUNTER"),
                Column::number("TOTAL"),
                Column::number(if self.untimed { "RISE" } else { "PER SECOND" }),
                Column::prose("MEANING"),
            ];
            out.table(columns, self.counters.iter().map(cells))?;
            out.blank()?;
        }
        out.findings(&self.diagnosis.findings)?;
        if let Some(hint) = &self.trace_hint {
            out.notes(&[netdoc_linux::advice!(
                "{hint}. {} shows them.",
                netdoc_core::look!(
                    netdoc_core::finding::Place::Examined,
                    "sudo netdoc drops --trace"
                )
            )])?;
        }
        if self.is_quiet() && !self.checked.is_empty() {
            out.footnote("checked", &self.checked.join(", "))?;
        }
        self.provenance.view(out)?;
        self.view_unread(out)
    }

    fn metrics(&self, metrics: &mut Metrics) {
        metrics.diagnosis(&self.diagnosis);
        let of_stack = self.exported.iter().filter(|row| row.interface.is_none());
        metrics.add(
            "netdoc_trouble_events_total",
            "A drop or error counter of the kernel, by its name in nstat.",
            of_stack.map(|row| ([("name", row.name.as_str())], row.total as f64)),
        );
        let of_device = |row: &'_ CounterRow| {
            Some((
                row.interface.clone()?,
                row.name.rsplit(':').next()?.to_owned(),
                row.total as f64,
            ))
        };
        let of_devices: Vec<_> = self
            .exported
            .iter()
            .filter(|row| row.total > 0)
            .filter_map(of_device)
            .take(MOST_DEVICE_SERIES)
            .collect();
        let samples = of_devices.iter().map(|(dev, name, total)| {
            ([("interface", dev.as_str()), ("name", name.as_str())], *total)
        });
        metrics.add(
            "netdoc_interface_trouble_events_total",
            "A drop or error counter of an interface or its qdisc. Absent while it is zero.",
            samples,
        );
    }
}

fn cells(row: &CounterRow) -> [Cell; 4] {
    let tone = match row.class {
        Some(Class::Lost) if row.is_rising() => Tone::Bad,
        Some(Class::Path | Class::Warning) if row.is_rising() => Tone::Warn,
        _ => Tone::Plain,
    };
    [
        Cell::new(&row.name).tone(tone),
        Cell::new(show::count(row.total)),
        Cell::maybe(row.per_s.map(show::number).or(row.delta.map(show::count))).tone(tone),
        Cell::maybe(row.meaning.as_ref()),
    ]
}
