use std::io;
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgGroup, Subcommand, ValueEnum};
use netdoc_core::impairment::{Engine, Impairment};
use netdoc_core::units::{self, Percent, show};
use netdoc_netem::{self as netem, Changes};
use serde::Serialize;

use super::Outcome;
use crate::render::time::milliseconds;
use crate::render::{Cell, Column, Output, Report, Tone};

/// Add delay or loss to an interface, on any kernel
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc netem add --delay 2ms
  netdoc netem change --loss 1%
  netdoc netem show
  netdoc netem del")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// The interface [default: that of the default route; for show, all]
    #[arg(long, global = true, value_name = "NAME")]
    dev: Option<String>,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Impair the packets that leave an interface
    #[command(after_help = "\
Examples:
  netdoc netem add --delay 2ms
  netdoc netem add --dev eth1 --delay 100ms --loss 0.5%

It covers all traffic on the interface, your SSH connection too, and stays
until `netdoc netem del`.")]
    Add {
        #[command(flatten)]
        effects: EffectArgs,
        /// auto takes the kernel's netem where it can, else a helper process
        #[arg(long, value_enum, default_value_t = EngineChoice::Auto)]
        engine: EngineChoice,
    },
    /// Alter the values named and keep the rest; 0 clears one
    #[command(
        after_help = "Examples:\n  netdoc netem change --delay 50ms\n  netdoc netem change --loss 0"
    )]
    Change(EffectArgs),
    /// List the impairments in force, those of other tools too
    #[command(after_help = "Examples:\n  netdoc netem show\n  netdoc netem show --dev eth1 --json")]
    Show,
    /// Remove netdoc's impairments from an interface
    #[command(after_help = "Examples:\n  netdoc netem del\n  netdoc netem del --dev eth1")]
    Del,
}

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(group(ArgGroup::new("effect").required(true).multiple(true)))]
struct EffectArgs {
    /// Hold each packet this long, such as 2ms
    #[arg(long, group = "effect", value_name = "TIME", value_parser = units::duration_with_unit)]
    delay: Option<Duration>,
    /// Drop this share of the packets at random, such as 1%
    #[arg(long, group = "effect", value_name = "PERCENT")]
    loss: Option<Percent>,
}

