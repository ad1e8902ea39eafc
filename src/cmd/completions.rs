use std::process::ExitCode;

use clap_complete::Shell;

use super::prelude::*;
use crate::render::Output;

/// Print a shell's completion script
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc completions bash > ~/.local/share/bash-completion/completions/netdoc
  netdoc completions zsh > ~/.zfunc/_netdoc
  netdoc completions fish > ~/.config/fish/completions/netdoc.fish")]
pub(crate) struct Args {
    /// The shell that will read it
    shell: Shell,
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Reference;
    const RESOLVER: Resolver = Resolver::Unused;
    const SCHEMA: Schema = None;

    fn run(&self, context: &Context, out: &mut Output) -> Outcome {
        let mut netdoc = (context.definition)();
        // clap_complete panics on a failed write, which a closed pipe would be.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut netdoc, "netdoc", &mut script);
        out.verbatim(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}
