//! The flags that every command has.

use clap::{ColorChoice, CommandFactory, FromArgMatches, Parser};

use crate::cmd::Command;
use crate::render::Format;

/// Names the cause, the culprit and the fix of Linux network trouble.
#[derive(Debug, Parser)]
#[command(
    name = "netdoc",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  netdoc doctor                What is wrong, whose is it, and what fixes it?
  netdoc drops                 Is this host dropping anything?
  netdoc ping 10.0.0.2         When did the link drop?
  netdoc udp 10.0.0.2 53       Does UDP get through?
  netdoc conns -p --json       Every socket and its process, for a script

Exit status: 0 ran, 1 a probe failed or --fail-on was reached, 2 could not run."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print JSON; the same as --format json
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,
    /// How to print the result
    #[arg(long, global = true, value_enum, default_value_t = Format::Table, help_heading = "Output")]
    format: Format,

    #[arg(long, global = true, value_name = "WHEN", default_value_t = ColorChoice::Auto, help_heading = "Output",
        help = "When to use colour; auto heeds NO_COLOR")]
    pub(crate) color: ColorChoice,
    /// Write the report to this file, all at once
    #[arg(short, long, global = true, value_name = "FILE", help_heading = "Output")]
    pub(crate) output: Option<std::path::PathBuf>,
    /// Run inside this network namespace: a name from ip netns, a path, or a process's pid
    #[arg(long, global = true, value_name = "NAME|PATH|PID")]
    pub(crate) netns: Option<String>,
}

impl Cli {
    pub(crate) fn format(&self) -> Format {
        if self.json { Format::Json } else { self.format }
    }
}

pub(crate) fn parse() -> Result<Cli, clap::Error> {
    Cli::from_arg_matches(&let_values_start_with_a_dash(Cli::command()).try_get_matches()?)
}

/// Lets `--delay -2ms` reach its parser, which says what is wrong with it.
fn let_values_start_with_a_dash(command: clap::Command) -> clap::Command {
    let takes_one_value = |arg: &clap::Arg| {
        !arg.is_positional() && arg.get_action().takes_values() && arg.get_num_args().is_none()
    };
    command
        .mut_args(|arg| if takes_one_value(&arg) { arg.allow_hyphen_values(true) } else { arg })
        .mut_subcommands(let_values_start_with_a_dash)
}
