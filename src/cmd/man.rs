use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use netdoc_linux::Context as _;

use super::prelude::*;
use crate::failure::Usage;
use crate::render::Output;

/// Print a manual page, or write them all
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc man netem add | man -l -
  netdoc man --dir ~/.local/share/man/man1")]
pub(crate) struct Args {
    /// The command whose page to print [default: netdoc's own]
    command: Vec<String>,
    /// Write every page into this folder
    #[arg(long, conflicts_with = "command")]
    dir: Option<PathBuf>,
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Reference;
    const RESOLVER: Resolver = Resolver::Unused;
    const SCHEMA: Schema = None;

    fn run(&self, context: &Context, out: &mut Output) -> Outcome {
        let mut netdoc = (context.definition)().disable_help_subcommand(true);
        netdoc.build();
        if let Some(dir) = &self.dir {
            std::fs::create_dir_all(dir).doing(format!("create {}", dir.display()))?;
            write_all(&netdoc, dir)?;
            return Ok(ExitCode::SUCCESS);
        }
        let command = self.command.iter().try_fold(&netdoc, |parent, name| {
            let unknown =
                || Usage(format!("'{name}' is not a command. `netdoc --help` lists them"));
            parent.find_subcommand(name).ok_or_else(unknown)
        })?;
        out.verbatim(&page(command)?.1)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn write_all(command: &clap::Command, dir: &Path) -> anyhow::Result<()> {
    let (name, text) = page(command)?;
    let path = dir.join(name);
    std::fs::write(&path, text).doing(format!("write {}", path.display()))?;
    command.get_subcommands().try_for_each(|nested| write_all(nested, dir))
}

/// Its file's name, and its text.
fn page(command: &clap::Command) -> io::Result<(String, Vec<u8>)> {
    let bare = command.clone().after_help(None::<&str>).version(None::<&str>);
    let man = Man::new(bare).source(concat!("netdoc ", env!("CARGO_PKG_VERSION")));
    let mut text = Vec::new();
    man.render(&mut text)?;
    // clap_mangen would fill the examples into one paragraph.
    let mut examples = Roff::new();
    examples.control("SH", ["EXAMPLES"]).control("nf", []);
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    for line in help.lines().filter(|line| *line != "Examples:") {
        examples.text([roman(line.trim_start())]);
    }
    examples.control("fi", []).to_writer(&mut text)?;
    Ok((man.get_filename(), text))
}
