use std::io;
use std::path::PathBuf;

use netdoc_core::analysis::limits::{self, Limit};
use netdoc_core::engine;
use netdoc_core::evidence::capture::Capture;
use netdoc_core::evidence::window::Window;
use netdoc_core::finding::{Diagnosis, RuleId, Severity};
use netdoc_core::util::units::show;
use netdoc_linux::collect;
use schemars::JsonSchema;
use serde::Serialize;

use super::prelude::*;
use crate::cmd::flags::fail_on::FailOn;
use crate::cmd::flags::values::{count_between, pid};
use crate::input::capture::{self, Provenance};
use crate::render::{Cell, Column, Listing, Output, Report, Tone};

/// What fits after the label on a line of 80 columns.
const ONE_LINE_COLUMNS: usize = 71;

/// Find the limit that stops this host first as connections grow
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc limits --connections 1m --pid 812
  netdoc limits --connections 1m --emit sysctl > 90-connections.conf
  netdoc limits --connections 50k --client --from sysctl.txt")]
pub(crate) struct Args {
    /// How many more connections the host must hold
    #[arg(long, value_name = "N", value_parser = count_between(1_u64, 1_000_000_000, "1000000"))]
    connections: Option<u64>,
    /// The process that will hold the connections [default: one started from this shell]
    #[arg(long, conflicts_with = "from", value_parser = pid)]
    pid: Option<u32>,
    /// The connections are outbound to one destination, so also check the local ports
    #[arg(long)]
    client: bool,
    /// Print a file for sysctl -p that raises the limits that are too low
    #[arg(long, value_name = "FORMAT", requires = "connections", value_parser = ["sysctl"])]
    emit: Option<String>,
    /// Read pasted output, a snapshot or a sosreport instead of this host; - is stdin
    #[arg(long, value_name = "FILE|DIR")]
    from: Option<PathBuf>,
    #[command(flatten)]
    at: capture::AtArgs,
    #[command(flatten)]
    fail_on: FailOn,
}

#[derive(Serialize, JsonSchema)]
struct Answer {
    /// The number of additional connections from `--connections`. Null without that flag.
    connections: Option<u64>,
    /// How many more connections the known limits allow. Null if no such limit is known.
    max_connections: Option<u64>,
    /// The name of the limit that is reached first. Null if no such limit is known.
    first_limit: Option<&'static str>,
    /// Every limit that was checked. Those that are too low come first.
    limits: Vec<Limit>,
    /// The text of the file for `sysctl -p`. Null without `--emit sysctl`.
    sysctl: Option<String>,
    #[serde(flatten)]
    diagnosis: Diagnosis,
    #[serde(flatten)]
    provenance: Provenance,
    #[serde(skip)]
    is_of_this_shell: bool,
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Load;
    const RESOLVER: Resolver = Resolver::Unused;
    const SCHEMA: Schema = Some(|shapes| _ = shapes.report::<Answer>());

    fn run(&self, _: &Context, out: &mut Output) -> Outcome {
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
            "# Settings for {}. This file only raises values.",
            show::plural(self.connections.unwrap_or(0), "connection")
        );
        let unknown = limits.iter().filter(|limit| limit.current.is_none()).map(|limit| {
            format!("# Not set, because its current value is not known: {}", limit.name)
        });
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
            diagnosis: diagnose(
                engine::Evidence::from(&capture.window).with(self.connections.and(Some(&limits))),
                engine::Command::Limits,
            ),
            limits,
            is_of_this_shell: self.pid.is_none() && self.from.is_none(),
            provenance: Provenance::from(&capture),
        };
        let status = self.fail_on.status_of_input(&report.diagnosis, &capture.not_examined);
        out.report_before(&report, &status)?;
        status
    }
}

