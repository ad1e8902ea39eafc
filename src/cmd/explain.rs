use std::io;
use std::process::ExitCode;

use netdoc_core::engine::Rule;
use netdoc_core::evidence::catalogue::{self, Class, Entry};
use netdoc_core::finding::RuleId;
use netdoc_core::util::units::show;
use schemars::JsonSchema;
use serde::Serialize;

use super::prelude::*;
use crate::failure::Usage;
use crate::render::{Cell, Column, Output, Report, Tone};

/// Say what a finding or a counter means
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc explain accept-queue-overflow
  netdoc explain ListenDrops
  netdoc explain                 List the findings")]
pub(crate) struct Args {
    /// A finding's id, or the name of a counter as nstat prints it
    #[arg(value_name = "ID|COUNTER")]
    name: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Explain {
    /// The kinds of finding that match the name. Without a name, all of them.
    rules: Vec<RuleText>,
    /// The counters that match the name.
    counters: Vec<CounterText>,
}

#[derive(Serialize, JsonSchema)]
struct RuleText {
    /// The finding's id.
    id: RuleId,
    /// What is wrong.
    cause: &'static str,
    /// When netdoc reports it.
    fires_when: &'static str,
    /// What usually helps.
    remedy: &'static str,
    /// The commands that can report it.
    commands: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct CounterText {
    /// The counter's name, as nstat prints it.
    name: &'static str,
    /// What it counts.
    meaning: String,
    /// How serious a rise is.
    class: Class,
    /// The counter that also counts these events. Null if there is none.
    part_of: Option<&'static str>,
    /// The counters whose events this one also counts.
    includes: Vec<&'static str>,
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Reference;
    const RESOLVER: Resolver = Resolver::Unused;
    const SCHEMA: Schema = Some(|shapes| _ = shapes.report::<Explain>());

    fn run(&self, _: &Context, out: &mut Output) -> Outcome {
        let name = self.name.as_deref().map(str::trim);
        let rules = RuleId::ALL.iter().copied().filter(|id| {
            name.is_none_or(|name| id.name().eq_ignore_ascii_case(&name.replace('_', "-")))
        });
        let counters = name.map(catalogue::search).unwrap_or_default();
        let report = Explain {
            rules: rules.map(RuleText::from).collect(),
            counters: counters.into_iter().map(CounterText::from).collect(),
        };
        if let (Some(name), true) = (name, report.rules.is_empty() && report.counters.is_empty()) {
            return Err(Usage(format!(
                "'{name}' is not a finding or a counter that netdoc knows. {}",
                suggestion(name)
            ))
            .into());
        }
        out.report(&report)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn suggestion(typed: &str) -> String {
    let typed = typed.to_lowercase();
    let names = RuleId::ALL
        .iter()
        .map(|id| id.name())
        .chain(catalogue::ENTRIES.iter().map(|entry| entry.name));
    let is_near = |name: &&str| {
        name.to_lowercase().contains(&typed)
            || strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &typed) > 0.7
    };
    let near: Vec<&str> = names.filter(is_near).take(4).collect();
    if near.is_empty() {
        "`netdoc explain` lists the findings".into()
    } else {
        format!("Did you mean {}?", near.join(" or "))
    }
}

impl From<RuleId> for RuleText {
    fn from(id: RuleId) -> Self {
        let rule @ &Rule { cause, fires_when, remedy, .. } = id.rule();
        Self { id, cause, fires_when, remedy, commands: rule.shown_by() }
    }
}

impl From<&Entry> for CounterText {
    fn from(entry: &Entry) -> Self {
        let includes = catalogue::ENTRIES
            .iter()
            .filter(|part| part.part_of == Some(entry.name))
            .map(|part| part.name)
            .collect();
        Self {
            name: entry.name,
            meaning: entry.meaning(false),
            class: entry.class,
            part_of: entry.part_of,
            includes,
        }
    }
}

impl Report for Explain {
    const COMMAND: &'static str = "explain";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        if self.rules.len() > 1 {
            let rows = self.rules.iter().map(|rule| [rule.id.name(), rule.cause].map(Cell::new));
            return out.table([Column::text("FINDING"), Column::prose("CAUSE")], rows);
        }
        let mut section = |name: &str, lines: &[(&str, &str)]| {
            out.prose(Tone::Strong, name)?;
            let mut lines = lines.iter().filter(|(_, text)| !text.is_empty());
            lines.try_for_each(|(label, text)| {
                out.hanging((Tone::Faint, &format!("  {label:<15}")), Tone::Plain, text)
            })
        };
        for rule in &self.rules {
            let shown_by = show::list(&rule.commands);
            section(
                rule.id.name(),
                &[
                    ("Cause", rule.cause),
                    ("Reported when", rule.fires_when),
                    ("What to do", rule.remedy),
                    ("Reported by", &shown_by),
                ],
            )?;
        }
        for counter in &self.counters {
            let weight = match counter.class {
                Class::Lost => "This host lost a packet or a connection",
                Class::Path => "The trouble is on the path or at the peer",
                Class::Warning => {
                    "This can be a sign of trouble, but it does not mean that data was lost"
                }
                Class::Routine => "Healthy hosts have some of these. Only a steady rise matters",
                Class::Traffic => "This counts normal traffic",
            };
            let (whole, parts) =
                (counter.part_of.unwrap_or_default(), show::list(&counter.includes));
            section(
                counter.name,
                &[
                    ("Counts", &counter.meaning),
                    ("Importance", weight),
                    ("Also in", whole),
                    ("Includes", &parts),
                ],
            )?;
        }
        Ok(())
    }
}
