use std::io;
use std::path::PathBuf;

use netdoc_core::analysis::limits::{self, Limit};
use netdoc_core::evidence::capture::Capture;
use netdoc_core::evidence::window::Window;
use netdoc_core::finding::Diagnosis;
use netdoc_core::rules;
use netdoc_core::util::units::show;
use netdoc_linux::collect;
use schemars::JsonSchema;
use serde::Serialize;

use super::prelude::*;
use crate::cmd::flags::fail_on::FailOn;
use crate::cmd::flags::values::{count_between, pid};
use crate::input::capture::{self, Provenance};
use crate::render::{Cell, Column, Listing, Output, Report, Tone};

/// Find the limit that stops this host first as connections grow
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc limits --connections 1m --pid 812
  netdoc limits --connections 1m --emit sysctl > 90-connections.conf
  netdoc limits --connections 50k --client --from sysctl.txt")]
pub(crate) struct Args {
    /// How many more connections it is to hold
    #[arg(long, value_name = "N", value_parser = count_between(1_u64, 1_000_000_000, "1000000"))]
    connections: Option<u64>,
    /// The process that is to hold them [default: one started from this shell]
    #[arg(long, conflicts_with = "from", value_parser = pid)]
    pid: Option<u32>,
    /// They go out to one destination, so the local ports count too
    #[arg(long)]
    client: bool,
    /// Print a file for sysctl -p that raises what falls short
    #[arg(long, value_name = "FORMAT", requires = "connections", value_parser = ["sysctl"])]
    emit: Option<String>,
    /// Read a paste, a snapshot or an unpacked sosreport in place of this host; - is stdin
    #[arg(long, value_name = "FILE|DIR")]
    from: Option<PathBuf>,
    #[command(flatten)]
    at: capture::AtArgs,
    #[command(flatten)]
    fail_on: FailOn,
}

#[derive(Serialize, JsonSchema)]
struct Answer {
    connections: Option<u64>,
    /// By the limits that are known.
    max_connections: Option<u64>,
    first_limit: Option<&'static str>,
    limits: Vec<Limit>,
    /// The file that `--emit` asks for.
    sysctl: Option<String>,
    #[serde(flatten)]
    diagnosis: Diagnosis,
    #[serde(flatten)]
    provenance: Provenance,
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Load;
    const RESOLVER: Resolver = Resolver::Unused;
    const SCHEMA: Schema = Some(|shapes| _ = shapes.report::<Answer>());

    fn run(&self, context: &Context, out: &mut Output) -> Outcome {
        let capture = if let Some(path) = &self.from {
            self.at.read(path, None, capture::Sockets::Summarised)?
        } else {
            let host = collect::with_process_limits(collect::settings(), self.pid)?;
            Capture::live(Window::new(
                None,
                if self.client { collect::with_services(host) } else { host },
            ))
        };
        let host = &capture.window.now;
        let limits = limits::of(host, self.connections, self.client);
        let first =
            limits.iter().filter(|limit| limit.allows.is_some()).min_by_key(|limit| limit.allows);
        let heading = format!(
            "# For {}. It only raises values.",
            show::plural(self.connections.unwrap_or(0), "connection")
        );
        let unknown = limits
            .iter()
            .filter(|limit| limit.current.is_none())
            .map(|limit| format!("# Not known, so not set: {}", limit.name));
        let file = [heading]
            .into_iter()
            .chain(limits::sysctl_lines(host, &limits))
            .chain(unknown)
            .map(|line| line + "\n");
        let report = Answer {
            connections: self.connections,
            max_connections: first.and_then(|limit| limit.allows),
            first_limit: first.map(|limit| limit.name),
            sysctl: self.emit.is_some().then(|| file.collect()),
            diagnosis: context.diagnose(
                rules::Evidence {
                    limits: self.connections.and(Some(&limits)),
                    ..(&capture.window).into()
                },
                rules::Command::Limits,
            ),
            limits,
            provenance: Provenance::from(&capture),
        };
        out.report(&report)?;
        self.fail_on.status(&report.diagnosis)
    }
}

impl Report for Answer {
    const COMMAND: &'static str = "limits";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        if let Some(file) = &self.sysctl {
            return out.verbatim(file.as_bytes());
        }
        let (tone, headline) = match self.first_limit.zip(self.max_connections) {
            None => (Tone::Warn, "No limit is known.".into()),
            Some((name, most)) => (
                if self.connections > Some(most) { Tone::Bad } else { Tone::Strong },
                format!("The first limit is {name}, at {}.", show::plural(most, "connection")),
            ),
        };
        out.prose(tone, &headline)?;
        out.blank()?;
        let row = |limit: &Limit| {
            let amount = |value: u64| limit.show(value);
            let verdict = limit.ok.map(|ok| {
                if ok {
                    Cell::new("ok").tone(Tone::Good)
                } else {
                    Cell::new("short").tone(Tone::Bad)
                }
            });
            [
                Cell::new(limit.name),
                Cell::new(limit.current.map_or("unknown".into(), amount)),
                Cell::maybe(limit.needed.map(amount)),
                verdict.unwrap_or_default(),
                Cell::new(limit.scope),
                Cell::new(limit.why),
            ]
        };
        let columns = [
            Column::text("LIMIT"),
            Column::number("NOW"),
            Column::number("NEEDED").folds(1),
            Column::text("STATE").folds(1),
            Column::text("SCOPE").folds(2),
            Column::prose("WHY").folds(3),
        ];
        Listing::print(out, columns, self.limits.iter().map(row))?;
        out.blank()?;
        out.findings(&self.diagnosis.findings)?;
        for (name, reason) in
            self.limits.iter().filter_map(|limit| Some((limit.name, limit.unknown.as_ref()?)))
        {
            let label = if reason.contains(name) { String::new() } else { format!("{name}: ") };
            out.hanging((Tone::Faint, "unknown  "), Tone::Faint, &(label + reason))?;
        }
        self.provenance.view(out)
    }
}