impl Answer {
    fn verdict(&self) -> (Tone, String) {
        let too_low = self.limits.iter().filter(|limit| limit.ok == Some(false)).count() as u64;
        let wanted = self.connections.map(|count| show::plural(count, "more connection"));
        let answer = wanted.and_then(|wanted| match too_low {
            0 => self.first_limit.map(|_| format!("Every known limit allows {wanted}.")),
            1 => Some(format!("1 limit is too low for {wanted}.")),
            _ => Some(format!("{too_low} limits are too low for {wanted}.")),
        });
        let known =
            if self.limits.iter().any(|limit| limit.current.is_none()) { "known " } else { "" };
        let first = match self.first_limit.zip(self.max_connections) {
            Some((name, 0)) => format!("{name} is reached now, so no further connection fits."),
            Some((name, most)) => format!(
                "The first {known}limit to be reached is {name}, after {}.",
                show::plural(most, "more connection")
            ),
            None => "netdoc could not read any limit on the number of connections.".into(),
        };
        let findings = self.diagnosis.findings.iter();
        let others = findings
            .filter(|found| found.severity > Severity::Info && found.id != RuleId::LimitTooLow)
            .count() as u64;
        let see_also = (others > 0)
            .then(|| format!("See also {} below.", show::plural(others, "other problem")));
        let is_full = self.max_connections == Some(0);
        let for_fix = (is_full && self.connections.is_none())
            .then(|| "With --connections N, netdoc prints the value to set.".to_owned());
        let tone = match too_low {
            _ if is_full => Tone::Bad,
            0 if others == 0 && self.first_limit.is_some() => Tone::Strong,
            0 => Tone::Warn,
            _ => Tone::Bad,
        };
        (
            tone,
            answer
                .into_iter()
                .chain([first])
                .chain(for_fix)
                .chain(see_also)
                .collect::<Vec<_>>()
                .join(" "),
        )
    }

    /// Why limits are unknown. Like skipped checks, they take one line unless the user asks.
    fn unknown_lines(&self, shows_skipped: bool) -> Vec<String> {
        let line = |limit: &Limit| {
            let (name, reason) = (limit.name, limit.unknown.as_ref()?);
            Some(if reason.contains(name) { reason.clone() } else { format!("{name}: {reason}") })
        };
        let lines: Vec<String> = self.limits.iter().filter_map(line).collect();
        let fits = lines.len() <= 1 && lines.iter().all(|line| line.len() <= ONE_LINE_COLUMNS);
        if fits || shows_skipped {
            return lines;
        }
        let limits = show::plural(lines.len() as u64, "limit");
        vec![format!("{limits} could not be read. See --show-skipped.")]
    }
}

impl Report for Answer {
    const COMMAND: &'static str = "limits";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        if let Some(file) = &self.sysctl {
            return out.verbatim(file.as_bytes());
        }
        let (tone, verdict) = self.verdict();
        self.provenance.view_not_examined(out)?;
        out.verdict(tone, &verdict)?;
        let row = |limit: &Limit| {
            let amount = |value: u64| limit.show(value);
            let state = limit.ok.map(|ok| {
                if ok {
                    Cell::new("ok").tone(Tone::Good)
                } else {
                    Cell::new("too low").tone(Tone::Bad)
                }
            });
            [
                Cell::new(limit.name),
                Cell::new(limit.current.map_or("unknown".into(), amount)),
                Cell::maybe(limit.needed.map(amount)),
                state.unwrap_or_default(),
                Cell::new(limit.scope),
                Cell::new(limit.why),
            ]
        };
        let columns = [
            Column::text("LIMIT"),
            Column::number("VALUE"),
            Column::number("NEEDED").folds(1),
            Column::text("STATE").folds(1),
            Column::text("SCOPE").folds(2),
            Column::prose("WHY IT MATTERS").folds(3),
        ];
        Listing::print(out, columns, self.limits.iter().map(row))?;
        out.blank()?;
        out.findings(&self.diagnosis.findings)?;
        if self.is_of_this_shell {
            out.footnote(
                "note",
                "nofile is the limit of this shell. For a running program, use --pid.",
            )?;
        }
        for line in self.unknown_lines(out.shows_skipped()) {
            out.footnote("unknown", &line)?;
        }
        out.skipped(&self.diagnosis.skipped)?;
        self.provenance.view(out)
    }
}