impl EffectArgs {
    fn changes(&self) -> Changes {
        Changes { delay: self.delay, loss: self.loss }
    }
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum EngineChoice {
    Auto,
    Kernel,
    Userspace,
}

#[derive(Serialize)]
struct Netem {
    action: &'static str,
    /// Those in force after the action.
    impairments: Vec<Row>,
    removed: Vec<Row>,
    #[serde(skip)]
    messages: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    id: String,
    dev: String,
    direction: &'static str,
    engine: Engine,
    delay_ms: f64,
    jitter_ms: f64,
    /// Unknown where another tool set a model of bursts.
    loss_pct: Option<Percent>,
    duplicate_pct: Percent,
    corrupt_pct: Percent,
    reorder_pct: Percent,
    rate_bytes_per_s: Option<u64>,
    limit_packets: u32,
    sent_packets: u64,
    dropped_packets: u64,
    expires_at: Option<String>,
    managed: bool,
    helper_pid: Option<u32>,
    undo: String,
    #[serde(skip)]
    description: String,
}

impl From<Impairment> for Row {
    fn from(impairment: Impairment) -> Self {
        let Impairment {
            id,
            dev,
            engine,
            effects,
            limit_packets,
            managed,
            sent_packets,
            dropped_packets,
            helper_pid,
            undo,
        } = impairment;
        Self {
            id,
            dev,
            direction: "egress",
            engine,
            delay_ms: milliseconds(effects.delay),
            jitter_ms: milliseconds(effects.jitter),
            loss_pct: (!effects.loss_model).then_some(effects.loss),
            duplicate_pct: effects.duplicate,
            corrupt_pct: effects.corrupt,
            reorder_pct: effects.reorder,
            rate_bytes_per_s: Some(effects.rate_bytes_per_s).filter(|&rate| rate > 0),
            limit_packets,
            sent_packets,
            dropped_packets,
            expires_at: None,
            managed,
            helper_pid,
            undo,
            description: effects.describe(),
        }
    }
}

pub(super) fn run(args: &Args, out: &mut Output) -> Outcome {
    let device = || netem::device(args.dev.as_deref());
    let mut removed = Vec::new();
    let (action, messages) = match &args.action {
        Action::Add { effects, engine } => {
            let engine = match engine {
                EngineChoice::Auto => None,
                EngineChoice::Kernel => Some(Engine::Kernel),
                EngineChoice::Userspace => Some(Engine::Userspace),
            };
            let added = netem::add(&device()?, effects.changes(), engine)?;
            ("add", applied(&added.impairment, added.fallback_reason))
        }
        Action::Change(effects) => {
            ("change", applied(&netem::change(&device()?, effects.changes())?, None))
        }
        Action::Show => {
            if args.dev.is_some() {
                device()?;
            }
            ("show", Vec::new())
        }
        Action::Del => {
            let link = device()?;
            removed = netem::delete(&link)?;
            let say = |gone: &Impairment| {
                format!(
                    "Removed {} from {} ({} engine).",
                    gone.effects.describe(),
                    gone.dev,
                    gone.engine.name()
                )
            };
            let nothing =
                removed.is_empty().then(|| format!("netdoc had no impairment on {}.", link.name));
            ("del", removed.iter().map(say).chain(nothing).collect())
        }
    };
    let mut impairments = netem::list()?;
    impairments.retain(|impairment| args.dev.as_ref().is_none_or(|dev| *dev == impairment.dev));
    let rows = |impairments: Vec<Impairment>| impairments.into_iter().map(Row::from).collect();
    out.report(&Netem {
        action,
        impairments: rows(impairments),
        removed: rows(removed),
        messages,
    })?;
    Ok(ExitCode::SUCCESS)
}

fn applied(impairment: &Impairment, fallback_reason: Option<String>) -> Vec<String> {
    let helper =
        impairment.helper_pid.map(|pid| format!(" (helper pid {pid})")).unwrap_or_default();
    let because = fallback_reason.map(|reason| format!(", because {reason}")).unwrap_or_default();
    vec![
        format!(
            "Packets leaving {} now get {} ({}).",
            impairment.dev,
            impairment.effects.describe(),
            impairment.id
        ),
        format!("Engine: {}{helper}{because}.", impairment.engine.name()),
        format!("Undo:   `{}`", impairment.undo),
    ]
}

impl Report for Netem {
    const COMMAND: &'static str = "netem";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        for (index, message) in self.messages.iter().enumerate() {
            out.prose(if index == 0 { Tone::Strong } else { Tone::Plain }, message)?;
        }
        match (self.action, self.impairments.is_empty()) {
            ("show", true) => return out.prose(Tone::Good, "No impairment is in force."),
            ("show", false) => {}
            ("del", false) => out.prose(Tone::Warn, "Still in force:")?,
            _ => return Ok(()),
        }
        let columns = [
            Column::text("ID"),
            Column::text("DEV"),
            Column::text("ENGINE"),
            Column::prose("OUTBOUND"),
            Column::number("SENT"),
            Column::number("DROPPED"),
        ];
        let cells = |row: &Row| {
            let (sent, dropped) = (show::count(row.sent_packets), show::count(row.dropped_packets));
            [&row.id, &row.dev, row.engine.name(), &row.description, &sent, &dropped].map(Cell::new)
        };
        out.table(columns, self.impairments.iter().map(cells))?;
        let mut foreign = self.impairments.iter().filter(|row| !row.managed);
        foreign.try_for_each(|row| {
            out.prose(
                Tone::Plain,
                &format!("Another tool made {}; `{}` removes it.", row.id, row.undo),
            )
        })
    }
}
