mod trace;

use std::io;
use std::time::Duration;

use netdoc_core::analysis::drop_trace;
use netdoc_core::analysis::drops::{self, CounterRow};
use netdoc_core::evidence::catalogue::Class;
use netdoc_core::evidence::window::Window;
use netdoc_core::finding::{Diagnosis, RuleId};
use netdoc_core::rules;
use netdoc_core::util::units::{seconds, show};
use netdoc_linux::collect::Plan;
use schemars::JsonSchema;
use serde::Serialize;

use super::prelude::*;
use crate::cmd::flags::values::positive_duration;
use crate::cmd::sampling::{Sampled, SamplingArgs, ScopeArgs, Wanted};
use crate::input::capture::Provenance;
use crate::render::{Cell, Column, Metrics, Output, Report, Tone};

/// A host with containers has thousands of interfaces. The worst come first.
const MOST_DEVICE_SERIES: usize = 100;

/// Show what this host drops, how fast, and what that means
#[derive(Debug, clap::Args)]
#[command(mut_arg("all_netns", |flag| flag.conflicts_with_all(["from", "since"])), after_help = "\
Examples:
  netdoc drops                  Sample for a second
  netdoc drops --interval 10s   Catch what happens only now and then
  netdoc drops --watch          A line whenever something rises
  netdoc drops --trace          Why and where the kernel drops, for 5 s
  netdoc drops --all --json     Every counter, for a script
  netdoc drops --from after.txt --since before.txt")]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) sampling: SamplingArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    /// List every counter, not only trouble
    #[arg(short, long)]
    all: bool,

    /// Count the kernel's own reasons for each drop, a firewall's too; host-wide, and needs root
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
    interval_s: Option<f64>,
    checked: Vec<String>,
    unread: Vec<Unread>,
    counters: Vec<CounterRow>,
    /// Why `--trace` would tell more, if it would.
    trace_hint: Option<String>,
    #[serde(flatten)]
    diagnosis: Diagnosis,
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
    source: String,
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
            Wanted {
                command: rules::Command::Drops,
                plan: Plan { scope: self.scope.scope()?, ..Plan::default() },
            },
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
        unread.extend(
            of_firewall.map(|skipped| Unread {
                source: "firewall".into(),
                reason: skipped.reason.clone(),
            }),
        );
        let mut counters = drops::rows(window);
        for row in counters.iter_mut().filter(|row| row.host_wide && now.is_of_namespace()) {
            row.meaning = row.meaning.take().map(|meaning| {
                meaning.replace(" (whole host)", "") + " (host-wide, not this namespace alone)"
            });
        }
        let exported = counters
            .iter()
            .filter(|row| row.class.is_some_and(|class| class != Class::Traffic))
            .cloned()
            .collect();
        counters.retain(|row| all || row.is_trouble());
        Self {
            trace_hint: drop_trace::would_help(window, &diagnosis.findings).filter(|_| now.live),
            interval_s: window.interval().map(seconds),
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

    fn headline(&self) -> (Tone, String) {
        let rising = self.counters.iter().filter(|row| row.is_trouble() && row.is_rising()).count();
        let interval =
            self.interval_s.map(|seconds| show::duration(Duration::from_secs_f64(seconds)));
        match interval.or(self.untimed.then(|| "the time between the captures".into())) {
            None => (Tone::Strong, "Totals since boot, or since the namespace was made.".into()),
            Some(interval) if rising == 0 => (
                Tone::Good,
                format!("No trouble counter rose in {interval}; these totals are from before."),
            ),
            Some(interval) => (
                Tone::Strong,
                format!("{} rose in {interval}.", show::plural(rising as u64, "trouble counter")),
            ),
        }
    }
}

impl Report for Drops {
    const COMMAND: &'static str = "drops";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        out.findings(&self.diagnosis.findings)?;
        let routine = |row: &CounterRow| row.class == Some(Class::Routine) && !row.is_rising();
        if !self.all && self.counters.iter().all(routine) && self.checked.is_empty() {
            out.prose(Tone::Warn, "What was read shows no drop, but it is too little to tell.")?;
        } else if !self.all && self.counters.iter().all(routine) {
            let opening = if self.diagnosis.findings.is_empty() && self.trace_hint.is_none() {
                "No drops"
            } else {
                "Nothing is counted"
            };
            out.hanging(
                (Tone::Good, &format!("{opening} ")),
                Tone::Plain,
                &format!("in {}.", self.checked.join(", ")),
            )?;
        } else {
            let (tone, headline) = self.headline();
            out.prose(tone, &headline)?;
            out.blank()?;
            let columns = [
                Column::text("COUNTER"),
                Column::number("TOTAL"),
                Column::number(if self.untimed { "RISE" } else { "NOW/S" }),
                Column::prose("MEANING"),
            ];
            out.table(columns, self.counters.iter().map(cells))?;
        }
        if let Some(hint) = &self.trace_hint {
            out.blank()?;
            out.prose(Tone::Warn, &format!("{hint}. `sudo netdoc drops --trace` shows them."))?;
        }
        for Unread { source, reason } in &self.unread {
            out.prose(Tone::Faint, &format!("Not checked: {source} ({reason})."))?;
        }
        self.provenance.view(out)
    }

    fn metrics(&self, metrics: &mut Metrics) {
        metrics.diagnosis(&self.diagnosis);
        let of_stack = self.exported.iter().filter(|row| row.interface.is_none());
        metrics.add(
            "netdoc_trouble_events_total",
            "A trouble counter of the kernel, by its name in nstat.",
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
            "A trouble counter of an interface or its qdisc, once it is not zero.",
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
